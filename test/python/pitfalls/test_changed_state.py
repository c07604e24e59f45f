"""Whatever a kernel read while it was compiled may change, and the next launch must follow."""

import dataclasses
import gc
import os
import subprocess
import sys
import textwrap
import weakref

import pytest
import torch
from exact import blank
from subject import NAME, tl, tw

pytestmark = pytest.mark.skipif(NAME != "tilewright", reason="Triton raises, or runs the old code")

PRELUDE = """
import dataclasses, enum, functools, os, sys, types, typing
import numpy as np, torch
import tilewright as tw, tilewright.language as tl
pure = tw.constexpr_function
ARGUMENT = None
"""
KERNEL = "@tw.jit\ndef kernel(out, A: tl.constexpr):\n    tl.store(out, {})\n"
SETTINGS = "class Settings:\n    scale = 1\n"
PAIR = "@tw.aggregate\nclass Pair:\n    a: tl.constexpr\n"
MODULE = "m = types.ModuleType('settings'); m.K = 1\n"

# name: (definitions, an expression that is 1, the change that makes it 2)
CHANGES = {
    "value of a constexpr": ("K = tl.constexpr(1)", "K", "K.value = 2"),
    "annotated global": ("K: tl.constexpr = 1", "K", "K = 2"),
    "list in a constexpr": ("L = [[1]]; K = tl.constexpr(L)", "K[0][0]", "L[0][0] = 2"),
    "dict in a constexpr": ("K = tl.constexpr({'a': 1})", "K['a']", "K.value['a'] = 2"),
    "set in a constexpr": ("K = tl.constexpr({5})", "len(K)", "K.value.add(6)"),
    "array in a constexpr": ("K = tl.constexpr(np.ones(2))", "K[1]", "K.value[1] = 2"),
    "tensor in a constexpr": ("K = tl.constexpr(torch.ones(1))", "K.item()", "K.value.add_(1)"),
    "attribute of a module": (MODULE, "m.K", "m.K = 2"),
    "module for another": (MODULE, "m.K", "m = types.ModuleType('other'); m.K = 2"),
    "getattr of a module": (MODULE, "getattr(m, 'J', 1)", "m.J = 2"),
    "computed attribute of a module": (
        MODULE + "K = 1\nm.__getattr__ = lambda name: K if name == 'J' else getattr(0, name)",
        "m.J",
        "K = 2",
    ),
    "hidden built-in": ("", "min(1, 2)", "min = pure(lambda a, b: b)"),
    "helper": ("@tw.jit\ndef f(): return 1", "f()", "@tw.jit\ndef f(): return 2"),
    "default of a helper": ("L = [1]\n@tw.jit\ndef f(a=L): return a[0]", "f()", "L[0] = 2"),
    "method of an aggregate": (
        PAIR + "    @tw.jit\n    def f(self): return 1\n@tw.jit\ndef g(self): return 2",
        "Pair(0).f()",
        "Pair.f = g",
    ),
    "global of its plain method": (
        PAIR + "    def f(self): return self.g()\n    def g(self): return K\nK = 1",
        "Pair(0).f()",
        "K = 2",
    ),
    "global of its constructor": (
        PAIR + "    def __init__(self): self.a = K\nK = 1",
        "Pair().a",
        "K = 2",
    ),
    "dict in an aggregate": (PAIR + "D = {0: 1}; P = Pair(D)", "P.a[0]", "D[0] = 2"),
    "global of a builtin": ("K = 1\nf = tl.core.builtin(lambda: K)", "f()", "K = 2"),
    "global of a function": ("K = 1\nf = pure(lambda: K)", "f()", "K = 2"),
    "global of its callee": ("K = 1\ng = lambda: K\nf = pure(lambda: g())", "f()", "K = 2"),
    "its callee": ("g = lambda: 1\nf = pure(lambda: g())", "f()", "g = lambda: 2"),
    "its default": ("f = pure(lambda a=1: a)", "f()", "f.__defaults__ = (2,)"),
    "its keyword": ("f = pure(lambda *, a=1: a)", "f()", "f.__kwdefaults__['a'] = 2"),
    "its code": ("f = pure(lambda: 1)", "f()", "f.__code__ = (lambda: 2).__code__"),
    "its comprehension": ("K = 1\nf = pure(lambda: [K for _ in 'a'][0])", "f()", "K = 2"),
    "its closure": (
        "f = (lambda k: pure(lambda: k))(1)",
        "f()",
        "f.__closure__[0].cell_contents = 2",
    ),
    "its table": ("T = {'a': [1]}\nf = pure(lambda: T['a'][0])", "f()", "T['a'][0] = 2"),
    "its module": (MODULE + "f = pure(lambda: m.K)", "f()", "m.K = 2"),
    "its import": (
        MODULE + "sys.modules['stale'] = m\n@pure\ndef f():\n    from stale import K\n    return K",
        "f()",
        "m.K = 2",
    ),
    "its class": (SETTINGS + "f = pure(lambda: Settings().scale)", "f()", "Settings.scale = 2"),
    "its partial": (
        "K = 1\ng = functools.partial(lambda a: a * K, 1)\nf = pure(lambda: g())",
        "f()",
        "K = 2",
    ),
    "its environment": (
        "f = pure(lambda: int(os.environ.get('STALE', 1)))",
        "f()",
        "os.environ['STALE'] = '2'",
    ),
    "environment": ("", "int(os.getenv('STALE', 1))", "os.environ['STALE'] = '2'"),
    "dtype of PyTorch": (
        "f = pure(lambda: torch.get_default_dtype().itemsize // 4)",
        "f()",
        "torch.set_default_dtype(torch.float64)",
    ),
    "flag of PyTorch": (
        "f = pure(lambda: 1 + torch.backends.cudnn.benchmark)",
        "f()",
        "torch.backends.cudnn.benchmark = True",
    ),
    "object": (SETTINGS + "S = tl.constexpr(Settings())", "S.scale", "S.value.scale = 2"),
    "argument": (SETTINGS + "ARGUMENT = Settings()", "A.scale", "ARGUMENT.scale = 2"),
    "argument's class": (SETTINGS + "ARGUMENT = Settings()", "A.scale", "Settings.scale = 2"),
    "class as argument": (SETTINGS + "ARGUMENT = Settings", "A.scale", "Settings.scale = 2"),
    "argument in a list": (
        SETTINGS + "ARGUMENT = [Settings()]",
        "A[0].scale",
        "Settings.scale = 2",
    ),
    "argument's part": (
        SETTINGS + "ARGUMENT = Settings(); ARGUMENT.part = types.SimpleNamespace(sizes=[1])",
        "A.part.sizes[0]",
        "ARGUMENT.part.sizes[0] = 2",
    ),
    "argument's property": (
        SETTINGS + "    size = property(lambda self: self.scale)\nARGUMENT = Settings()",
        "A.size",
        "ARGUMENT.scale = 2",
    ),
    "argument's method": (
        SETTINGS + "    def size(self): return self.scale\nARGUMENT = Settings()",
        "A.size()",
        "ARGUMENT.scale = 2",
    ),
    "argument's operator": (
        SETTINGS + "    def __radd__(self, n): return self.scale\nARGUMENT = Settings()",
        "0 + A",
        "ARGUMENT.scale = 2",
    ),
    "argument's slot": (
        "class S: __slots__ = 'k',\nARGUMENT = S(); ARGUMENT.k = 1\nf = pure(lambda s: s.k)",
        "f(A)",
        "ARGUMENT.k = 2",
    ),
    "list as argument": ("ARGUMENT = [1]", "A[0]", "ARGUMENT[0] = 2"),
    "function as argument": ("K = 1\nARGUMENT = lambda: K", "A()", "K = 2"),
    "dataclass": (
        "@dataclasses.dataclass(unsafe_hash=True)\nclass S: k: int\nARGUMENT = S(1)",
        "A.k",
        "ARGUMENT.k = 2",
    ),
    "field that equality skips": (
        "@dataclasses.dataclass(frozen=True)\nclass S: k: dict = dataclasses.field(compare=False)\n"
        "ARGUMENT = S({'a': 1})",
        "A.k['a']",
        "ARGUMENT = S({'a': 2})",
    ),
    "equal field of another type": (
        "@dataclasses.dataclass(frozen=True)\nclass S: k: float\nARGUMENT = S(1)",
        "1 + isinstance(A.k, float)",
        "ARGUMENT = S(1.0)",
    ),
    "property of a named tuple": (
        "K = 1\nclass S(typing.NamedTuple):\n    k: int\n    size = property(lambda self: K)\n"
        "ARGUMENT = S(0)",
        "A.size",
        "K = 2",
    ),
}


