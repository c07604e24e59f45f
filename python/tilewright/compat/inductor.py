"""What has to be settled with TorchInductor before its first kernel is compiled."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any, Callable

from tilewright import language as tl
from tilewright.language.constants import constexpr_function

# Inductor relies on private names of Triton, and on others in each release.
OLDEST_RELEASE, NEWEST_RELEASE = (2, 11), (2, 16)


def release_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


@functools.lru_cache(maxsize=None)
def _check(version: str) -> None:
    tried = "{}.{} to {}.{}".format(*OLDEST_RELEASE, *NEWEST_RELEASE)
    advice = (
        "To leave torch.compile to Triton, name the other packages in "
        "tilewright.compat.install(only=[...])."
    )
    if release_of(version) < OLDEST_RELEASE:
        raise RuntimeError(
            f"tilewright does not support torch.compile in PyTorch {version}, only in {tried}. "
            + advice
        )
    if release_of(version) > NEWEST_RELEASE:
        warnings.warn(
            f"tilewright has been tried with torch.compile in PyTorch {tried}, and this is "
            f"{version}. {advice}",
            stacklevel=1,
        )


def prepare() -> None:
    helpers = sys.modules.get("torch._inductor.runtime.triton_helpers")
    if helpers is None:
        return
    _check(str(sys.modules["torch"].__version__))
    for name, value in list(vars(helpers).items()):
        if getattr(value, "__triton_builtin__", False):
            setattr(helpers, name, _with_boxed_constants(value))


def _with_boxed_constants(builtin: Callable[..., Any]) -> Callable[..., Any]:
    """Triton hands each constant to a builtin as a `constexpr`, where kernels here hold it bare."""

    @functools.wraps(builtin, updated=())
    def call(*args: Any) -> Any:
        return builtin(*(x if isinstance(x, tl.tensor) else tl.constexpr(x) for x in args))

    return constexpr_function(call)
