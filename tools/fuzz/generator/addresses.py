"""Places in memory, and the many spellings of an access to one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

from fuzz.case import ALIGNED
from fuzz.dtypes import BOOL, DType
from fuzz.generator import integers
from fuzz.generator.builder import Axis, Builder, Counting, Shape, View, along, listed, padded


def shortened(k: Builder, reach: int, size: int) -> int:
    """An extent that blocks of `size` cover exactly, raggedly, or with one to spare."""
    cut = k.random.randrange(k.choose({1: 3, size: 6, 2 * size: 0.5}))
    return max(reach - cut + cut % k.one_of(1, *[16] * 4 if k.suits_hopper else (1, 8, 16)), 1)


def bound_of(k: Builder, extent: int, least: int) -> str:
    """The extent, or in some programs less, as in a batch of sequences."""
    if not k.chance(k.loaded_share):
        return k.number(extent)
    program = k.one_of(*k.programs)
    sizes = [k.one_of(extent, k.random.randint(least, extent)) for _ in range(program.count)]
    # A line within a loop would come too late for the pointers that are made before it.
    return k.varying(program, sizes) if k.iterations else k.let("m", k.varying(program, sizes))


def new_axis(k: Builder, size: int, moves_with: Counting | None) -> Axis:
    start = moves_with.times(size) if moves_with else "0"
    reach = size * (moves_with.count if moves_with else 1)
    lead = 0
    if moves_with and moves_with.step == size:
        extent, bound = moves_with.extent, moves_with.bound
    else:
        extent = shortened(k, reach, size)
        if moves_with not in k.iterations and k.chance(0.1):
            shift = k.one_of(1, 3, 8, 16, 64)
            start, reach, extent = f"{start} + {k.number(shift)}", reach + shift, extent + shift
        elif moves_with not in k.iterations and k.chance(k.negative_share):
            lead = min(k.one_of(1, 3, 16, size // 2, extent * 3 // 4, extent - 1), extent - 1)
            start, reach, extent = f"{start} + {k.number(-lead)}", reach - lead, extent - lead
        bound = bound_of(k, extent, 1)
    if k.suits_hopper and k.chance(0.15 + k.hidden_share):
        # The same in every program, but the launcher cannot tell.
        bound = f"({bound} + tl.program_id(2) // 64)"
    index = f"tl.arange(0, {size})" if start == "0" else f"{start} + tl.arange(0, {size})"
    if k.chance(0.08):
        index = f"({index}).to(tl.int64)"
    axis = Axis(k.let("i", index), start, size, extent, bound, reach > extent, moves_with, lead)
    k.scope.axes.append(axis)
    return axis


def choose_axes(k: Builder, shape: Shape) -> list[Axis]:
    axes: list[Axis] = []
    for size in shape:
        taken = [axis.moves_with for axis in axes if axis.moves_with]
        old = [a for a in k.axes if a.size == size and a not in axes and a.moves_with not in taken]
        free = [c for c in k.programs + 2 * k.iterations if c not in taken]
        if old and k.chance(0.75):
            axes.append(k.one_of(*old))
        else:
            axes.append(new_axis(k, size, k.one_of(*free) if free and k.chance(0.6) else None))
    return axes


def new_view(
    k: Builder, dtype: DType, axes: Sequence[Axis], *, is_private: bool, data: str, tidy: float
) -> View:
    """A block of a new tensor, which is aligned and dense with probability `tidy`."""
    is_tidy = k.has_loose_rows or k.suits_hopper or k.chance(0.9 if k.compares_bits else tidy)
    skip = 0 if is_tidy else k.one_of(0, 0, 1, 1, 2, 3, 4, 5, 8)
    inside_out = list(reversed(range(len(axes))))
    if k.chance(0.3):
        inside_out = k.shuffled(inside_out)
    if any(axis.logical for axis in axes) and k.chance(0.85):
        # What a table picks is mostly whole rows.
        inside_out.sort(key=lambda dim: axes[dim].logical is not None)
    stride = 1 if is_tidy else k.choose({1: 12, 2: 1, 3: 1})
    suits_descriptor = is_tidy and not k.has_loose_rows and inside_out[:1] == [len(axes) - 1]
    # The loop, if any, whose last iteration has a block to spare after it.
    loop, ahead, before = k.scope.iteration if is_private else None, 0, 0

    def step_out(count: int, moves_with: Counting | None, block: int = 1, lead: int = 0) -> str:
        nonlocal stride, ahead, before
        if k.has_loose_rows and stride > 1:
            stride += k.one_of(1, 1, 1, 1, 3)
        text = k.argument(stride) if k.has_loose_rows else k.number(stride)
        if loop and moves_with is loop:
            ahead, count = block * stride, count + block
        if stride % 16 == 0 and k.chance(k.hidden_share):
            text = f"({text} + tl.program_id(2) // 64 * 16)"
        before += lead * stride
        stride *= max(lead + count, 1)
        stride += -stride % (16 // dtype.size) if is_tidy else k.one_of(0, 0, 0, 1, 4, -stride % 16)
        return text

    strides = [""] * len(axes)
    for dim in inside_out:
        axis = axes[dim]
        strides[dim] = step_out(axis.extent, axis.moves_with, axis.size, axis.lead)
    if suits_descriptor and k.chance(0.5):
        strides[-1] = "1"
    others = [c for c in k.iterations + k.programs if all(a.moves_with is not c for a in axes)]
    outer_strides = {
        counting: step_out(counting.count, counting)
        for counting in others
        if (counting in k.programs if k.has_loose_rows else k.chance(0.5))
        or (is_private and counting in k.programs)
    }
    offsets = (loaded_base(k, is_private),) if k.chance(k.loaded_share) else ()
    pointer = k.pointer(dtype, data, skip, before + -before % ALIGNED)
    # A descriptor would need its alignment wherever the tensor is moved.
    suits_descriptor &= not k.compares_bits
    view = View(pointer, dtype, list(axes), strides, outer_strides, is_private, suits_descriptor)
    view.offsets, view.ahead = offsets, ahead
    k.scope.views.append(view)
    return view


def loaded_base(k: Builder, is_private: bool) -> str:
    """Where in its tensor a view starts, as for an expert's weights."""
    program, start = k.one_of(*k.programs), k.random.randrange(4)
    starts = [start if is_private else k.random.randrange(4) for _ in range(program.count)]
    if k.chance(0.5):
        return f"{k.varying(program, starts)} * {ALIGNED}"
    return f"tl.multiple_of({k.varying(program, [ALIGNED * start for start in starts])}, 16)"


