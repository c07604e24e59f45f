"""Proton, Triton's profiler. A program that uses it runs, and is told that nothing is recorded."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any, Callable, NoReturn

DEFAULT_PROFILE_NAME = "proton"
_ADVICE = (
    "Proton does not work with tilewright, and records nothing. Use torch.profiler or Nsight "
    "Systems, which show each kernel by name, or triton.testing.do_bench."
)


def start(*args: Any, **kwargs: Any) -> int:
    """Gives the number of a session."""
    warnings.warn(_ADVICE, stacklevel=2)
    return 0


def profile(func: Callable[..., Any] | None = None, **settings: Any) -> Any:
    if func is None:
        return profile

    @functools.wraps(func)
    def profiled(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(_ADVICE, stacklevel=2)
        return func(*args, **kwargs)

    return profiled


def ignore(*args: Any, **kwargs: Any) -> None:
    """Stands for what marks or steers a session, and does nothing in Triton without one."""


class scope(contextlib.nullcontext, contextlib.ContextDecorator):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)


def parse(*args: Any, **kwargs: Any) -> tuple[None, list[str]]:
    """An empty tree, with no metrics."""
    return None, []


def print_tree(*args: Any, **kwargs: Any) -> None:
    print(_ADVICE)


def read(*args: Any, **kwargs: Any) -> NoReturn:
    """Stands for what would give measurements."""
    raise NotImplementedError(_ADVICE)
