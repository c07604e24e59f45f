"""Holds a kernel's derived gradient against the twin's finite differences.

Each output gets a random gradient. For each input, one random direction then gives a number in two
ways: from the derived gradient, and from the slopes of the outputs. Rounding errors of random signs
add up as a norm does, so one wrong element among many thousands still shows.
"""

from __future__ import annotations

import contextlib
import zlib
from typing import Any, Callable, Mapping, Sequence
from unittest import mock

import numpy as np
import torch

from fuzz import twin
from fuzz.case import Case
from fuzz.dtypes import BF16, F16, F32
from fuzz.launching import Launcher, launcher_of, to_tensor
from fuzz.twin.rounding import finite_part, require
from fuzz.twin.slopes import Slopes
from tilewright.gradients import backward, saving
from tilewright.gradients.shadows import Kind
from tilewright.gradients.torch_replay import gradients_of
from tilewright.gradients.torch_saved import Saved
from tilewright.runtime import launches

STEP = 2.0**-17
# What the differences themselves are good for.
FINEST = 2.0**-22
# The errors that a kernel's roundings may add up to, in units of one.
ROUNDINGS = {F32: 256, F16: 16, BF16: 8}


def random_signs(name: str, memory: twin.Memory, sizes: tuple[float, ...]) -> np.ndarray:
    """Zero where the kernel has no business."""
    draw = np.random.default_rng(zlib.crc32(name.encode()))
    return draw.choice([*sizes, *(-size for size in sizes)], len(memory.uses)) * (memory.uses > 0)


def tolerance_of(case: Case) -> float:
    """By the fewest bits in which the kernel, and so its backward, may hold a float."""
    text = f"{case.source} {case.buffers}"
    is_cut = " @ " in text or text.count("tl.dot(") > text.count("'ieee'")
    if "bfloat16" in text or (is_cut and "float8" in text):
        dtype = BF16
    elif is_cut or "float16" in text:
        dtype = F16
    elif "float32" in text:
        dtype = F32
    else:
        return FINEST
    return ROUNDINGS[dtype] * 2.0**-dtype.precision


def poisoning(allocate: Callable[..., Any]) -> Callable[..., Any]:
    def allocate_nans(*sizes: Any, **keywords: Any) -> Any:
        tensor = allocate(*sizes, **keywords)
        return tensor.fill_(np.nan if tensor.is_floating_point() else 0)

    return allocate_nans


def written_by(body: Callable[[], Any], tensors: Mapping[str, Any]) -> list[str]:
    """As the compiler sees it, which counts a store that never runs."""
    arguments = (each for made in launches.record(body, compiles=False) for each in made.tensors)
    starts = {each.storage.start for each in arguments if each.is_written and each.storage}
    return [name for name, x in tensors.items() if x.untyped_storage().data_ptr() in starts]


def _two_programs(grid: Any, axis: int, _programs: int, fold: Any = backward.folded_grid) -> Any:
    return fold(grid, axis, 2)


