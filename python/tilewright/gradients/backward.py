"""The backward of one launch: the memory that it needs, and how to run it. Knows no framework."""

from __future__ import annotations

import enum
import functools
import json
import math
from typing import Any, Iterator, NamedTuple, Sequence

from tilewright import _compiler
from tilewright.errors import CompilationError
from tilewright.frontend.program import Program
from tilewright.gradients.kernels import FlatKernel
from tilewright.language import dtypes
from tilewright.runtime import cache, devices
from tilewright.runtime.launches import Launch, TensorArgument
from tilewright.runtime.options import LaunchOptions
from tilewright.runtime.specialization import Specialization

MOST_TAPE_BYTES = 2**29
# The tape gives up slots before it gives up these, which are about one for each multiprocessor.
_PROGRAMS_AT_ONCE = 128
# Where a loop's length is known only on the device, it gets this many slots.
_MOST_SLOTS_UNLESS_KNOWN, _LONGEST_KNOWN_LOOP = 256, 2**24
_HUGE_ELEMENTS = 2**31
# The others are about the forward kernel's needs, or its place in its stream.
_INHERITED_OPTIONS = (
    "target", "arch", "num_warps", "num_stages", "enable_fp_fusion", "enable_reflect_ftz",
    "extern_libs",
)  # fmt: skip
_BYTES = dtypes.pointer_type(dtypes.int8)
_TAPE_ARGUMENTS = [
    ("tape", _BYTES),
    ("scratch", _BYTES),
    *((name, dtypes.int32) for name in ("slots", "grid[0]", "grid[1]", "grid[2]")),
    ("first_program", dtypes.int64),
]


class Kind(enum.IntEnum):
    """`Shadow` in Gradient.h."""

    NONE, STORED, SUMMED, LOADED, CONSUMED = range(5)


_DESCRIPTIONS = {
    Kind.STORED: "is stored directly",
    Kind.SUMMED: "is summed atomically, as its addresses may repeat",
    Kind.LOADED: "is read directly",
    Kind.CONSUMED: "is copied, and taken atomically, as its stores may overwrite others",
}


class Footprint(NamedTuple):
    """As in Gradient.h."""

    elements: tuple[int, int] | None = None
    is_distinct: bool = False
    is_dense: bool = False
    is_only_added_to: bool = False


class Array(NamedTuple):
    """One of the framework's arrays, with the arguments that point into it."""

    arguments: list[TensorArgument]
    # Whether the gradient of what it held before the launch is wanted.
    is_varied: bool
    # Whether what it holds afterwards has a gradient.
    has_seed: bool


class Shadow(NamedTuple):
    """Memory for an array's gradient, which the framework provides."""

    kind: Kind
    element: dtypes.dtype
    arguments: list[TensorArgument]
    footprints: list[Footprint]

    @property
    def is_seed(self) -> bool:
        return self.kind in (Kind.LOADED, Kind.CONSUMED)

    @property
    def addresses(self) -> range | None:
        """In the array's memory, all that the kernel may touch."""
        ends = []
        for argument, footprint in zip(self.arguments, self.footprints):
            if footprint.elements is None:
                return None
            size = argument.type.element_ty.itemsize
            ends += [argument.address + size * offset for offset in footprint.elements]
        return range(min(ends), max(ends))

    def fills(self, addresses: range) -> bool:
        """Whether each element there gets written, so that none has to start as zero."""
        is_dense = self.kind == Kind.STORED and self.footprints[0].is_dense
        return is_dense and self.addresses == addresses


class _Derived:
    """A backward kernel, for any place and settings."""

    def __init__(
        self, forward: Specialization, kinds: tuple[Kind, ...], stale: tuple[bool, ...]
    ) -> None:
        def derive() -> bytes:
            return json.dumps(_compiler.differentiate(forward.ir, kinds, stale)).encode()

        key = cache.digest(forward.ir, bytes(kinds), bytes(stale))
        ir, self.slot_bytes, self.scratch_bytes = json.loads(cache.cached("backward", key, derive))
        arguments = list(forward.arguments)
        for (name, pointer), kind in zip(forward.arguments, kinds):
            if kind:
                arguments.append((f"{name}.grad", dtypes.pointer_type(_element_of(pointer, kind))))
        arguments += _TAPE_ARGUMENTS if self.slot_bytes or self.scratch_bytes else []
        program = Program(f"{forward.function.__name__}_backward", ir, arguments, ())

        def specialize(given: dict[str, Any], place: int) -> Specialization:
            chosen = LaunchOptions(given, place, debug=False)
            return Specialization(forward.function, program, forward.constants, chosen)

        self.kernel = FlatKernel(program.name, arguments, specialize)
        uses = iter(specialize({}, devices.HOST).uses[len(kinds) :])
        self.uses_shadow = [bool(kind) and any(next(uses)) for kind in kinds]


def _element_of(pointer: Any, kind: Kind) -> dtypes.dtype:
    is_widened = kind in (Kind.SUMMED, Kind.CONSUMED) and not pointer.element_ty.is_fp64()
    return dtypes.float32 if is_widened else pointer.element_ty


@functools.lru_cache(maxsize=4096)
def _survey(
    forward: Specialization, integers: tuple[int, ...], grid: tuple[int, ...]
) -> tuple[list[Footprint], int]:
    footprints, iterations = _compiler.survey(forward.ir, integers, grid)
    return [Footprint(*each) for each in footprints], iterations


