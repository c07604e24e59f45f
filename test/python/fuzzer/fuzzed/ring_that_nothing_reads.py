# A ring whose dot is dead must not share its memory with an unfinished TMA store.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {
        "numbers": {
            "dtype": "int32",
            "data": (
                24,
                592,
                1,
                26,
                560,
                64,
                4,
                -4,
                1,
                -2147483648,
                133,
                -4,
                3,
                1073741824,
                0,
                24,
                -4,
                14,
                0,
                0,
            ),
            "skip": 0,
        },
        "buffer2": {"dtype": "float16", "data": "small", "skip": 0},
        "buffer3": {
            "dtype": "int32",
            "data": (
                8,
                22,
                3,
                7,
                24,
                18,
                13,
                4,
                11,
                9,
                12,
                20,
                19,
                25,
                1,
                0,
                2,
                15,
                17,
                21,
                23,
                5,
                14,
                6,
            ),
            "skip": 0,
        },
        "buffer4": {"dtype": "float16", "data": "small", "skip": 0},
        "buffer7": {"dtype": "uint64", "data": "quarters", "skip": 0},
        "buffer8": {"dtype": "float32", "data": "small", "skip": 0},
    },
    "arguments": {
        "p1": ("numbers", 0),
        "n3": 560,
        "p3": ("buffer2", 0),
        "p4": ("buffer3", 0),
        "p5": ("buffer4", 0),
        "p8": ("buffer7", 65536),
        "n10": 2147483647,
        "n12": -2147483647,
        "p9": ("buffer8", 0),
    },
    "options": {},
    "target": "sm_80",
    "checked": False,
    "as_many_programs": False,
    "as_huge_tensor": False,
    "placements": (),
}


@tw.jit
def kernel(p1, n3, p3, p4, p5, p8, n10, n12, p9):
    m8 = tl.load(p1 + 10)
    v1 = tl.zeros((32, 32), tl.float32)
    k1 = tl.zeros((), tl.int32)
    v11 = tl.zeros((32,), tl.float32)
    v13 = tl.zeros((), tl.int32)
    while k1 < n3:
        i4 = tl.arange(0, 32)
        v2 = tl.load(p3 + (i4[None, :] + tl.arange(0, 32)[:, None]))
        i5 = tl.load(p4 + tl.arange(0, 32))
        v3 = tl.load(p5 + (tl.arange(0, 32)[:, None] + (i5)[None, :]))
        v1 = tl.dot(v2, v3, v1)
        i6 = tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]
        v5 = tl.load(p8 + i6)
        v6 = v5
        for v7 in range(tl.load(p1), m8, n10):
            v6 = v6 << (tl.maximum((n12), 0).to(tl.uint64))
        v11 = tl.sum(v1, 0)
        v13 = v13 // (v7)
        k1 += 32
    tl.store(p9 + tl.arange(0, 32), v11)