class Gradients:
    """A case's gradients, both ways. `guard` elements lie on each side of a buffer."""

    def __init__(self, case: Case, memories: Mapping[str, twin.Memory]) -> None:
        assert case.gradient
        self.case, self.memories, self.slopes = case, memories, Slopes(case, memories)
        self.inputs = [name for name in case.gradient.inputs if name in memories]
        self.seeds = {
            name: random_signs(f"seed of {name}", memories[name], (0.5, 1, 1.5, 2))
            for name in case.gradient.outputs
            if name in memories and memories[name].is_written
        }
        require(bool(self.inputs and self.seeds), "no gradient is asked for")
        self.reached: set[str] = set()

    def derive(self, tensors: Mapping[str, Any], guard: int) -> dict[str, np.ndarray]:
        """The gradient of each input's whole allocation."""
        with launcher_of(self.case) as launch, mock.patch.object(saving, "LEAST_RATIO", 1):
            return self._derive(launch, tensors, guard)

    def _derive(self, launch: Launcher, tensors: Mapping[str, Any], guard: int) -> dict[str, Any]:
        case, plans = self.case, []
        assert case.gradient
        starts = {name: guard + buffer.skip for name, buffer in case.buffers.items()}

        def views_of(wholes: Mapping[str, Any]) -> dict[str, Any]:
            return {name: x[starts[name] : len(x) - guard] for name, x in wholes.items()}

        written = written_by(lambda: launch(views_of(tensors)), tensors)
        saved = Saved([x for name, x in tensors.items() if name not in written])

        def call(leaves: Sequence[Any]) -> list[Any]:
            varied = {**tensors, **dict(zip(self.inputs, leaves))}
            varied.update({name: varied[name].clone() for name in written})
            launch(views_of(varied))
            return [varied[name] for name in self.seeds]

        def run(plan: backward.Backward, *arguments: Any, run: Any = backward.Backward.run) -> None:
            plans.append(plan)
            run(plan, *arguments)

        seeds = []
        for name, seed in self.seeds.items():
            whole = np.zeros(len(tensors[name]))
            touched = np.flatnonzero(seed)
            whole[starts[name] + touched] = seed[touched]
            seeds.append(to_tensor(whole, self.memories[name].dtype, tensors[name].device))
        leaves = [tensors[name] for name in self.inputs]
        poisoned = mock.patch.multiple(
            torch, empty=poisoning(torch.empty), empty_strided=poisoning(torch.empty_strided)
        )
        tape = mock.patch.object(backward, "MOST_TAPE_BYTES", case.gradient.tape_bytes)
        crowded = mock.patch.multiple(
            backward, multiprocessors_for=lambda _: 1, folded_grid=_two_programs
        )
        gpu = crowded if case.gradient.is_crowded else contextlib.nullcontext()
        noted = mock.patch.object(backward.Backward, "run", run)
        with poisoned, tape, gpu, noted:
            if case.gradient.saves:
                saved.during(lambda: call(leaves))
            found = gradients_of(call, leaves, seeds, saved)
        for plan in plans:
            self._note(plan)
        return {
            name: np.zeros(len(leaf)) if each is None else each.cpu().double().numpy()
            for name, leaf, each in zip(self.inputs, leaves, found)
        }

    def _note(self, plan: backward.Backward) -> None:
        assert self.case.gradient
        used = [shadow for shadow in plan.shadows if shadow and plan.is_used(shadow)]
        self.reached |= {f"{shadow.kind.name.lower()}-shadow" for shadow in used}
        if any(x.footprints[0].is_reread and x.kind != Kind.SUMMED for x in used):
            self.reached.add("reread")
        if plan.has_saved:
            self.reached.add("saved")
        if plan.is_folded:
            self.reached.add("folded")
        if plan.tape_bytes:
            is_short = 2 * plan.tape_bytes > self.case.gradient.tape_bytes
            self.reached.add("short-tape" if is_short else "tape")
        if plan.scratch_bytes:
            self.reached.add("scratch")

    def difference(self, name: str, whole: np.ndarray, guard: int) -> str:
        """What is wrong with an input's gradient, or nothing."""
        memory = self.memories[name]
        touched = np.flatnonzero(memory.uses)
        places = guard + memory.buffer.skip + touched
        found = whole[places]
        if np.delete(whole, places).any():
            return f"{name}: an element that the kernel never touches has a gradient"
        direction = random_signs(f"direction of {name}", memory, (0.5, 0.75, 1))
        expected, size, noise = self._slope(name, direction, STEP)
        if size:
            self.reached.add("gradient")
        ours = float(found @ direction[touched])
        tolerance = tolerance_of(self.case) * (size + np.linalg.norm(finite_part(found))) + noise
        if abs(ours - expected) <= tolerance:
            return ""
        again = self._slope(name, direction, 4 * STEP)[0]
        require(abs(again - expected) <= tolerance / 4, "the differences do not converge")
        is_overflow = np.isinf(found).any() and size > memory.dtype.largest / 4
        require(not is_overflow, "a gradient overflows")
        # An output that is large enough absorbs the step, and then seems not to depend on it.
        largest = max(np.abs(finite_part(self.memories[x].values)).max() for x in self.seeds)
        require(abs(ours - expected) > 2.0**-52 * largest / STEP, "an output absorbs the step")
        return (
            f"{name}: along a direction, expected {expected} within {tolerance:.3g}, found {ours}"
        )

    def _slope(self, name: str, direction: np.ndarray, step: float) -> tuple[float, float, float]:
        """Of the seeds' product with the outputs. Also the norm of its terms, and its own error."""
        slopes = self.slopes.along(name, direction, step)
        terms = np.concatenate([seed * slopes[output] for output, seed in self.seeds.items()])
        sizes = np.concatenate([seed * self.memories[x].values for x, seed in self.seeds.items()])
        require(np.isfinite(terms), "an output is not finite")
        noise = 2.0**-48 / step * (1 + np.linalg.norm(sizes[terms != 0]))
        return float(terms.sum()), float(np.linalg.norm(terms)), float(noise)
