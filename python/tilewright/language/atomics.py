"""Atomic accesses to global memory."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.conversion import bits_of, cast, coerce, common_shape, expand
from tilewright.language.dtypes import int1, pointer_type, uint64
from tilewright.language.memory import as_stored, debug_barrier, expect_pointers, mask_of
from tilewright.language.operators import where
from tilewright.language.values import (
    constant,
    effect_builder,
    emit,
    expect_choice,
    expect_scalar_integer,
    tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ORDERS = {name: name or "acq_rel" for name in (None, "relaxed", "acquire", "release", "acq_rel")}
_LOAD_ORDERS = {name: name or "acquire" for name in (None, "relaxed", "acquire")}
_STORE_ORDERS = {name: name or "release" for name in (None, "relaxed", "release")}
_SCOPES = {name: name or "gpu" for name in (None, "cta", "gpu", "sys")}

# update: (the widths of integers that it takes, the widths of floats)
_WIDTHS = {
    "add": ((32, 64), (16, 32, 64)),
    "max": ((32, 64), (16, 32, 64)),
    "min": ((32, 64), (16, 32, 64)),
    "xchg": ((32, 64), (32, 64)),
    "and": ((32, 64), ()),
    "or": ((32, 64), ()),
    "xor": ((32, 64), ()),
    "cas": ((16, 32, 64), (16, 32, 64)),
    "poll": ((16, 32, 64), ()),
}


def _target(update: str, pointer: Any) -> tensor:
    effect_builder(f"tl.atomic_{update}")
    pointer = expect_pointers(pointer, writing=update != "poll")
    element = pointer.dtype.stored_ty
    integers, floats = _WIDTHS[update]
    if element.primitive_bitwidth not in (floats if element.is_floating() else integers):
        kinds = [f"integers of {' or '.join(map(str, integers))} bits"]
        kinds += [f"floats of {' or '.join(map(str, floats))} bits"] if floats else []
        raise CompilationError(
            f"atomic_{update} supports {' and '.join(kinds)}, found {pointer.dtype.element_ty}"
        )
    return pointer


def _ordering(sem: str | None, scope: str | None, orders: dict[Any, str] = _ORDERS) -> str:
    order, reach = expect_choice(sem, orders, "sem"), expect_choice(scope, _SCOPES, "scope")
    return f"order = #tile.order<{order}>, scope = #tile.scope<{reach}>"


def _update(
    update: str, pointer: Any, val: Any, mask: Any, sem: str | None, scope: str | None
) -> tensor:
    pointer = _target(update, pointer)
    value = coerce(val, pointer.dtype.stored_ty, pointer.shape, "the value")
    mask, ordering = mask_of(mask, pointer.shape), _ordering(sem, scope)

    def write(name: str, pointer: tensor, mask: tensor, value: tensor) -> tensor:
        properties = f"update = #tile.update<{name}>, {ordering}"
        return emit(
            "tile.atomic_update", (pointer, mask, value), value.dtype, mask.shape, properties
        )

    is_narrow = value.dtype.primitive_bitwidth < 32
    if update not in ("max", "min") or value.dtype.is_int_signed() or is_narrow:
        return write("exchange" if update == "xchg" else update, pointer, mask, value)
    if value.dtype.is_int():
        return write(f"u{update}", pointer, mask, value)
    # Positive floats are ordered like signed integers, and negative ones against unsigned ones.
    bits = bits_of(value)
    pointer, is_negative = cast(pointer, pointer_type(bits.dtype)), bits < 0
    positives = write(update, pointer, mask & ~is_negative, bits)
    negatives = write("umin" if update == "max" else "umax", pointer, mask & is_negative, bits)
    return cast(where(is_negative, negatives, positives), value.dtype, bitcast=True)


def atomic_add(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Adds `val` to memory atomically where `mask` is true, and returns the old values.

    Each element is applied once, and so is a scalar. `sem` is "relaxed", "acquire", "release" or
    "acq_rel", the default. `scope` is "cta", "sys" or "gpu", the default. Integers must have 32 or
    64 bits, and floats 16, 32 or 64.
    """
    return _update("add", pointer, val, mask, sem, scope)


