# The simulator took a store for a race with a TMA load whose data the storing thread had seen.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {
        "buffer1": {"dtype": "bfloat16", "data": "small", "skip": 0},
        "buffer2": {"dtype": "int32", "data": (5, 3, 2, 1, 7, 4), "skip": 0},
        "buffer3": {"dtype": "bfloat16", "data": "small", "skip": 0},
        "buffer8": {"dtype": "float32", "data": "small", "skip": 0},
    },
    "arguments": {
        "n1": 240,
        "n2": 16,
        "n4": 240,
        "p1": ("buffer1", 0),
        "n5": 87,
        "p2": ("buffer2", 0),
        "n7": 1,
        "n8": 16,
        "p3": ("buffer3", 0),
        "n14": 1,
        "p8": ("buffer8", 0),
    },
    "options": {},
    "target": "sm_90",
    "checked": False,
    "as_many_programs": False,
    "as_huge_tensor": False,
    "placements": (),
    "gradient": {
        "inputs": ("buffer1", "buffer3", "buffer5", "buffer6"),
        "outputs": ("buffer7", "buffer8"),
        "tape_bytes": 1,
    },
}


@tw.jit
def kernel(n1, n2, n4, p1, n5, p2, n7, n8, p3, n14, p8):
    g1 = tl.program_id(0)
    i1 = tl.arange(0, 128)
    i2 = tl.arange(0, 32)
    v1 = tl.load(
        p1 + i2[:, None] * n4 + i1[None, :], mask=(i2[:, None] < n2) & (i1[None, :] < n1), other=0
    )
    v2 = tl.zeros((128, 32), tl.float32)
    v3 = tl.full((128,), -100.0, tl.float32)
    i4 = tl.load(p2)
    v11 = tl.zeros((32, 128), tl.float32)
    for k1 in range(n5):
        i3 = tl.arange(0, 16)
        i5 = i4 * 16
        i6 = i5 + tl.arange(0, 16)
        v5 = tl.load(
            p3 + (i2[:, None] * n7 + i6[None, :] * n8),
            mask=(i2[:, None] < n2) & (i3[None, :] < n5),
            other=0,
        )
        v6 = tl.dot(v1.T, v5)
        x1 = v6
        x2 = tl.max(x1, 1)
        v8 = tl.exp2((v3 - x2) * 0.125)
        v2 = v2 * v8[:, None]
        v10 = tl.permute(v2, (1, 0))
        v11 = v11 * -1.0 + v10
        i4 = tl.load(p2 + i4).to(tl.int32)
    tl.store(
        p8 + (i1[None, :] * n14 + i2[:, None] * 240),
        v11,
        mask=(tl.arange(0, 32)[:, None] < n2 - (0))
        & (tl.arange(0, 128)[None, :] < n1 - (g1 * 128)),
    )
