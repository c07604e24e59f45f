"""The backward of one launch: the memory that it needs, and how to run it. Knows no framework."""

from __future__ import annotations

import math
from typing import Any, Iterator, Mapping, Sequence

from tilewright.errors import CompilationError
from tilewright.gradients import picks
from tilewright.gradients.derived import Derived, Request
from tilewright.gradients.products import ProductBackward
from tilewright.gradients.saving import Saving
from tilewright.gradients.shadows import DESCRIPTIONS, Array, Kind, Shadow, shadows_of
from tilewright.gradients.survey import Survey, survey_of
from tilewright.language import dtypes
from tilewright.runtime import devices
from tilewright.runtime.launches import Launch, TensorArgument

MOST_TAPE_BYTES = 2**29
# The tape gives up slots before it gives up these, which are about one for each multiprocessor.
_PROGRAMS_AT_ONCE = 128
# Where a loop's length is known only on the device, it gets this many slots.
_MOST_SLOTS_UNLESS_KNOWN, _LONGEST_KNOWN_LOOP = 256, 2**24
# A loop of no more may be unrolled, so a backward kernel is derived for each such number.
_MOST_FIXED_ITERATIONS = 8
# The same for a pass over so long a row, whose length decides how it stays in shared memory.
_MOST_ITERATIONS_OF_PASS, _LONG_ROW = 64, 2**15
# A multiprocessor has 32 times these, and a thread at most the second.
_REGISTERS_PER_LANE, _MOST_REGISTERS = 2048, 255
# With fewer, a kernel that only streams has too few loads under way.
_LEAST_WARPS = 4
# The others are about the forward kernel's needs, or its place in its stream.
_INHERITED_OPTIONS = (
    "target", "arch", "num_stages", "enable_fp_fusion", "enable_reflect_ftz", "extern_libs",
)  # fmt: skip


def refusal(launch: Launch | None, reason: str) -> CompilationError:
    """For what stands in the way outside any kernel's lines."""
    subject = f"the gradient of {launch.specialization.function.__name__}" if launch else ""
    return CompilationError(
        f"{subject or 'the gradient'} cannot be derived: {reason}. You can also write the backward "
        "yourself, and register it."
    )


def multiprocessors_for(launch: Launch) -> int:
    """A launch that was traced with no arrays counts on the device that it would get."""
    place = launch.specialization.options.place
    place = devices.default_place()[0] if place == devices.NOWHERE else place
    return devices.device_at(place).multiprocessors


