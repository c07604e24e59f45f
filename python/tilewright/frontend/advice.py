"""Errors for habits from NumPy and PyTorch, which say what a kernel writes instead."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from tilewright import language as tl
from tilewright.errors import CompilationError
from tilewright.frontend.dependencies import HOST_LIBRARIES
from tilewright.frontend.scope import suggestion
from tilewright.frontend.structure import leaves
from tilewright.ir.function import KernelFunction, is_ours
from tilewright.language.aggregates import Aggregate
from tilewright.language.operators import is_single_pointer
from tilewright.language.values import describe

_CONVERSIONS = ("astype", "bfloat16", "bool", "double", "float", "half", "int", "long")
_ONLY_A_POINTER = "A tensor argument is only a pointer: pass its sizes and strides beside it"


def refuse_host_function(function: Any, arguments: tuple[Any, ...]) -> None:
    """NumPy would take a block for one opaque element, and give its mean as the block itself."""
    # PyTorch also has functions that are written for kernels, such as Inductor's helpers.
    if isinstance(function, KernelFunction) or hasattr(function, "is_constexpr_function"):
        return
    # A ufunc has no module of its own before NumPy 2.2.
    library = (getattr(function, "__module__", None) or type(function).__module__).partition(".")[0]
    if library in HOST_LIBRARIES and (values := leaves(arguments)):
        name = getattr(function, "__name__", "function")
        raise CompilationError(
            f"{library}'s {name} needs compile-time values, found {describe(values[0])}; "
            f"use {f'tl.{name}' if name in tl.__all__ else 'the functions in tl'}"
        )


def refuse_unfit_arguments(function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Shows the parameters of a function of the language, if the arguments do not fit them."""
    import inspect

    if not is_ours(function) or not inspect.isroutine(function):
        return
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        bare = (each.replace(annotation=each.empty) for each in signature.parameters.values())
        shown = f"{function.__name__}({', '.join(map(str, bare))})"
        raise CompilationError(f"{error}, in a call of {shown}") from None


def formatted_value(values: Any) -> CompilationError:
    return CompilationError(
        f"a string is made while compiling, and cannot hold {describe(leaves(values)[0])}. "
        'To show its value, write print(f"... {x}"); for its type, format x.dtype or x.shape.'
    )


def assignment_to_part(owner: Any) -> CompilationError:
    advice = "make a new value with tl.where"
    if isinstance(owner, Aggregate):
        advice = "make a changed copy with tl.aggregate_replace"
    elif is_single_pointer(owner):
        advice = "write to memory with tl.store(pointer + offsets, value)"
    return CompilationError(f"cannot assign to a part of {describe(owner)}; {advice}")


def index_past_the_end(owner: tuple[Any, ...], index: Any) -> CompilationError:
    advice = "" if owner else f". The shape of a scalar or a pointer is (). {_ONLY_A_POINTER}"
    return CompilationError(f"index {index} is out of range for {describe(owner)}{advice}")


def missing_attribute(owner: Any, name: str) -> CompilationError:
    shown = owner.__name__ if isinstance(owner, ModuleType) else describe(owner)
    if isinstance(owner, tl.tensor) and name in _CONVERSIONS:
        advice = "; convert it with .to(dtype)"
    elif isinstance(owner, tl.tensor) and name in tl.__all__:
        advice = f"; use tl.{name}"
    else:
        advice = suggestion(name, dir(owner))
    if not advice and is_single_pointer(owner):
        advice = f". {_ONLY_A_POINTER}"
    return CompilationError(f"{shown} has no attribute {name}{advice}")
