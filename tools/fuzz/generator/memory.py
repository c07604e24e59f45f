"""Statements that read and write memory."""

from __future__ import annotations

from dataclasses import replace

from fuzz.dtypes import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U32, U64, DType
from fuzz.generator import addresses, gathers, integers, operands
from fuzz.generator.builder import Axis, Builder, Shape, Value, View
from fuzz.generator.operands import operand, some_dtype, some_value, whole_operand

# Room before a tensor that is read at negative offsets.
HEADROOM = 2**16
# What each program has of such a tensor that it writes.
OWN_ROOM = 2**13


def shape_of(view: View) -> tuple[int, ...]:
    return tuple(axis.size for axis in view.axes)


def load(k: Builder) -> None:
    operands.load_new(k, operands.stored_as(k, some_dtype(k)), k.shape())


def load_again(k: Builder) -> None:
    """Reads what this program has read or written before."""
    views = [view for view in k.views if not (k.has_gradient and view.is_output)]
    if views:
        operands.load(k, addresses.disguised(k, k.one_of(*views)))


def odd_places(k: Builder, dtype: DType, shape: Shape, *, is_private: bool) -> addresses.Access:
    """Offsets that may be negative, repeat, and come in any order."""
    offsets = k.let("i", integers.index(k, shape, k.random.randint(1, 3)))
    limit = k.number(k.one_of(0, 8, 13, 64, 200))
    mask = k.one_of("", f"{offsets} < {limit}", f"{offsets} >= 0", integers.mask(k, shape))
    terms = [k.pointer(dtype, "quarters", k.one_of(0, 0, 1, 4), HEADROOM)]
    pitch = OWN_ROOM
    for program in k.programs if is_private else []:
        terms.append(program.times(pitch))
        pitch *= program.count
    if k.extreme_integers and k.chance(0.3):
        offsets = f"{offsets}.to({k.one_of(I8, I16, I64, U8)})"
    return addresses.Access(" + ".join([*terms, offsets]), mask)


def load_at_odd_places(k: Builder) -> None:
    dtype, shape = some_dtype(k), k.shape(1)
    place = odd_places(k, dtype, shape, is_private=False)
    k.define(addresses.load_text(k, place, operands.literal(k, dtype)), dtype, shape)


def load_rows_by_number(k: Builder) -> None:
    """One axis of the access comes from memory, as in an embedding."""
    dtype, shape = some_dtype(k), k.shape(1)
    axes, dim = addresses.choose_axes(k, shape), k.random.randrange(len(shape))
    rows = k.let("i", f"{whole_operand(k, k.one_of(I32, I64), (shape[dim],))} & 15")
    axes[dim] = Axis(rows, "", shape[dim], 16, "16", axes[dim].is_ragged, None)
    view = addresses.new_view(k, dtype, axes, is_private=False, data="quarters", tidy=0.6)
    k.scope.views.remove(view)
    operands.load(k, view)


def write(k: Builder, view: View, value: str) -> None:
    place = addresses.access(k, view)
    if not place.is_window and k.chance(0.1):
        place.mask = " & ".join(filter(None, [place.mask, operand(k, BOOL, shape_of(view))]))
    k.emit(addresses.store_text(place, value))


def store(k: Builder, value: Value | None = None) -> None:
    value = value or some_value(k)
    dtype = operands.stored_as(k, value.dtype)
    if value.dtype is F32 and k.chance(0.3):
        dtype = some_dtype(k, lambda other: other.is_float)
    axes = addresses.choose_axes(k, value.shape)
    view = addresses.new_view(k, dtype, axes, is_private=True, data="small", tidy=0.55)
    view.is_output = True
    write(k, view, operands.convert(k, value.name, value.dtype, dtype))


def store_again(k: Builder) -> None:
    """Writes in place, or over an earlier store."""
    views = [view for view in k.views if view.is_private and not view.dtype.is_fp8]
    views = [view for view in views if view.is_output or not k.has_gradient]
    if views:
        view = addresses.disguised(k, k.one_of(*views))
        write(k, view, whole_operand(k, view.dtype, shape_of(view), exact=True))