def _shadow_of(array: Array, footprints: list[Footprint]) -> Shadow | None:
    written = [each for each in array.arguments if each.is_written]
    used = written or [each for each in array.arguments if each.is_read]
    if not (used and (array.has_seed if written else array.is_varied)):
        return None
    own = [footprints[each.position] for each in used]
    is_distinct = len(own) == 1 and own[0].is_distinct
    if not written:
        kind = Kind.STORED if is_distinct else Kind.SUMMED
    elif all(each.is_only_added_to for each in own) or (is_distinct and not array.is_varied):
        kind = Kind.LOADED
    else:
        kind = Kind.CONSUMED
    return Shadow(kind, _element_of(used[0].type, kind), used, own)


def refusal(launch: Launch | None, reason: str) -> CompilationError:
    """For what stands in the way outside any kernel's lines."""
    subject = f"the gradient of {launch.specialization.function.__name__}" if launch else ""
    return CompilationError(
        f"{subject or 'the gradient'} cannot be derived: {reason}. You can also write the backward "
        "yourself, and register it."
    )


class Backward:
    """`shadows` has an entry for each array, which is None if it needs no memory.

    An input's shadow starts as zeros and ends as its gradient. An output's starts as its gradient,
    and, if the array `is_varied`, ends as that of what it held before. The `stale` arguments no
    longer hold what the launch found there. `most_elements` is the size of its largest storage.
    """

    def __init__(
        self,
        launch: Launch,
        arrays: Sequence[Array],
        stale: Sequence[TensorArgument],
        most_elements: int,
    ) -> None:
        self._launch, forward = launch, launch.specialization
        self._programs = math.prod(launch.grid)
        footprints, iterations = [Footprint()] * len(launch.values), _LONGEST_KNOWN_LOOP + 1
        if self._programs and most_elements < _HUGE_ELEMENTS:
            kinds = (kind for _, kind in forward.arguments)
            integers = tuple(v if kind.is_int() else 0 for v, kind in zip(launch.values, kinds))
            footprints, iterations = _survey(forward, integers, launch.grid)
        self.shadows = [_shadow_of(array, footprints) for array in arrays]
        self._derived = self._derive({each.position for each in stale})
        self._plan_tape(iterations)

    def _derive(self, stale: set[int]) -> _Derived:
        forward, positions = self._launch.specialization, range(len(self._launch.values))
        kinds = {a.position: s.kind for s in filter(None, self.shadows) for a in s.arguments}
        key = (
            tuple(kinds.get(at, Kind.NONE) for at in positions),
            tuple(at in stale for at in positions),
        )
        if key not in forward.derived:
            forward.derived[key] = _Derived(forward, *key)
        return forward.derived[key]

    def _plan_tape(self, iterations: int) -> None:
        slot, scratch = self._derived.slot_bytes, self._derived.scratch_bytes
        wanted = iterations if iterations <= _LONGEST_KNOWN_LOOP else _MOST_SLOTS_UNLESS_KNOWN
        share = MOST_TAPE_BYTES // max(min(self._programs, _PROGRAMS_AT_ONCE), 1)
        self._slots = max(min(wanted, share // max(slot, 1)), 1)
        fitting = MOST_TAPE_BYTES // max(self._slots * slot + scratch, 1)
        self._programs_at_once = max(min(self._programs, fitting), 1)
        self.tape_bytes = self._programs_at_once * self._slots * slot
        self.scratch_bytes = self._programs_at_once * scratch

    def is_used(self, shadow: Shadow) -> bool:
        """If not, the gradient is zero."""
        return any(self._derived.uses_shadow[each.position] for each in shadow.arguments)

    @property
    def is_deterministic(self) -> bool:
        def is_in_order(shadow: Shadow) -> bool:
            is_distinct = len(shadow.footprints) == 1 and shadow.footprints[0].is_distinct
            return is_distinct or shadow.kind == Kind.LOADED or not self.is_used(shadow)

        return not self.scratch_bytes and all(map(is_in_order, filter(None, self.shadows)))

    def run(self, arguments: Sequence[Any], shadows: dict[int, Any], own: Sequence[Any]) -> None:
        """`arguments` are the forward launch's, and `shadows` has pointers by their positions.

        `own` has arrays of `tape_bytes` and `scratch_bytes`, unless both are zero.
        """
        given = self._launch.specialization.options.given
        chosen = {name: given[name] for name in _INHERITED_OPTIONS if name in given}
        kernel, grid = self._derived.kernel, self._launch.grid
        arguments = [*arguments, *(shadows[position] for position in sorted(shadows))]
        if not own:
            kernel[grid](*arguments, **chosen)
            return
        for first in range(0, self._programs, self._programs_at_once):
            part = (min(self._programs_at_once, self._programs - first),)
            kernel[part](*arguments, *own, self._slots, *grid, first, **chosen)

    def describe(self) -> Iterator[str]:
        for shadow in filter(None, self.shadows):
            names = " and ".join(each.name for each in shadow.arguments)
            how = _DESCRIPTIONS[shadow.kind] if self.is_used(shadow) else "is not needed"
            yield f"the gradient of {names} {how}"
        if not self.tape_bytes:
            yield "tape: none"
        else:
            yield (
                f"tape: {self.tape_bytes:,} bytes, for {self._slots} iterations of "
                f"{self._programs_at_once} programs at a time"
            )
        if self.scratch_bytes:
            yield f"scratch space for the gradients of gathers: {self.scratch_bytes:,} bytes"
