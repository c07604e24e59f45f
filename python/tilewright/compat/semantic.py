"""The `_semantic` that a `tl.core.builtin` gets, through which it would build Triton's IR."""

from __future__ import annotations

from typing import Any, NoReturn

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.constants import unwrap
from tilewright.language.dtypes import int1
from tilewright.language.values import tensor, to_tensor


class _Partial:
    path: str

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise CompilationError(
            f"tilewright has no {self.path}.{name}, which builds Triton's IR; "
            "write this builtin as a jit function"
        )


class _Builder(_Partial):
    path = "_semantic.builder"

    def create_assert(self, condition: str, message: str) -> None:
        """Unlike `tl.device_assert`, this holds without `debug`. It takes a scalar's `handle`."""
        holds = tensor(condition, int1)
        ir.builder().operation("tile.assert", [holds], (), f"message = {ir.quote(message)}")


class Semantic(_Partial):
    path, builder = "_semantic", _Builder()

    def to_tensor(self, value: Any) -> tensor:
        return to_tensor(unwrap(value))
