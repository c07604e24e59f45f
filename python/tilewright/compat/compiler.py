"""`triton.compile`, through which TorchInductor compiles and launches its kernels.

The result is a jit function with the signature's types fixed, and it is launched like any other.
So it follows its launch plan, and gets the variant that is right for each call's arguments.
"""

from __future__ import annotations

import abc
import ast
import functools
from types import FunctionType
from typing import Any, Callable, Mapping

import tilewright as tw
from tilewright import _runtime
from tilewright.compat import accesses, driver, functions, inductor, variants
from tilewright.compat.driver import GPUTarget
from tilewright.language.constants import like
from tilewright.language.dtypes import dtype_from_name
from tilewright.runtime import cache
from tilewright.tools import TensorDescriptor

_DESCRIPTOR = "tensordesc<"
_ALIGNED, _ODD = 16, 3


class _TypedFunction(functions.JITFunction):
    # As in Triton, they hear only of kernels that are launched by way of `jit`.
    calls_jit_hooks = False


def _item_of(name: str, index: int) -> str:
    return f"{name}[{index}]"


class ASTSource:
    """A jit function, with a type such as "*fp32" or else a constant for each parameter.

    `constexprs` and `attrs` are keyed by a parameter's name or by `(position,)`. A tuple has a
    tuple of types, and the key of one of its items goes on with the item's index.
    """

    def __init__(
        self,
        fn: Any,
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[Any, Any] | None = None,
    ) -> None:
        def name_of(key: Any) -> Any:
            if isinstance(key, str):
                return key
            return functools.reduce(_item_of, key[1:], fn.arg_names[key[0]])

        def by_name(entries: Mapping[Any, Any] | None) -> dict[Any, Any]:
            return {name_of(key): value for key, value in (entries or {}).items()}

        self.fn, self.name, self.signature = fn, fn.__name__, dict(signature)
        self.constants, self.attrs = by_name(constexprs), by_name(attrs)

    def type_of(self, name: str) -> Any:
        return self.signature.get(name, "constexpr")

    def typed_function(self) -> tw.JITFunction:
        fn = self.fn.fn
        typed = FunctionType(
            fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, fn.__closure__
        )
        typed.__kwdefaults__ = fn.__kwdefaults__
        kinds = {name: self.type_of(name) for name in self.fn.arg_names}
        typed.__annotations__ = {n: kind for n, kind in kinds.items() if isinstance(kind, str)}
        return _TypedFunction(
            typed,
            repr=self.fn._repr,
            launch_metadata=self.fn.launch_metadata,
            do_not_specialize=self.fn.do_not_specialize,
            do_not_specialize_on_alignment=self.fn.do_not_specialize_on_alignment,
        )

    def examples(self) -> dict[str, Any]:
        """Arguments like those that the launches will have."""
        return {p.name: self._example(p, p.name, self.type_of(p.name)) for p in self.fn.params}

    def fixed(self) -> dict[str, Any]:
        """The value of each parameter that is a constant."""
        return {n: v for n, v in self.examples().items() if self.type_of(n) == "constexpr"}

    def _example(self, parameter: Any, name: str, kind: Any) -> Any:
        if isinstance(kind, tuple):
            items = enumerate(kind)
            return like(kind, (self._example(parameter, _item_of(name, i), k) for i, k in items))
        if kind == "constexpr":
            if name not in self.constants and not parameter.has_default:
                raise TypeError(f"{self.name} needs a type or a value for its parameter {name}")
            return self.constants.get(name, parameter.default)
        if kind.startswith(_DESCRIPTOR):
            element, bracket, sizes = kind[len(_DESCRIPTOR) : -1].partition("[")
            block = ast.literal_eval(bracket + sizes)
            strides = [_ALIGNED] * (len(block) - 1) + [1]
            return TensorDescriptor(tw.MockTensor(dtype_from_name(element)), block, strides, block)
        dtype = dtype_from_name(kind)
        if dtype is None:
            raise ValueError(f"expected a type such as *fp32 or i32 for {name}, found {kind!r}")
        if dtype.is_ptr():
            return tw.MockTensor(dtype.element_ty)
        return _ALIGNED if self.attrs.get(name) else _ODD

    def make_ir(self, options: Any, context: Any) -> accesses.Module:
        return accesses.summarize(self.name, self.typed_function(), self.examples(), self.constants)


