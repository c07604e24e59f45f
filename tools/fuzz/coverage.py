"""Which transformations a kernel went through, as its remarks, its PTX and its source show."""

from __future__ import annotations

import re
from typing import Any

from fuzz.case import Case

# What no remark of its own tells.
_IN_THE_CODE = {
    "mma.sync": r"mma\.sync",
    "wgmma": r"wgmma\.mma_async",
    "persistent": r"tilewright\.program(?s:.*)cp\.async\.bulk",
    "padded-block": r"arange\(0, (3|6|12|24|48|96|192|384|768)\)",
    "slice": r"= v\d+\[[^]]*\d[^]]*\]$",
    "break-or-continue": r"^ +(break|continue)$",
}


def reached(case: Case, compiled: Any) -> frozenset[str]:
    text = case.source + compiled._kernel.ptx.decode()
    found = {name for name, sign in _IN_THE_CODE.items() if re.search(sign, text, re.MULTILINE)}
    return frozenset(found | {remark.name for remark in compiled.remarks})