def folded_grid(grid: tuple[int, ...], axis: int, programs: int) -> tuple[int, ...]:
    """With at most so many programs, if that can be had by shortening one axis."""
    along = min(max(programs * grid[axis] // math.prod(grid), 1), grid[axis])
    return (*grid[:axis], along, *grid[axis + 1 :])


class Backward:
    """`shadows` has an entry for each array, which is None if it needs no memory.

    An input's shadow starts as zeros and ends as its gradient. An output's starts as its gradient,
    and, if the array `is_varied`, ends as that of what it held before. The `stale` arguments no
    longer hold what the launch found there. `most_elements` is the size of its largest storage.
    If it `has_saved`, the launch was made by its `Saving`, and what that saved is a last argument.

    `buffers` has the length and the type of each further array that it needs while it runs.
    """

    def __init__(
        self,
        launch: Launch,
        arrays: Sequence[Array],
        stale: Sequence[TensorArgument],
        most_elements: int,
        has_saved: bool = False,
    ) -> None:
        saving = Saving.of(launch.specialization) if has_saved else None
        launch = saving.as_made(launch) if saving else launch
        self.has_saved = has_saved
        self._launch, self._programs = launch, math.prod(launch.grid)
        self._multiprocessors = multiprocessors_for(launch)
        survey, gone = survey_of(launch, most_elements), {each.position for each in stale}
        self.shadows = shadows_of(arrays, survey, gone, self._programs)
        self._kinds = {a.position: s.kind for s in filter(None, self.shadows) for a in s.arguments}
        self._product = None
        if survey.product and (factors := self._positions_of(Kind.MULTIPLIED)):
            self._product = ProductBackward(launch, survey.product, factors, self._multiprocessors)
        request = self._request(survey, gone)
        self._derive(request, survey.most_iterations)
        if request.tape_holds_all and self._slots < survey.most_iterations:
            self._derive(request._replace(tape_holds_all=False), survey.most_iterations)

        # The output may have no slope by the product, as when it is rounded to an integer.
        if request.product is not None and not self._derived.stores_product:
            self._product = None

        given = launch.specialization.options.given
        self._options = {name: given[name] for name in _INHERITED_OPTIONS if name in given}
        self._targets: dict[str, Any] = {
            name: given[name] for name in ("target", "arch") if name in given
        }
        self._shadowed = sorted(at for at, kind in self._kinds.items() if kind != Kind.MULTIPLIED)
        self._patched = self._positions_of(Kind.PATCHED)
        self.buffers = dict(self._product.buffers if self._product else {})
        for position in self._patched:
            self.buffers[f"picks of {position}"] = 2 * self._programs, dtypes.int64
        if self.tape_bytes or self.scratch_bytes:
            self.buffers["tape"] = self.tape_bytes, dtypes.int8
            self.buffers["scratch"] = self.scratch_bytes, dtypes.int8

    def _positions_of(self, kind: Kind) -> list[int]:
        return sorted(position for position, own in self._kinds.items() if own == kind)

    def _request(self, survey: Survey, stale: set[int]) -> Request:
        positions, grid = range(len(self._launch.values)), self._launch.grid
        kinds = (self._kinds.get(at, Kind.NONE) for at in positions)
        most_fixed, axes = 1, []
        if self._positions_of(Kind.SUMMED) and self._programs > self._multiprocessors:
            most_fixed = _MOST_FIXED_ITERATIONS
            axes = sorted((a for a in range(3) if grid[a] > 1), key=grid.__getitem__, reverse=True)
        longest = max((len(range(*x.elements)) for x in survey.footprints if x.elements), default=0)
        if longest >= _LONG_ROW * self._programs and not self._launch.has_operation("tile.dot"):
            most_fixed = _MOST_ITERATIONS_OF_PASS
        iterations = tuple(n if n <= most_fixed else 0 for n in survey.iterations)
        # Such loops are unrolled, and their row is reduced sooner than a load would arrive.
        is_short = bool(axes) and 0 < max(iterations, default=0) <= _MOST_FIXED_ITERATIONS
        return Request(
            tuple(Kind.NONE if kind == Kind.MULTIPLIED else kind for kind in kinds),
            tuple(at in stale for at in positions),
            iterations,
            tuple(survey.always_holds),
            tuple(axes),
            self._product.stored_type if self._product else None,
            survey.most_iterations <= _LONGEST_KNOWN_LOOP,
            self.has_saved and not is_short,
        )

    def _derive(self, request: Request, iterations: float) -> None:
        """Also sizes the tape."""
        self._derived = Derived.of(self._launch.specialization, request)
        slot, scratch = self._derived.slot_bytes, self._derived.scratch_bytes
        wanted = int(iterations) if iterations <= _LONGEST_KNOWN_LOOP else _MOST_SLOTS_UNLESS_KNOWN
        share = MOST_TAPE_BYTES // max(min(self._programs, _PROGRAMS_AT_ONCE), 1)
        self._slots = max(min(wanted, share // slot if slot else wanted), 1)
        fitting = MOST_TAPE_BYTES // max(self._slots * slot + scratch, 1)
        self._programs_at_once = max(min(self._programs, fitting), 1)
        self.tape_bytes = self._programs_at_once * self._slots * slot
        self.scratch_bytes = self._programs_at_once * scratch

    def is_used(self, shadow: Shadow) -> bool:
        """If not, the gradient is zero."""
        return shadow.kind == Kind.PATCHED or self._reaches(shadow)

    def fills(self, shadow: Shadow, addresses: range) -> bool:
        """Whether each element there gets written, so that none has to start as zero."""
        return self._reaches(shadow) and shadow.fills(addresses)

    def _reaches(self, shadow: Shadow) -> bool:
        if shadow.kind == Kind.MULTIPLIED:
            return self._product is not None
        return any(self._derived.uses_shadow[each.position] for each in shadow.arguments)

    @property
    def is_deterministic(self) -> bool:
        def is_in_order(shadow: Shadow) -> bool:
            is_atomic = shadow.kind in (Kind.SUMMED, Kind.CONSUMED) and self.is_used(shadow)
            return not is_atomic or (shadow.is_seed and shadow.is_distinct)

        return not self.scratch_bytes and all(map(is_in_order, filter(None, self.shadows)))

    def run(
        self, arguments: Sequence[Any], shadows: Mapping[int, Any], own: Mapping[str, Any]
    ) -> None:
        """`arguments` are the forward launch's, and `shadows` has pointers by their positions.

        `own` has an array for each of `buffers`.
        """
        lists = [own[f"picks of {at}"] for at in self._patched]
        added = [*map(shadows.__getitem__, self._shadowed), *lists]
        if self._derived.takes_product:
            # Any pointer will do for one that is never used.
            added.append(own.get("product", added[0]))
        if self._derived.does_anything:
            self._run_derived([*arguments, *added], own, self._options)
        for position, entries in zip(self._patched, lists):
            picks.add_remaining(shadows[position], entries, self._programs, self._targets)
        if self._product:
            self._product.run(arguments, shadows, own, self._targets)

    def _run_derived(self, arguments: list[Any], own: Mapping[str, Any], chosen: Any) -> None:
        if "tape" not in own:
            self._launch_derived(self._launch.grid, arguments, chosen)
            return
        taped = *arguments, own["tape"], own["scratch"], self._slots, *self._launch.grid
        for first in range(0, self._programs, self._programs_at_once):
            part = (min(self._programs_at_once, self._programs - first),)
            self._launch_derived(part, [*taped, first], chosen)

    def _launch_derived(self, grid: tuple[int, ...], arguments: list[Any], chosen: Any) -> None:
        derived, warps = self._derived, self._launch.specialization.options.num_warps
        if derived.warps:
            least = 1 if self.is_folded else min(warps, _LEAST_WARPS)
            warps = max(derived.warps, least)
        registers = derived.registers or None
        if (axis := derived.folded_axis) is None:
            derived.kernel[grid](*arguments, num_warps=warps, maxnreg=registers, **chosen)
            return
        # All the programs must run at once.
        each = max(_REGISTERS_PER_LANE // (registers or _MOST_REGISTERS) // warps, 1)
        folded = folded_grid(grid, axis, each * self._multiprocessors)
        derived.kernel[folded](*arguments, grid[axis], num_warps=warps, maxnreg=registers, **chosen)

    @property
    def is_folded(self) -> bool:
        return self._derived.folded_axis is not None

    def describe(self) -> Iterator[str]:
        for shadow in filter(None, self.shadows):
            names = " and ".join(each.name for each in shadow.arguments)
            how = DESCRIPTIONS[shadow.kind] if self.is_used(shadow) else "is not needed"
            yield f"the gradient of {names} {how}"
        if self.is_folded:
            yield "each program does the work of several, and sums what they share in registers"
        if not self.tape_bytes:
            yield "tape: none"
        else:
            yield (
                f"tape: {self.tape_bytes:,} bytes, for {self._slots} iterations of "
                f"{self._programs_at_once} programs at a time"
            )
        if self.scratch_bytes:
            yield f"scratch space for the gradients of gathers: {self.scratch_bytes:,} bytes"
