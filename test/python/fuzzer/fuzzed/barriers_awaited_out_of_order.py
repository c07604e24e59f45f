# The simulator took a copy for unfinished once a later barrier had been awaited first.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1, 1),
    "buffers": {
        "buffer1": {"dtype": "float16", "data": "small", "skip": 0},
        "buffer2": {"dtype": "float16", "data": "small", "skip": 0},
        "numbers": {"dtype": "int32", "data": (192, 192, 384, 384, 384, 384), "skip": 0},
        "buffer3": {"dtype": "float32", "data": "small", "skip": 0},
        "buffer4": {"dtype": "float32", "data": "small", "skip": 0},
    },
    "arguments": {
        "p1": ("buffer1", 0),
        "p2": ("buffer2", 0),
        "n1": 184,
        "p3": ("numbers", 0),
        "n2": 184,
        "n4": 32,
        "p4": ("buffer3", 0),
        "n9": 64,
        "p5": ("buffer4", 0),
    },
    "options": {},
    "target": "sm_90",
    "checked": False,
    "as_many_programs": False,
    "as_huge_tensor": False,
    "placements": (),
    "gradient": None,
}


@tw.jit
def kernel(p1, p2, n1, p3, n2, n4, p4, n9, p5):
    m1 = tl.multiple_of(tl.load(p3), 16)
    x1 = tl.zeros((64, 16), tl.float32)
    x2 = tl.arange(0, 16) < n1
    x3 = tl.load(p1 + tl.arange(0, 64)[:, None] * m1 + tl.arange(0, 16)[None, :], x2[None, :], 0)
    x4 = tl.load(p2 + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 16)[None, :], x2[:, None], 0)
    for k1 in range(0, n1, 16):
        x1 = tl.dot(x3, x4, x1)
        x5 = tl.arange(0, 16) < n1
        x3, x4 = (
            tl.load(
                p1 + tl.arange(0, 64)[:, None] * m1 + tl.arange(0, 16)[None, :], x5[None, :], 0
            ),
            tl.load(
                p2 + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 16)[None, :], x5[:, None], 0
            ),
        )
    x6 = tl.zeros((1, 64, 16), tl.float32)
    k2 = tl.full((), 0, tl.int32)
    while n2 >= k2:
        x7 = tl.arange(0, 16) < n2
        x6 += tl.dot(
            tl.load(p1 + tl.arange(0, 16)[None, None, :], x7[None, None, :], 0),
            tl.load(
                p2 + tl.arange(0, 16)[None, :, None] * 64 + tl.arange(0, 16)[None, None, :],
                x7[None, :, None],
                0,
            ),
        )
        k2 += n4
    v2 = tl.reshape(x6, (64, 16))
    tl.store((p4) + tl.arange(0, 64)[:, None] * 52 + tl.arange(0, 16)[None, :], x1)
    tl.store(p5 + (tl.arange(0, 16)[None, :] * n9 + tl.arange(0, 64)[:, None]), v2)
