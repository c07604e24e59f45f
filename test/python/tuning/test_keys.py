"""The autotuner's key is made twice: by `Autotuner._run`, and in C++ for a launch that repeats."""

import numpy as np
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime import launches

NAMES = ("x", "y", "n", "MODE")


@tw.jit
def kernel(x=None, y=None, n=0, MODE: tl.constexpr = None, CHOICE: tl.constexpr = 0):
    pass


class Numbering(tw.tuning.Autotuner):
    """Gives each new key a config of its own, and counts the launches that reach Python."""

    reached = 0

    def __init__(self, key):
        super().__init__(kernel, kernel.arg_names, [tw.Config({}), tw.Config({})], key)

    def _choose(self, key, *_):
        self.reached += 1
        return self.cache.setdefault(key, tw.Config({"CHOICE": len(self.cache)})), None


def descriptor(dtype):
    return tw.tools.TensorDescriptor.from_tensor(torch.zeros(16, dtype=dtype), [16])


HALF, FLOAT = torch.zeros(4, dtype=torch.float16), torch.zeros(4)
TENSORS = [
    HALF, FLOAT, torch.zeros(9)[1:], np.zeros(4, np.float32), np.zeros(4, np.float16),
    tw.reinterpret(FLOAT, tl.int32), descriptor(torch.float16), descriptor(torch.float32),
]  # fmt: skip
NUMBERS = [0, 1, 16, 2**40, True, 1.0, 0.5, np.int32(16), np.int64(16), np.float32(0.5)]
CONSTANTS = [None, "a", "b", 1, 2, tl.float16, tl.float32, (1, 2), (2, 1), tl.constexpr(1)]

leaves = st.sampled_from([*TENSORS, None, 3, 0.5])
operands = leaves | st.tuples(leaves) | st.tuples(leaves, st.tuples(leaves))
VALUES = operands, operands, st.sampled_from(NUMBERS), st.sampled_from(CONSTANTS)


@st.composite
def calls(draw):
    """Calls that differ in one argument each, and in which are positional, named or left out."""
    values, made = [draw(each) for each in VALUES], []
    for _ in range(draw(st.integers(2, 8))):
        changed = draw(st.integers(0, len(NAMES)))
        if changed < len(NAMES):
            values[changed] = draw(VALUES[changed])
        positional = draw(st.integers(0, len(NAMES)))
        named = draw(st.permutations(list(zip(NAMES, values))[positional:]))
        made.append((values[:positional], dict(named[draw(st.integers(0, 1)) :])))
    return made


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["n", "MODE"]), unique=True), calls())
@example([], [((), {"x": HALF, "y": FLOAT}), ((), {"y": FLOAT, "x": HALF})])
def test_both_keys_choose_alike(key, made):
    native, python = Numbering(key), Numbering(key)

    def launch_all():
        for args, kwargs in made:
            python.run(*args, grid=(1,), warmup=False, **kwargs)
            native[(1,)](*args, **kwargs)
            assert native.best_config == python.best_config

    launches.record(launch_all)
    assert list(native.cache) == list(python.cache)
    reached = native.reached
    launches.record(launch_all)
    assert native.reached == reached
