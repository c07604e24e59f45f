"""Gluon, Triton's lower-level language, as far as a module that has kernels in it needs to import.

Libraries keep such kernels beside their others, so all that they do while they are imported must
work. A kernel says what is wrong only when it is launched or called.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, NoReturn

from tilewright import language
from tilewright.compat import functions

_AMD = "cdna3 cdna4 cdna5 gfx1250 rdna3 rdna4 cdna4.async_copy cdna5.async_copy cdna5.cluster"
_NVIDIA = "ampere ampere.async_copy ampere.mbarrier hopper hopper.cluster hopper.mbarrier"
_NVIDIA += " hopper.tma blackwell blackwell.clc blackwell.tma rubin rubin.mbarrier"
SUBMODULES = (
    *("amd", "amd.cdna5", "amd.gfx1250", "nvidia", "nvidia.blackwell", "nvidia.hopper", "_runtime"),
    *("language", "language._core", "language._layouts", "language._semantic", "language.extra"),
    *("language.amd", *(f"language.amd.{name}" for name in _AMD.split())),
    *("language.nvidia", *(f"language.nvidia.{name}" for name in _NVIDIA.split())),
)


class GluonJITFunction(functions.JITFunction):
    def is_gluon(self) -> bool:
        return True

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self.__name__} is written in Gluon, which tilewright does not compile. Have the "
            "library choose its kernel in Triton's language, or leave the library to Triton by "
            "naming only the others in tilewright.compat.install(only=[...])."
        )

    __call__ = specialize = _refuse


def jit(fn: Callable[..., Any] | None = None, **settings: Any) -> Any:
    return functools.partial(jit, **settings) if fn is None else GluonJITFunction(fn, **settings)


class _InertType(type):
    def __getattr__(cls, name: str) -> Any:
        return inert(name)


class _Inert(metaclass=_InertType):
    """A layout, an instruction or a descriptor, which can be made and named but does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> _Inert:
        return self

    def __getattr__(self, name: str) -> Any:
        return inert(name)


@functools.lru_cache(maxsize=None)
def inert(name: str) -> Any:
    """What any module of Gluon gives for a name."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(language, name) if name in language.__all__ else type(name, (_Inert,), {})
