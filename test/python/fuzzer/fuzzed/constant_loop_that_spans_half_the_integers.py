# A loop whose constant bounds are more than 2^31 apart ran past its end.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {"buffer6": {"dtype": "int32", "data": "small", "skip": 0}},
    "arguments": {"p7": ("buffer6", 0)},
    "options": {},
    "target": "sm_90",
    "checked": False,
    "as_many_programs": False,
    "as_huge_tensor": False,
    "placements": (),
}


@tw.jit
def kernel(p7):
    for v7 in range(-2147483648, 5, 2147483647):
        tl.store(p7, v7)