def aliased(k: Builder, view: View) -> View:
    """The same elements through another argument, whose own view may lie apart from the first."""
    if k.chance(0.3 if k.has_short_views else 0.8):
        return replace(view, pointer=k.alias(view.pointer, 0))
    offsets = (*view.offsets, k.number(-ALIGNED))
    return replace(view, pointer=k.alias(view.pointer, ALIGNED), offsets=offsets)


def disguised(k: Builder, view: View) -> View:
    """The same elements, met in another order or through another argument."""
    order = list(range(len(view.axes)))
    if k.chance(0.4):
        order = k.shuffled(order)
        view = replace(view, suits_descriptor=False)
    axes = [view.axes[dim] for dim in order]
    axes = [scrambled(k, axis) if axis.start and k.chance(0.3) else axis for axis in axes]
    view = replace(view, axes=axes, strides=[view.strides[dim] for dim in order])
    return aliased(k, view) if k.chance(0.4) else view


def scrambled(k: Builder, axis: Axis) -> Axis:
    size, row = axis.size, f"tl.arange(0, {axis.size})"
    amount = k.number(k.random.randrange(size))
    order = k.one_of(f"{size - 1} - {row}", f"({row} + {amount}) % {size}")
    if size == padded(size) and k.chance(0.3):
        order = f"{row} ^ {amount}"
    return replace(axis, index=k.let("i", f"{axis.start} + ({order})"), start="")


@dataclass
class Access:
    """The text around the value in a load or a store."""

    pointer: str
    mask: str = ""
    # For a block pointer: its `boundary_check`.
    checked_axes: str = ""
    # For a descriptor: the offsets.
    starts: str = ""

    @property
    def is_window(self) -> bool:
        return bool(self.checked_axes or self.starts)


def access(k: Builder, view: View, *, may_wrap: bool = False) -> Access:
    is_plain = view.axes and all(axis.start for axis in view.axes) and view.dtype is not BOOL
    if is_plain and k.chance(0.15):
        return block_pointer(k, view)
    if is_plain and view.suits_descriptor and view.strides[-1] == "1" and k.chance(0.2):
        last = view.axes[-1]
        if last.size * view.dtype.size % 16 == 0 and "+" not in last.start:
            return descriptor(k, view)
    return pointers(k, view, may_wrap=may_wrap)


def base(view: View, without: Counting | None = None) -> str:
    outer = [c.times(stride) for c, stride in view.outer_strides.items() if c is not without]
    return " + ".join([view.pointer, *view.offsets, *outer])


def walker(k: Builder, view: View) -> Counting | None:
    """The loop, if any, before which the view's pointer is to be made, and in which bumped."""
    loop = k.scope.iteration
    movers = [*view.outer_strides, *(axis.moves_with for axis in view.axes)]
    outer_axes = [axis for scope in k.scopes[:-1] for axis in scope.axes]
    is_known = all(
        axis in outer_axes or (axis.moves_with is loop and axis.start and not axis.logical)
        for axis in view.axes
    )
    return loop if k.scope.is_steady and loop in movers and is_known and k.chance(0.5) else None