def atomic_max(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Like `atomic_add`, but keeps the larger value."""
    return _update("max", pointer, val, mask, sem, scope)


def atomic_min(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Like `atomic_add`, but keeps the smaller value."""
    return _update("min", pointer, val, mask, sem, scope)


def atomic_and(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Like `atomic_add`, with `&` on integers."""
    return _update("and", pointer, val, mask, sem, scope)


def atomic_or(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Like `atomic_add`, with `|` on integers."""
    return _update("or", pointer, val, mask, sem, scope)


def atomic_xor(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Like `atomic_add`, with `^` on integers."""
    return _update("xor", pointer, val, mask, sem, scope)


def atomic_xchg(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Like `atomic_add`, but replaces the old value. Takes types of 32 or 64 bits."""
    return _update("xchg", pointer, val, mask, sem, scope)


def atomic_cas(
    pointer: Any, cmp: Any, val: Any, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Stores `val` where memory has the bits of `cmp`, atomically, and returns the old values.

    Takes types of 16, 32 or 64 bits. `sem` and `scope` are as for `atomic_add`.
    """
    pointer = _target("cas", pointer)
    element, shape = pointer.dtype.stored_ty, pointer.shape
    expected, value = coerce(cmp, element, shape), coerce(val, element, shape)
    return emit(
        "tile.atomic_cas", (pointer, expected, value), element, shape, _ordering(sem, scope)
    )


def atomic_load(
    pointer: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> tensor:
    """Reads elements of any type that other programs may be writing. Masked ones are zero.

    `sem` is "relaxed" or "acquire", the default. `scope` is as for `atomic_add`.
    """
    effect_builder("tl.atomic_load")
    pointer = expect_pointers(pointer, writing=False)
    pointer = expand(pointer, common_shape(pointer, mask))
    operands = (pointer, mask_of(mask, pointer.shape))
    ordering = _ordering(sem, scope, _LOAD_ORDERS)
    loaded = emit("tile.atomic_load", operands, pointer.dtype.stored_ty, pointer.shape, ordering)
    return cast(loaded, pointer.dtype.element_ty)


def atomic_store(
    pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
) -> None:
    """Writes elements of any type that other programs may be reading or writing.

    `sem` is "relaxed" or "release", the default. `scope` is as for `atomic_add`.
    """
    builder = effect_builder("tl.atomic_store")
    pointer = expect_pointers(pointer, writing=True)
    operands = (pointer, mask_of(mask, pointer.shape), as_stored(val, pointer, "the value"))
    builder.operation("tile.atomic_store", operands, (), _ordering(sem, scope, _STORE_ORDERS))


def atomic_poll(
    pointer: Any,
    expected_value: Any,
    sem: str | None = None,
    scope: str | None = None,
    timeout_ns: Any = None,
) -> tensor:
    """Waits until each element has been seen to equal `expected_value`, and says which have.

    All have, unless `timeout_ns` nanoseconds pass first; each is read at least once. Takes integers
    of 16, 32 or 64 bits. `sem` and `scope` are as for `atomic_load`.
    """
    pointer = _target("poll", pointer)
    element, shape = pointer.dtype.stored_ty, pointer.shape
    expected = coerce(expected_value, element, shape, "the expected value")
    operands = [pointer, mask_of(None, shape), expected]
    if timeout_ns is not None:
        timeout = expect_scalar_integer(timeout_ns, "timeout_ns")
        if (timeout.known or 0) < 0:
            raise CompilationError(f"timeout_ns must not be negative, found {timeout.known}")
        operands.append(coerce(timeout, uint64, shape))
    last = emit("tile.atomic_poll", operands, element, shape, _ordering(sem, scope, _LOAD_ORDERS))
    # Each thread waits only for its own elements.
    debug_barrier()
    return constant(True, int1, shape) if timeout_ns is None else last == expected
