# Beside a huge tensor, `(x << 24) >> 24` stopped wrapping where it fed a mask and an address.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1, 1),
    "buffers": {
        "buffer1": {"dtype": "int64", "data": "extreme", "skip": 0},
        "buffer2": {"dtype": "int32", "data": "quarters", "skip": 0},
    },
    "arguments": {"p1": ("buffer1", 0, 1), "p2": ("buffer2", 65536, 1)},
    "options": {},
    "target": "sm_80",
    "checked": False,
    "as_many_programs": False,
    "as_huge_tensor": True,
    "placements": (),
}


@tw.jit
def kernel(p1, p2):
    v1 = tl.load(p1)
    i1 = (((tl.arange(64, 128)[:, None]) - 1073741822) << 24) >> 24
    x1 = (p2) + i1
    tl.store(x1, v1, mask=i1 >= 0)
