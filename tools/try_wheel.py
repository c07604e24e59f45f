"""Compile and simulate a kernel with the installed tilewright, on the glibc that is named.

python tools/try_wheel.py 2.28
"""

from __future__ import annotations

import os
import sys

import numpy as np

import tilewright as tw
import tilewright.language as tl


@tw.jit
def sine_of_square(out, x, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)
    block = tl.load(x + at)
    # The sine comes from libdevice, so this also shows that the wheel holds it.
    tl.store(out + at, tl.sin(tl.dot(block, block)))


def main(glibc: str) -> None:
    loaded = os.confstr("CS_GNU_LIBC_VERSION")
    if loaded != f"glibc {glibc}":
        sys.exit(f"this process has {loaded}, not {glibc}")
    x = np.random.default_rng(0).integers(-2, 3, (32, 32)).astype(np.float16)
    out = np.zeros(x.shape, np.float32)
    sine_of_square[(1,)](out, x, len(x))
    np.testing.assert_allclose(out, np.sin((x @ x).astype(np.float32)), atol=1e-5)
    print(f"tilewright {tw.__version__} runs on Python {sys.version.split()[0]} and {loaded}")


if __name__ == "__main__":
    main(*sys.argv[1:])
