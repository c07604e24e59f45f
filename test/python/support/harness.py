"""Runs a few lines of the language as a kernel, on tilewright or on Triton.

    check("tl.sum(x, 1)", x.sum(1), x=x)

A tensor arrives as a block of its shape, a `Raw` value as an ordinary argument, and anything else
as a constexpr. The last line is the result, whose dtype and shape must be the expected tensor's.
"""

import hashlib
import importlib.util
import re
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from subject import DEVICE, NAME, tw

OURS = NAME == "tilewright"
extension = pytest.mark.skipif(not OURS, reason="Triton refuses this")
difference = pytest.mark.skipif(not OURS, reason="docs/differences.md lists this")

NAN, INF = float("nan"), float("inf")
DTYPES = {
    "int1": torch.bool,
    "int8": torch.int8,
    "int16": torch.int16,
    "int32": torch.int32,
    "int64": torch.int64,
    "uint8": torch.uint8,
    "uint16": torch.uint16,
    "uint32": torch.uint32,
    "uint64": torch.uint64,
    "float8e4nv": torch.float8_e4m3fn,
    "float8e5": torch.float8_e5m2,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float32": torch.float32,
    "float64": torch.float64,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
SOURCES = tempfile.TemporaryDirectory(prefix="tilewright-language-")
PRELUDE = f"""\
import math
import {NAME} as tw
import {NAME}.language as tl
from {NAME}.language.extra import libdevice
"""


class Raw:
    """An argument that is passed as it is: a tensor as a pointer, a number as a run-time scalar."""

    def __init__(self, value):
        self.value = value.to(DEVICE, copy=True) if torch.is_tensor(value) else value

    def read(self):
        return self.value.cpu()


def block(values, dtype="int32"):
    """A tensor of `values`, rounded or wrapped to `dtype`."""
    if "float" in dtype or dtype == "int1":
        return torch.as_tensor(values, dtype=torch.float64).to(DTYPES[dtype])
    exact = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    wrapped = np.array([int(value) % 2**64 for value in exact.flat], dtype=np.uint64)
    return torch.from_numpy(wrapped.astype(dtype).reshape(exact.shape))


def whole(*shape, low=-8, high=9, dtype="float32", seed=0):
    """Random whole numbers, whose sums are exact in any order."""
    generator = torch.Generator().manual_seed(seed)
    return block(torch.randint(low, high, shape, generator=generator), dtype)


def uniform(*shape, low=-1.0, high=1.0, dtype="float32", seed=0):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return block(low + values * (high - low), dtype)


def load_module(source):
    source = PRELUDE + textwrap.dedent(source)
    name = f"kernels_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    path = Path(SOURCES.name, f"{name}.py")
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _offsets(shape):
    terms, stride = ["0"], 1
    for axis in reversed(range(len(shape))):
        index = ", ".join(":" if at == axis else "None" for at in range(len(shape)))
        terms.append(f"tl.arange(0, {shape[axis]})[{index}] * {stride}")
        stride *= shape[axis]
    return f"({' + '.join(terms)})"


def run(body, *models, helpers="", grid=1, options=None, **inputs):
    """The kernel's results, one for each tensor in `models`, whose types they must have."""
    lines = textwrap.dedent(body).strip().splitlines()
    parameters, arguments, loads = [], [], []
    for name, value in inputs.items():
        if torch.is_tensor(value):
            loads.append(f"{name} = tl.load({name}_in + {_offsets(value.shape)})")
            name, value = f"{name}_in", Raw(value.contiguous())
        parameters.append(name if isinstance(value, Raw) else f"{name}: tl.constexpr")
        arguments.append(value.value if isinstance(value, Raw) else value)
    names = [f"result{at}" for at in range(len(models))]
    if models:
        lines[-1] = f"{', '.join(names)} = {lines[-1]}"
    for name, model in zip(names, models):
        sizes = [f"{name}.shape[{axis}] == {size}" for axis, size in enumerate(model.shape)]
        tests = [f"{name}.dtype == tl.{DTYPE_NAMES[model.dtype]}"]
        tests += [f"len({name}.shape) == {model.dim()}", *sizes]
        lines += [f"tl.static_assert({test}, {test!r})" for test in tests]
        lines.append(f"tl.store({name}_out + {_offsets(model.shape)}, {name})")
    parameters += [f"{name}_out" for name in names]
    outputs = [Raw(block(torch.full(m.shape, 77), DTYPE_NAMES[m.dtype])) for m in models]
    source = f"{textwrap.dedent(helpers)}\n@tw.jit\ndef kernel({', '.join(parameters)}):\n"
    kernel = load_module(source + textwrap.indent("\n".join(loads + lines), "    ") + "\n").kernel
    compiled = kernel[(grid,)](*arguments, *(out.value for out in outputs), **(options or {}))
    return [out.read() for out in outputs] if models else compiled


def same(got, want, tol=0.0, atol=None):
    assert got.shape == want.shape
    if want.is_floating_point():
        atol = tol if atol is None else atol
        torch.testing.assert_close(got.double(), want.double(), rtol=tol, atol=atol, equal_nan=True)
    else:
        assert got.tolist() == want.tolist()


def check(body, want, tol=0.0, atol=None, **inputs):
    """Runs `body`, and compares its result with a tensor or a tuple of them."""
    wanted = want if isinstance(want, (tuple, list)) else (want,)
    for got, each in zip(run(body, *wanted, **inputs), wanted):
        same(got, each, tol, atol)


def check_each(cases, tol=0.0, atol=None, **inputs):
    """Checks several expressions in one kernel. `cases` maps each to its value."""
    results = run(", ".join(f"({each})" for each in cases), *cases.values(), **inputs)
    for got, (expression, want) in zip(results, cases.items()):
        try:
            same(got, want, tol, atol)
        except AssertionError as error:
            raise AssertionError(f"{expression}: {error}") from None


def refused(body, message, **inputs):
    """Expects a compilation error, whose explanation matches `message` on tilewright."""
    with pytest.raises(tw.CompilationError if OURS else Exception) as caught:
        run(body, **inputs)
    assert not OURS or re.search(message, caught.value.message), caught.value.message
    return caught.value


def matches_python(source, arguments=range(-2, 10)):
    """Runs `def f(n)` as a helper, one program for each argument, and as plain Python."""
    source = textwrap.dedent(source).strip()
    plain = {}
    exec(source.replace("tl.static_range", "range"), plain)
    values = Raw(block(arguments))
    body = "at = values + tl.program_id(0)\ntl.store(at, f(tl.load(at)))"
    run(body, helpers=f"@tw.jit\n{source}\n", values=values, grid=len(arguments))
    assert values.read().tolist() == [plain["f"](n) for n in arguments], source