def stored_by(kernel, *arguments):
    out = blank(1, dtype=torch.int32)
    kernel[(1,)](out, *arguments)
    return out.item()


@pytest.fixture
def restored(monkeypatch):
    monkeypatch.setenv("STALE", "1")
    monkeypatch.setitem(sys.modules, "stale", None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("definitions", "expression", "change"), CHANGES.values(), ids=CHANGES)
def test_change(definitions, expression, change, restored, monkeypatch):
    source = f"{PRELUDE}{definitions}\n{KERNEL.format(expression)}"
    module = tw.from_source(source)
    kernel, key = module.kernel, module.kernel.cache_key
    assert stored_by(kernel, module.ARGUMENT) == 1
    with monkeypatch.context() as patch:
        patch.setattr(kernel, "specialize", lambda *_: pytest.fail("nothing has changed yet"))
        assert stored_by(kernel, module.ARGUMENT) == 1 and kernel.cache_key == key

    vars(module).update(vars(tw.from_source(change, vars(module))))
    assert stored_by(kernel, module.ARGUMENT) == 2
    assert module.ARGUMENT is not None or kernel.cache_key != key


def test_helper_redefined_in_an_enclosing_function():
    @tw.jit
    def activation(x):
        return x + 1

    @tw.jit
    def kernel(out):
        tl.store(out, activation(5))

    assert stored_by(kernel) == 6

    @tw.jit
    def activation(x):  # noqa: F811
        return x * 10

    assert stored_by(kernel) == 50


