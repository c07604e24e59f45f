# The sign of a pointer was made a proviso.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {
        "buffer1": {"dtype": "float32", "data": "any", "skip": 0},
        "buffer2": {"dtype": "float32", "data": "small", "skip": 0},
    },
    "arguments": {"p1": ("buffer1", 0), "p2": ("buffer2", 0)},
    "options": {},
    "target": "sm_90",
    "checked": False,
    "as_many_programs": True,
    "as_huge_tensor": False,
}


@tw.jit
def kernel(p1, p2):
    g1 = tl.program_id(0)
    at1 = p1 + g1 + tl.arange(0, 16)
    v2 = tl.load(at1)
    v1 = tl.sum(v2, 0)
    tl.store(p2, v1)
