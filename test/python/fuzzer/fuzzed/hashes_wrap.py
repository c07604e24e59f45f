# A mask made from a hash was taken to fall steadily, and a product never to be negative.

import tilewright as tw
import tilewright.language as tl

LAUNCH = {
    "format": 1,
    "grid": (4,),
    "buffers": {"x": {"dtype": "int32", "data": "any"}, "out": {"dtype": "int32"}},
    "arguments": {"x": ("x", 0), "out": ("out", 0)},
    "options": {"num_warps": 1},
}


@tw.jit
def kernel(x, out):
    i = tl.arange(0, 256)
    start = tl.program_id(0) * 1664525 * 1024
    picked = tl.load(x + ((start + i) // 4 & 63) * 4 + (i & 3))
    tl.store(out + tl.program_id(0) * 256 + i, picked, mask=i * 1103515245 < 12345)
