# The twin took a sum beside a dot to be rounded once, although it may become the accumulator.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {
        "buffer1": {"dtype": "float32", "data": "any", "skip": 0},
        "buffer2": {"dtype": "float16", "data": "small", "skip": 0},
        "buffer3": {"dtype": "float16", "data": "small", "skip": 0},
        "buffer4": {"dtype": "float32", "data": "small", "skip": 0},
    },
    "arguments": {
        "n3": 384,
        "n5": 156,
        "p1": ("buffer1", 0),
        "n7": 184,
        "p2": ("buffer2", 0),
        "p3": ("buffer3", 0),
        "p4": ("buffer4", 0),
    },
    "options": {},
    "target": "sm_70",
    "checked": False,
    "as_many_programs": False,
    "as_huge_tensor": False,
}


@tw.jit
def kernel(n3, n5, p1, n7, p2, p3, p4):
    g1 = tl.program_id(0)
    g2 = g1
    g3 = g1
    i2 = tl.arange(0, 64)
    at1 = tl.make_tensor_descriptor(p1, [n3, 155], [n5, 1], [64, 64])
    v1 = at1.load([g2, g3])
    v2 = v1
    at3 = p3 + (i2[None, :] + tl.arange(0, 32)[:, None])
    k1 = tl.zeros((), tl.int32)
    at2 = tl.make_block_ptr(p2, [n3, 184], [n7, 1], [g2, k1], [64, 32], [1, 0])
    v3 = tl.load(at2)
    v4 = tl.load(at3)
    v2 = v2 + tl.dot(v3, (v4))
    v5, v6 = tl.split(tl.reshape(v2, (64, 32, 2)))
    i4 = tl.arange(0, 64)
    i5 = tl.arange(0, 32)
    tl.store(
        (p4) + (i5[None, :] + i4[:, None] * 16), v5, mask=(tl.arange(0, 32)[None, :] < 2 - (0))
    )
