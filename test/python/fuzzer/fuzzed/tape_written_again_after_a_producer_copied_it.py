# The simulator took a store for a race with a cp.async whose data the storing thread had seen.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {
        "numbers": {"dtype": "int32", "data": (46, 259, 67584, 1, 256, 48, 1, 0), "skip": 0},
        "buffer1": {
            "dtype": "int32",
            "data": (12, 4, 14, 7, 11, 5, 4, 8, 5, 3, 0, 16, 16, 6, 14),
            "skip": 0,
        },
        "buffer2": {"dtype": "float16", "data": "small", "skip": 0},
        "buffer3": {"dtype": "int32", "data": (1,), "skip": 0},
        "buffer4": {"dtype": "float16", "data": "small", "skip": 0},
        "buffer6": {"dtype": "float32", "data": "small", "skip": 0},
    },
    "arguments": {
        "p1": ("numbers", 0),
        "p2": ("buffer1", 0),
        "p3": ("buffer2", 0),
        "p4": ("buffer3", 0),
        "p5": ("buffer4", 0),
        "p7": ("buffer6", 0),
    },
    "options": {"num_warps": 8, "num_stages": 5},
    "target": "sm_90",
    "checked": True,
    "as_many_programs": False,
    "as_huge_tensor": False,
    "placements": (),
    "gradient": {"inputs": ("buffer2", "buffer4"), "outputs": ("buffer6",), "tape_bytes": 1},
}


@tw.jit
def kernel(p1, p2, p3, p4, p5, p7):
    m2 = tl.load(p1 + 1)
    m3 = tl.multiple_of(tl.load(p1 + 2), 16)
    g1 = tl.program_id(0)
    m1 = tl.load(p1 + 0 + g1)
    i1 = g1 * 256 + tl.arange(0, 256)
    i2 = tl.arange(0, 64)
    i3 = tl.load(p2 + i1 // 16) * 16 + i1 % 16
    v1 = tl.load(
        p3 + i2[:, None] + i3[None, :] * 64, mask=(i1[None, :] < (m1 + tl.program_id(2) // 64))
    )
    v3 = tl.full((256,), -100.0, tl.float32)
    for k1 in range(0, m2, 32):
        i4 = k1 + tl.arange(0, 32)
        i5 = tl.load(p4 + 0).to(tl.int32) * 64
        i6 = i5 + tl.arange(0, 64)
        v5 = tl.load(
            p5 + g1 * m3 + (i6[None, :] * 264 + i4[:, None]),
            mask=(tl.arange(0, 32)[:, None] < m2 - (k1)),
            other=1,
        )
        v6 = tl.dot(v1.T, v5.T)
        x1 = tl.maximum(v3, tl.max(v6, 1))
        v3 = x1
    tl.store(
        p7 + tl.multiple_of(tl.load(p1 + 4 + g1), 16) + i1,
        v3,
        mask=(i1 < (m1 + tl.program_id(2) // 64)),
    )
