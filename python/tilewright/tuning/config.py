"""One candidate of an autotuned kernel."""

from __future__ import annotations

from tilewright.errors import AssemblerError, OutOfResources, StaticAssertionError, TilewrightError
from tilewright.runtime.options import DEFAULT_STAGES, DEFAULT_WARPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# A configuration that raises one of these is passed over.
UNFIT = (OutOfResources, StaticAssertionError, AssemblerError)
# The quantiles that are kept of a configuration's times.
QUANTILES = (0.5, 0.2, 0.8)


class AutotunerError(TilewrightError, ValueError):
    """Pruning left no configuration."""


class Config:
    """Values for some of a kernel's arguments, `kwargs`, and the options to launch it with.

    `pre_hook` is called with a dict of all the arguments before every launch with this config.
    """

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int | None = DEFAULT_WARPS,
        num_stages: int | None = DEFAULT_STAGES,
        num_ctas: int | None = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self.kwargs, self.pre_hook = kwargs, pre_hook
        self.num_warps, self.num_stages = num_warps, num_stages
        self.num_ctas, self.maxnreg = num_ctas, maxnreg

    def all_kwargs(self) -> dict[str, Any]:
        """The arguments and the options, as keywords for a launch."""
        names = ("num_warps", "num_ctas", "num_stages", "maxnreg")
        options = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return {**self.kwargs, **options}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return NotImplemented
        return self.all_kwargs() == other.all_kwargs() and self.pre_hook == other.pre_hook

    def __hash__(self) -> int:
        values = self.all_kwargs().items()
        return hash(frozenset((name, tuple(v) if isinstance(v, list) else v) for name, v in values))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __repr__(self) -> str:
        options = (f"{n}={v!r}" for n, v in self.all_kwargs().items() if n not in self.kwargs)
        return f"Config({', '.join([repr(self.kwargs), *options])})"
