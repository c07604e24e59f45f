# A constant operand of wgmma shared its register with an accumulator of the same value.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {
        "buffer1": {"dtype": "float32", "data": "extreme", "skip": 0},
        "buffer5": {"dtype": "float32", "data": "small", "skip": 0},
    },
    "arguments": {"p2": ("buffer1", 0), "p7": ("buffer5", 0)},
    "options": {},
    "target": "sm_90",
    "checked": False,
    "as_many_programs": False,
    "as_huge_tensor": False,
    "placements": (),
}


@tw.jit
def kernel(p2, p7):
    v1 = tl.load(p2 + (tl.arange(0, 64))[:, None] + tl.arange(0, 64)[None, :])
    v2 = v1 > v1
    v3 = tl.dot(v2.to(tl.bfloat16), v2.to(tl.bfloat16), v2.to(tl.float32))
    tl.store(p7 + (tl.arange(0, 64)[None, :] + tl.arange(0, 64)[:, None]), v3)
