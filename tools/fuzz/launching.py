"""Runs a case with tilewright, on the tensors that it is given."""

from __future__ import annotations

import os
import tempfile
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, Mapping
from unittest import mock

import numpy as np
import torch
from stand_in import standing_in

import tilewright as tw
from fuzz.case import Case
from fuzz.dtypes import DType
from tilewright import _runtime
from tilewright.runtime.specialization import Specialization

Launcher = Callable[[Mapping[str, Any]], Any]

TORCH_NAMES = {"int1": "bool", "float8e4nv": "float8_e4m3fn", "float8e5": "float8_e5m2"}


def to_tensor(values: np.ndarray, dtype: DType, device: str) -> Any:
    element = getattr(torch, TORCH_NAMES.get(dtype.name, dtype.name))
    return torch.from_numpy(values).to(element, copy=True).to(device)


def with_flag(facts: bytes, name: str, value: bool) -> bytes:
    """Finds the flag's byte by trying each, so that the runtime may change how it packs them."""
    known = _runtime.unpack_facts(facts)
    if known[name] == value:
        return facts
    for at in reversed(range(len(facts))):
        changed = facts[:at] + bytes([value]) + facts[at + 1 :]
        with suppress(Exception):
            if _runtime.unpack_facts(changed) == {**known, name: value}:
                return changed
    raise ValueError(f"no byte of the facts holds {name}")


def pretending(case: Case) -> Any:
    """Adds facts that only a launch too large for the twin would have."""
    variant = Specialization.variant

    def with_flags(specialization: Specialization, facts: bytes) -> Any:
        if case.as_many_programs:
            facts = with_flag(with_flag(facts, "has_many_programs", True), "fits_one_wave", False)
            facts = with_flag(facts, "is_crowded", True)
        if case.as_huge_tensor:
            facts = with_flag(facts, "has_huge_tensor", True)
        return variant(specialization, facts)

    return mock.patch.object(Specialization, "variant", with_flags)


@contextmanager
def settings_of(case: Case) -> Iterator[None]:
    settings = {"TILEWRIGHT_TARGET": case.target, "TILEWRIGHT_CHECKED": str(int(case.checked))}
    with mock.patch.dict(os.environ, settings), pretending(case), standing_in():
        yield


@contextmanager
def launcher_of(case: Case, as_odd_numbers: bool = False) -> Iterator[Launcher]:
    """Gives a function like `launch`, all of whose calls share one kernel."""
    with settings_of(case), tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        text = case.to_text()
        file.write(text)
        file.flush()
        names: dict[str, Any] = {"__name__": "fuzzed"}
        exec(compile(text, file.name, "exec"), names)
        kernel = names["kernel"]
        if as_odd_numbers:
            numbers = [name for name, value in case.arguments.items() if isinstance(value, int)]
            kernel = tw.jit(kernel.fn, do_not_specialize_on_alignment=numbers)
        yield lambda tensors: kernel[case.grid](**_arguments_of(case, tensors), **case.options)


def _arguments_of(case: Case, tensors: Mapping[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = dict(case.arguments)
    for name, value in case.arguments.items():
        if isinstance(value, tuple):
            view = tensors[value[0]][value[1] :]
            arguments[name] = view[: value[2]] if len(value) == 3 else view
    return arguments


def launch(case: Case, tensors: Mapping[str, Any], as_odd_numbers: bool = False) -> Any:
    """Each tensor starts where the offsets into its buffer do. Returns the compiled kernel."""
    with launcher_of(case, as_odd_numbers) as launcher:
        return launcher(tensors)
