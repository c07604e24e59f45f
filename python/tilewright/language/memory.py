"""Loads and stores through pointers."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.conversion import cast, coerce, common_shape, expand
from tilewright.language.dtypes import int1
from tilewright.language.operators import expect_bools, is_pointer
from tilewright.language.values import (
    Composite,
    constant,
    describe,
    effect_builder,
    emit,
    expect_choice,
    tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from tilewright.language.values import Shape

_LOAD_CACHES = {None: "default", ".ca": "ca", ".cg": "cg", ".cs": "cs", ".cv": "cv"}
_STORE_CACHES = {None: "default", ".wb": "wb", ".cg": "cg", ".cs": "cs", ".wt": "wt"}
_EVICTIONS = {
    None: "normal",
    "evict_normal": "normal",
    "evict_first": "first",
    "evict_last": "last",
}
PADDINGS = {None: 0.0, "zero": 0.0, "nan": float("nan")}


class Window(Composite):
    """What `load` and `store` need of a block pointer."""

    def elements(self, boundary_check: Any) -> tuple[tensor, tensor]:
        """The pointers, and the mask for the axes in `boundary_check`."""
        raise NotImplementedError

    def store(self, value: Any, *args: Any, **kwargs: Any) -> None:
        """The same as `tl.store(self, value, ...)`."""
        store(self, value, *args, **kwargs)


def _hints(cache_modifier: str, caches: dict[str | None, str], eviction_policy: str) -> list[str]:
    if isinstance(cache_modifier, str) and f".{cache_modifier}" in (*caches, ".none"):
        cache_modifier = "" if cache_modifier == "none" else f".{cache_modifier}"
    cache = expect_choice(cache_modifier, caches, "cache_modifier")
    eviction = expect_choice(eviction_policy, _EVICTIONS, "eviction_policy")
    hints = [] if cache == "default" else [f"cache = #tile.cache<{cache}>"]
    return hints if eviction == "normal" else [*hints, f"eviction = #tile.eviction<{eviction}>"]


def expect_pointers(value: Any, writing: bool) -> tensor:
    if not is_pointer(value):
        raise CompilationError(
            f"expected a pointer or a block of pointers, found {describe(value)}"
        )
    if writing and value.dtype.const:
        raise CompilationError("cannot write through a pointer that is annotated tl.const")
    return value


def mask_of(mask: Any, shape: Shape) -> tensor:
    """The user's mask, or true without one, broadcast to `shape`."""
    if mask is None:
        return constant(True, int1, shape)
    return expand(expect_bools(mask, "a mask"), shape, "a mask")


def padding_value(option: Any, pointer: tensor) -> float:
    value = expect_choice(option, PADDINGS, "padding_option")
    if value != 0 and not pointer.dtype.element_ty.is_floating():
        raise CompilationError(f'"nan" padding needs floats, found {pointer.dtype.element_ty}')
    return value


def as_stored(value: Any, pointer: tensor, what: str) -> tensor:
    """`value` as memory holds it. A number becomes a bool before that becomes a byte."""
    if pointer.dtype.element_ty is int1:
        value = coerce(value, int1, getattr(value, "shape", ()))
    return coerce(value, pointer.dtype.stored_ty, pointer.shape, what)


def _refuse(what: str, kind: str) -> CompilationError:
    return CompilationError(f"{what} cannot be used with {kind}")


def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Sequence[int] = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    """Reads memory at a pointer, a block of pointers or a block pointer.

    Where `mask` is false, nothing is read and the result is `other`, or zero. A block pointer has
    `boundary_check` instead, the axes to keep within its shape, and `padding_option`, "zero" or
    "nan". `cache_modifier` (".ca", ".cg", ".cs", ".cv") and `eviction_policy` ("evict_first",
    "evict_last", "evict_normal") are hints. A `volatile` load is never cached, merged or moved.
    """
    if isinstance(pointer, Window):
        if mask is not None or other is not None:
            raise _refuse("mask and other", "a block pointer; use boundary_check")
        pointer, mask = pointer.elements(boundary_check)
        other = padding_value(padding_option, pointer)
    elif boundary_check or padding_option:
        raise _refuse("boundary_check and padding_option", "plain pointers; use mask and other")
    elif mask is None and other is not None:
        raise _refuse("other", "a load that has no mask")
    pointer = expect_pointers(pointer, writing=False)
    pointer = expand(pointer, common_shape(pointer, mask))
    stored, shape = pointer.dtype.stored_ty, pointer.shape
    mask = mask_of(mask, shape)
    other = as_stored(0 if other is None else other, pointer, "`other`")
    properties = _hints(cache_modifier, _LOAD_CACHES, eviction_policy)
    properties += ["isVolatile"] if volatile else []
    result = emit("tile.load", (pointer, mask, other), stored, shape, ", ".join(properties))
    return cast(result, pointer.dtype.element_ty)


def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Sequence[int] = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Writes `value` to memory at a pointer, a block of pointers or a block pointer.

    The value is converted to the pointer's element type. It and `mask` broadcast to the pointer's
    shape, and nothing is written where the mask is false. `boundary_check` is as for `load`.
    `cache_modifier` (".wb", ".cg", ".cs", ".wt") and `eviction_policy` are hints.
    """
    if isinstance(pointer, Window):
        if mask is not None:
            raise _refuse("a mask", "a block pointer; use boundary_check")
        pointer, mask = pointer.elements(boundary_check)
    elif boundary_check:
        raise _refuse("boundary_check", "plain pointers; use a mask")
    pointer = expect_pointers(pointer, writing=True)
    value = as_stored(value, pointer, "the stored value")
    operands = (pointer, mask_of(mask, pointer.shape), value)
    properties = ", ".join(_hints(cache_modifier, _STORE_CACHES, eviction_policy))
    effect_builder("tl.store").operation("tile.store", operands, (), properties)


def debug_barrier() -> None:
    """Waits for all the threads that run this program, and orders their memory accesses."""
    effect_builder("tl.debug_barrier").operation("tile.barrier")