def pointers(k: Builder, view: View, *, may_wrap: bool = False) -> Access:
    loop, rank = walker(k, view), len(view.axes)
    terms, masks, bump = [], [], view.outer_strides.get(loop) if loop else None
    for dim, (axis, stride) in enumerate(zip(view.axes, view.strides)):
        index, subscript = axis.index, along(dim, rank)
        needs_mask = (axis.logical or axis).is_ragged or k.chance(0.4)
        wraps = may_wrap and axis.extent and axis.moves_with not in k.iterations
        if loop and axis.moves_with is loop:
            index, bump = f"tl.arange(0, {axis.size})", f"{axis.size} * {stride}"
        elif wraps and k.chance(0.7 if axis.lead else 0.15):
            index, needs_mask = wrapped(k, axis), False
        terms.append(index + subscript + ("" if stride == "1" else f" * {stride}"))
        if needs_mask:
            masks.append(inside(k, axis.logical or axis, subscript))
    if rank and k.chance(k.odd_mask_share):
        masks.append(integers.mask(k, tuple(axis.size for axis in view.axes)))
    if len(terms) > 1 and k.chance(0.5):
        terms = [f"({' + '.join(k.shuffled(terms))})"]
    pointer = " + ".join([base(view, loop), *terms])
    if loop:
        name = k.name("at")
        k.scope.prologue.append(f"{name} = {pointer}")
        k.scope.epilogue.append(f"{name} += {bump}")
        pointer = name
    return Access(pointer, " & ".join(f"({mask})" for mask in masks))


def wrapped(k: Builder, axis: Axis) -> str:
    """Keeps the lanes past the end inside, in place of a mask."""
    index, bound = axis.index, axis.bound
    clamps = f"tl.minimum({index}, {bound} - 1)", f"tl.where({index} < {bound}, {index}, 0)"
    return k.one_of(*clamps) if k.chance(0.3) else f"({index} % {bound})"


def inside(k: Builder, axis: Axis, subscript: str) -> str:
    index, bound = axis.index + subscript, axis.bound
    spellings = {
        f"{index} < {bound}": 10,
        f"({axis.index} < {bound}){subscript}": 2,
        f"{bound} > {index}": 1,
        f"{index} <= {bound} - 1": 1,
        f"~({index} >= {bound})": 0.5,
        f"~(({index} < {k.one_of(0, 0, 3)}) | ({bound} <= {index}))": 0.5,
        f"({index} >= {k.one_of(0, 0, 1, 5)}) & ({index} < {bound})": 1,
    }
    if axis.start:
        spellings[f"tl.arange(0, {axis.size}){subscript} < {bound} - ({axis.start})"] = 3
    return k.choose(spellings)


def block_pointer(k: Builder, view: View) -> Access:
    loop = walker(k, view) if k.scope.iteration not in view.outer_strides else None
    steps = [axis.size if loop and axis.moves_with is loop else 0 for axis in view.axes]
    parts: tuple[Sequence[object], ...] = (
        [axis.bound for axis in view.axes],
        view.strides,
        ["0" if step else axis.start for axis, step in zip(view.axes, steps)],
        [axis.size for axis in view.axes],
        list(reversed(range(len(view.axes)))),
    )
    name = k.name("at")
    line = f"{name} = tl.make_block_ptr({base(view)}, {', '.join(map(listed, parts))})"
    if loop:
        k.scope.prologue.append(line)
        k.scope.epilogue.append(f"{name} = tl.advance({name}, {listed(steps)})")
    else:
        k.emit(line)
    checked = [dim for dim, axis in enumerate(view.axes) if axis.is_ragged or k.chance(0.5)]
    return Access(name, checked_axes=str(tuple(checked)))


def descriptor(k: Builder, view: View) -> Access:
    parts = [a.bound for a in view.axes], view.strides, [str(a.size) for a in view.axes]
    name = k.name("at")
    line = f"{name} = tl.make_tensor_descriptor({base(view)}, {', '.join(map(listed, parts))})"
    loop = k.scope.iteration
    (k.scope.prologue if loop and loop not in view.outer_strides else k.scope.body).append(line)
    return Access(name, starts=listed([axis.start for axis in view.axes]))


def load_text(k: Builder, place: Access, other: str = "") -> str:
    if place.starts:
        return f"{place.pointer}.load({place.starts})"
    other = f", other={other}" if other and place.mask else ""
    hints = ("cache_modifier='.cg'", "eviction_policy='evict_last'", "volatile=True")
    hint = f", {k.one_of(*hints)}" if k.chance(0.04) else ""
    return f"tl.load({place.pointer}{keywords(place)}{other}{hint})"


def store_text(place: Access, value: str) -> str:
    if place.starts:
        return f"{place.pointer}.store({place.starts}, {value})"
    return f"tl.store({place.pointer}, {value}{keywords(place)})"


def keywords(place: Access) -> str:
    if place.checked_axes:
        return f", boundary_check={place.checked_axes}"
    return f", mask={place.mask}" if place.mask else ""
