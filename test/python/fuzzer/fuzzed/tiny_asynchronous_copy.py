# Each thread of a tiny block copied two bytes, which cp.async cannot.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (1,),
    "buffers": {"x": {"dtype": "float16"}, "out": {"dtype": "float32"}},
    "arguments": {"x": ("x", 0), "out": ("out", 0)},
    "target": "sm_80",
}


@tw.jit
def kernel(x, out):
    at = tl.arange(0, 2)[:, None] * 2 + tl.arange(0, 2)[None, :]
    total = tl.zeros((2, 2), tl.float32)
    for start in range(0, 16, 4):
        block = tl.load(x + start + at)
        total = tl.dot(block, block, total)
    tl.store(out + at, total)
