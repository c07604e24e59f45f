"""Makes a kernel smooth near its inputs, so that finite differences give its gradient.

One run notes what each rounding took away and what each comparison of floats decided. Runs on
slightly different inputs repeat those, in the same order. So a rounding has a slope of one, and a
step has none.
"""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Callable, Iterator, TypeVar

T = TypeVar("T")
_hold: ContextVar[Callable[[Any], Any] | None] = ContextVar("hold", default=None)
_is_repeating = ContextVar("is_repeating", default=False)


def is_holding() -> bool:
    return _hold.get() is not None


def is_repeating() -> bool:
    """Such a run keeps no error bounds."""
    return _is_repeating.get()


def held(value: T) -> T:
    """What the run that took the notes had here."""
    hold = _hold.get()
    return hold(value) if hold else value


@contextmanager
def _holding(hold: Callable[[Any], Any], repeats: bool) -> Iterator[None]:
    tokens = _hold.set(hold), _is_repeating.set(repeats)
    try:
        yield
    finally:
        _hold.reset(tokens[0])
        _is_repeating.reset(tokens[1])


@contextmanager
def noting(notes: list[Any]) -> Iterator[None]:
    def note(value: T) -> T:
        notes.append(value)
        return value

    with _holding(note, False):
        yield


@contextmanager
def repeating(notes: list[Any]) -> Iterator[None]:
    remaining = iter(notes)
    with _holding(lambda _: next(remaining), True):
        yield
    assert not list(remaining), "the run took another path"