@dataclasses.dataclass(frozen=True)
class Tiling:
    rows: int


def test_what_the_kernel_cannot_tell_keeps_it(monkeypatch):
    class Settings:
        scale, step = 3, 0

    @tw.jit
    def kernel(out, SETTINGS: tl.constexpr, TILING: tl.constexpr):
        tl.store(out, SETTINGS.scale * TILING.rows)

    settings = Settings()
    assert stored_by(kernel, settings, Tiling(1000)) == 3000
    monkeypatch.setattr(kernel, "specialize", lambda *_: pytest.fail("the frontend ran again"))
    settings.step += 1
    assert stored_by(kernel, settings, Tiling(int("1000"))) == 3000


def test_argument_that_refers_to_itself():
    @dataclasses.dataclass(frozen=True)
    class Node:
        size: int
        links: list = dataclasses.field(compare=False)

    @tw.jit
    def kernel(out, NODE: tl.constexpr):
        tl.store(out, NODE.links[0].size * len(NODE.links))

    node = Node(3, [])
    for count in (1, 2):
        node.links.append(node)
        assert stored_by(kernel, node) == 3 * count


def test_replaced_value_is_let_go():
    module = tw.from_source(f"{PRELUDE}K = tl.constexpr(1)\n{KERNEL.format('K')}")
    first = weakref.ref(module.K)
    stored_by(module.kernel, None)
    module.K = tl.constexpr(2)
    stored_by(module.kernel, None)
    gc.collect()
    assert first() is None


def test_debug_setting_of_a_kernel(unchecked):
    @tw.jit
    def kernel(n):
        assert n > 0

    assert "__assertfail" not in kernel.warmup(5).asm["ptx"]
    kernel.debug = True
    assert "__assertfail" in kernel.warmup(5).asm["ptx"]


def test_cache_key_covers_what_only_a_definition_says(monkeypatch):
    source = PRELUDE + textwrap.dedent("""
        LIMIT: tl.constexpr = {limit}
        KIND, FIRST = tl.{kind}, {first}
        def make(step):
            @tw.jit(do_not_specialize={loose})
            def kernel(out, n: KIND, *, first=FIRST):
                tl.store(out, LIMIT + step + first)
            return kernel
        kernel = make(tl.constexpr({step}))
    """)
    usual = {"limit": 64, "kind": "int32", "first": 0, "loose": [], "step": 1}
    edits = [{}, {"limit": 16}, {"kind": "int64"}, {"first": 1}, {"loose": ["n"]}, {"step": 2}]
    kernels = [tw.from_source(source.format(**{**usual, **edit})).kernel for edit in edits]
    keys = {kernel.cache_key for kernel in kernels}
    monkeypatch.setenv("TILEWRIGHT_F32_DEFAULT", "ieee")
    assert len({*keys, kernels[0].cache_key}) == len(edits) + 1


def test_cache_key_is_the_same_in_every_process(tmp_path):
    path = tmp_path / "keyed.py"
    definitions = SETTINGS + "S, NAMES = Settings(), {'a', 'b', 'c'}\n"
    definitions += "f = pure(lambda: S.scale + len(NAMES) + (os.getenv('A') in {'x', 'y'}))\n"
    prelude = PRELUDE.replace(", torch", "")
    path.write_text(f"{prelude}{definitions}{KERNEL.format('f()')}print(kernel.cache_key)")
    environments = [{**os.environ, "PYTHONHASHSEED": seed} for seed in "123"]
    keys = {subprocess.check_output([sys.executable, path], env=each) for each in environments}
    assert len(keys) == 1