class IRSource:
    def __init__(self, path: str, *_: Any) -> None:
        raise NotImplementedError(f"tilewright cannot compile Triton's IR, such as {path}")


def _name_of(target: GPUTarget) -> str:
    """The newest of the compiler's targets whose code that GPU runs."""
    return _runtime.Target(int(target.arch), _runtime.simulated_device().driver_version).name


class _Listings(dict):
    """Holds only the PTX, since Inductor pickles it. Other stages are made when asked for."""

    def __init__(self, ptx: str, src: ASTSource, options: dict[str, Any]) -> None:
        super().__init__(ptx=ptx)
        self._src, self._options = src, options

    def __missing__(self, stage: str) -> Any:
        if stage == "cubin":
            raise NotImplementedError(
                "tilewright gives no cubin here. A kernel must be launched by its launch plan, so "
                "AOTInductor and cpp_wrapper are not supported; use install(only=[...]) with them."
            )
        return self._src.typed_function().warmup(**self._src.examples(), **self._options).asm[stage]


class CompiledKernel(abc.ABC):  # noqa: B024
    """What `compile` returns. Inductor pickles its attributes, apart from `run`."""

    def __init__(self, src: ASTSource, target: GPUTarget | None, options: dict[str, Any]) -> None:
        self.src = src
        given = {name: value for name, value in options.items() if value is not None}
        self.options = {n: value for n, value in given.items() if n not in src.fn.arg_names}
        # With a target by name no driver is started, which a forked compiling process must not do.
        is_named = target and target.backend == "cuda" and "target" not in src.fn.arg_names
        named = {"target": _name_of(target)} if target and is_named else {}
        compiled = src.typed_function().warmup(**src.examples(), **self.options, **named)
        self.name, self.hash, self.metadata = compiled.name, compiled.hash, compiled.metadata
        self.asm = _Listings(compiled.asm["ptx"], src, {**self.options, **named})
        self.function = self.packed_metadata = None
        self.run: Callable[..., None] | None = None

    def _init_handles(self) -> None:
        if self.run is not None:
            return
        kernel, chosen, examples = self.src.typed_function(), self.options, self.src.examples()
        compiled = kernel.warmup(**examples, **chosen)
        self.n_regs, self.n_spills = compiled.n_regs, compiled.n_spills
        self.run, self._kernel = variants.raw_launcher(kernel, self.src.fixed(), chosen), kernel

    def launch_metadata(self, *_: Any) -> None:  # noqa: B027
        """Its presence tells Inductor which form of `run` this is."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        """Launches with every argument, or with only those that are not constants."""
        self._init_handles()
        examples, constants = self.src.examples(), self.src.fixed()
        run_time = [name for name in examples if name not in constants]

        def launch(*args: Any, stream: Any = None) -> None:
            if len(args) not in (len(run_time), len(examples)):
                raise TypeError(f"{self.name} takes {len(examples)} arguments, but got {len(args)}")
            given = dict(zip(run_time if len(args) == len(run_time) else examples, args))
            self._kernel[grid](**{**given, **constants}, stream=stream, **self.options)

        return launch


CompiledKernel.register(variants.Variant)


def max_shared_mem(device: int) -> int:
    return driver.active.get_device_properties(device)["max_shared_mem"]


def compile(
    src: ASTSource, target: GPUTarget | None = None, options: Mapping[str, Any] | None = None
) -> CompiledKernel:
    if not isinstance(src, ASTSource):
        raise TypeError(f"tilewright compiles an ASTSource and not Triton's IR, found {src!r}")
    inductor.prepare()
    return CompiledKernel(src, target, dict(options or {}))


functions.JITFunction.ASTSource, functions.JITFunction.compile = ASTSource, staticmethod(compile)


@functools.lru_cache(maxsize=None)
def triton_key() -> str:
    """Keeps what Inductor caches for this compiler apart from what it caches for any other."""
    return f"tilewright-{tw.__version__}-{cache.digest()}"


class CacheManager:
    """Libraries derive from this to mend or share Triton's cache, which tilewright does not use."""