def store_ahead(k: Builder, view: View | None = None) -> None:
    """Writes, through another argument, what the loop's next iteration will read."""
    views = [view] if view else [view for view in k.views if view.ahead and not view.dtype.is_fp8]
    if views and not k.has_gradient:
        view = k.one_of(*views)
        value = whole_operand(k, view.dtype, shape_of(view), exact=True)
        pointer = k.alias(view.pointer, view.ahead)
        write(k, replace(view, pointer=pointer), value)


def update_repeated_places(k: Builder) -> None:
    """Lanes that share an address all load before any stores, and they store equal values."""
    dtype, shape = some_dtype(k, lambda dtype: dtype is not BOOL), k.shape(1)
    if k.chance(0.3):
        place = odd_places(k, dtype, shape, is_private=True)
    else:
        axes, dim = addresses.choose_axes(k, shape), k.random.randrange(len(shape))
        has_stride = k.chance(0.8)
        if has_stride:
            axes[dim] = gathers.repeated(k, axes[dim])
        view = addresses.new_view(k, dtype, axes, is_private=True, data="small", tidy=0.7)
        # No later store may put different values there.
        view.is_private, view.ahead = False, 0
        if not has_stride and axes[dim].moves_with not in k.programs:
            view.strides[dim], view.suits_descriptor = k.number(0), False
        place = addresses.pointers(k, view)
    if k.chance(0.5):
        place.pointer = k.let("x", place.pointer)
    for _ in range(k.one_of(1, 1, 2)):
        old = k.define(addresses.load_text(k, place), dtype, shape).name
        change = k.one_of("1", operand(k, dtype, (), exact=True))
        k.emit(addresses.store_text(place, f"{old} {k.one_of('+', '* 2 +', '-')} {change}"))


def ordering(k: Builder) -> str:
    return k.one_of("", "", ", sem='relaxed'", ", sem='release'", ", sem='acquire', scope='sys'")


def update_shared_cells(k: Builder) -> None:
    """Lanes and programs collide, so the old values are left unused."""
    dtype, shape = k.one_of(I32, I32, U32, I64, U64, F32, F32, F16, F64), k.shape()
    kinds = ["add"] if dtype.is_float else ["add", "and", "or", "xor", "max", "min"]
    value = operands.convert(k, operand(k, I32, shape), I32, dtype)
    cells = f"({whole_operand(k, I32, shape)} & {k.one_of(0, 3, 63)})"
    if shape and k.chance(0.5):
        cells = integers.index(k, shape, 0)
    mask = f", mask={operand(k, BOOL, shape)}" if k.chance(0.5) else ""
    pointer = k.pointer(dtype, "small", k.one_of(0, 0, 1))
    k.emit(f"tl.atomic_{k.one_of(*kinds)}({pointer} + {cells}, {value}{mask}{ordering(k)})")


def update_own_cells(k: Builder) -> None:
    views = [v for v in k.views if v.is_private and v.dtype in (I32, U32, I64, U64)]
    if views and k.chance(0.6):
        view = addresses.disguised(k, k.one_of(*views))
    else:
        dtype, axes = k.one_of(I32, U32, I64), addresses.choose_axes(k, k.shape())
        view = addresses.new_view(k, dtype, axes, is_private=True, data="small", tidy=0.5)
    place, shape = addresses.pointers(k, view), shape_of(view)
    kind = k.one_of("add", "add", "and", "or", "xor", "max", "min", "xchg", "cas")
    value = whole_operand(k, view.dtype, shape)
    if kind == "cas" and not place.mask:
        text = f"tl.atomic_cas({place.pointer}, {whole_operand(k, view.dtype, shape)}, {value})"
    else:
        rest = addresses.keywords(place) + ordering(k)
        text = f"tl.atomic_{kind.replace('cas', 'xchg')}({place.pointer}, {value}{rest})"
    k.define(f"tl.where({place.mask}, {text}, 0)" if place.mask else text, view.dtype, shape)


def barrier(k: Builder) -> None:
    k.emit("tl.debug_barrier()")


STATEMENTS = {
    load: 3,
    load_again: 4,
    load_at_odd_places: 4,
    load_rows_by_number: 1,
    store: 3,
    store_again: 3,
    store_ahead: 1,
    update_repeated_places: 1.5,
    update_shared_cells: 1,
    update_own_cells: 1,
    barrier: 0.3,
}
