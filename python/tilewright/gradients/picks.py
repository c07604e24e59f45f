"""Adds the gradients of picked elements that their own programs did not store."""

# A constexpr stands for its value here.
# mypy: disable-error-code="arg-type"

from __future__ import annotations

from typing import Any, Mapping

import tilewright.language as tl
from tilewright.language.constants import cdiv
from tilewright.runtime import jit

_BLOCK = 64


@jit
def _entries_at(entries: Any, at: Any, count: Any) -> Any:
    values = tl.load(entries + 2 * at + 1, mask=at < count, other=0).to(tl.float64, bitcast=True)
    return tl.load(entries + 2 * at, mask=values != 0, other=0), values


@jit(do_not_specialize=["count"])
def add_remaining_picks(gradient: Any, entries: Any, count: Any, BLOCK: tl.constexpr) -> None:
    """Of the entries for one element, the first adds their sum, which is then rounded only once."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    offsets, values = _entries_at(entries, at, count)
    if tl.max(tl.where(values != 0, 1, 0)) > 0:
        total, first = tl.zeros_like(values), at
        for start in range(0, count, BLOCK):
            others = start + tl.arange(0, BLOCK)
            their_offsets, theirs = _entries_at(entries, others, count)
            is_same = (offsets[:, None] == their_offsets[None, :]) & (theirs != 0)[None, :]
            total += tl.sum(tl.where(is_same, theirs[None, :], 0.0), 1)
            first = tl.minimum(first, tl.min(tl.where(is_same, others[None, :], count), 1))
        adds = (values != 0) & (first == at)
        stored = tl.load(gradient + offsets, mask=adds).to(tl.float64)
        tl.store(gradient + offsets, stored + total, mask=adds)


def add_remaining(gradient: Any, entries: Any, count: int, options: Mapping[str, Any]) -> None:
    """`entries` is the list of a shadow that is `Patched`, as Gradient.h has it."""
    add_remaining_picks[(cdiv(count, _BLOCK),)](gradient, entries, count, _BLOCK, **options)
