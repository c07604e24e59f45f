"""Which transformations a kernel went through, as its remarks, its PTX and its source show."""

from __future__ import annotations

import re
from typing import Any

from fuzz.case import Case

SIGNS = {
    "batched programs": r"programs share a thread block",
    "rotated row": r"the row is rotated",
    "row in a cluster": r"each program is spread",
    "prefetch in a loop": r"next iteration's block",
    "prefetch for a later program": r"later program's block",
    "swapped grid": r"along the grid's second axis",
    "deferred reduction": r"keeps its part of the total",
    "ragged vectors": r"except at ragged ends",
    "realigned stores": r"the lanes regroup",
    "conversion by shuffles": r"layout within each warp",
    "conversion in shared memory": r"layout through",
    "mma.sync": r"mma\.sync",
    "wgmma": r"wgmma\.mma_async",
    "cp.async ring": r"prefetched with cp\.async",
    "TMA ring with a producer": r"loaded with TMA",
    "persistent blocks": r"tilewright\.program(?s:.*)cp\.async\.bulk",
    "kept zeros": r"only once for each stage",
    "paired blocks": r"multicast whenever",
    "relayed programs": r"share this loop among thread blocks",
    "transposed dot": r"dot: transposed",
    "chained dots": r"runs one iteration late",
    "turns": r"take turns at this dot",
    "crowded blocks": r"fill each other's gaps",
    "TMA store": r"stored with TMA",
    "dropped wrap-around": r"rows that wrap around",
    "padded block": r"arange\(0, (3|6|12|24|48|96|192|384|768)\)",
    "slice": r"= v\d+\[[^]]*\d[^]]*\]$",
    "break or continue": r"^ +(break|continue)$",
}


def reached(case: Case, compiled: Any) -> frozenset[str]:
    remarks = [text for _, _, text in compiled._kernel.remarks]
    text = "\n".join([case.source, *remarks, compiled._kernel.ptx.decode()])
    return frozenset(name for name, sign in SIGNS.items() if re.search(sign, text, re.MULTILINE))
