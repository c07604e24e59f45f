"""Jit functions and configurations, with the further attributes that Triton's have."""

from __future__ import annotations

import ast
import functools
from typing import Any, Callable

from tilewright import runtime, tuning
from tilewright.ir.function import KernelFunction


class JITFunction(runtime.JITFunction):
    """A jit function that PyTorch can look into, and send back from a compiling process."""

    def __init__(self, fn: Any, *args: Any, **settings: Any) -> None:
        super().__init__(fn, *args, **settings)
        self.__globals__ = fn.__globals__
        self.used_global_vals: dict[Any, Any] = {}
        self.constexprs = [parameter.num for parameter in self.params if parameter.is_constexpr]
        for parameter in self.params:
            for setting in ("do_not_specialize", "do_not_specialize_on_alignment"):
                chosen = getattr(self, setting)
                setattr(parameter, setting, parameter.name in chosen or parameter.num in chosen)

    def repr(self, _: Any) -> str:
        return self.__name__

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Inductor drops `fn` before it pickles a kernel from one of its generated files.
        if self.fn is None:
            return _load_generated, (self.file, self.__name__)
        return super().__reduce_ex__(protocol)


def _load_generated(file: str, name: str) -> JITFunction:
    with open(file, encoding="utf-8") as source:
        tree = ast.parse(source.read(), file)
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            del statement.decorator_list[:-1]  # Those above `jit` would set up tuning again.
    namespace: dict[str, Any] = {"__name__": name}
    exec(compile(tree, file, "exec", dont_inherit=True), namespace)
    return namespace[name]


def jit(fn: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """See `tilewright.jit`."""
    return functools.partial(JITFunction, **settings) if fn is None else JITFunction(fn, **settings)


class ConstexprFunction(KernelFunction):
    """A function of compile-time values that keeps its source, which PyTorch copies."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    @property
    def cache_key(self) -> str:
        from tilewright.frontend.dependencies import cache_key

        return cache_key(self)


constexpr_function = ConstexprFunction


class Config(tuning.Config):
    """See `tilewright.Config`."""

    def __init__(self, *args: Any, ir_override: str | None = None, **kwargs: Any) -> None:
        if ir_override is not None:
            raise ValueError("tilewright cannot compile Triton's IR, so ir_override must be None")
        super().__init__(*args, **kwargs)
        self.ir_override = None
