"""What has to be settled with TorchInductor before its first kernel is compiled."""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable

from tilewright import language as tl
from tilewright.language.constants import constexpr_function

# Inductor relies on private names of Triton, and on others in each release.
SUPPORTED_RELEASES = ("2.11", "2.12", "2.13", "2.14")


def prepare() -> None:
    helpers = sys.modules.get("torch._inductor.runtime.triton_helpers")
    if helpers is None:
        return
    version = sys.modules["torch"].__version__
    if ".".join(version.split(".")[:2]) not in SUPPORTED_RELEASES:
        raise RuntimeError(
            f"tilewright does not support torch.compile in PyTorch {version}, only in "
            f"{', '.join(SUPPORTED_RELEASES)}. To leave torch.compile to Triton, name the other "
            "packages in tilewright.compat.install(only=[...])."
        )
    for name, value in list(vars(helpers).items()):
        if getattr(value, "__triton_builtin__", False):
            setattr(helpers, name, _with_boxed_constants(value))


def _with_boxed_constants(builtin: Callable[..., Any]) -> Callable[..., Any]:
    """Triton hands each constant to a builtin as a `constexpr`, where kernels here hold it bare."""

    @functools.wraps(builtin, updated=())
    def call(*args: Any) -> Any:
        return builtin(*(x if isinstance(x, tl.tensor) else tl.constexpr(x) for x in args))

    return constexpr_function(call)
