"""What an autotuner's choices rest on, all of which a program may edit between launches."""

from __future__ import annotations

from tilewright import _runtime
from tilewright.runtime.config import Config
from tilewright.runtime.decorators import Heuristics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from tilewright.runtime.autotuner import Autotuner

_SETTINGS = ("fn", "keys", "early_config_prune", "perf_model", "configs_top_k", "do_bench")


def layers_of(kernel: Any) -> Iterator[Any]:
    """A kernel's decorators, from the outside in, and then its jit function."""
    while hasattr(kernel, "fn"):
        yield kernel
        kernel = kernel.fn


def heuristics_in(kernel: Any) -> list[Heuristics]:
    return [each for each in layers_of(kernel) if isinstance(each, Heuristics)]


class Premises:
    """A tuner's configs, settings and inner heuristics, as they are now."""

    def __init__(self, tuner: Autotuner) -> None:
        self._configs = {id(config): config for config in tuner.configs}
        self._watch = self._start_watch(tuner, tuner.configs)
        self._values = (
            [(config.all_kwargs(), config.pre_hook) for config in tuner.configs],
            [getattr(tuner, name) for name in _SETTINGS],
            list(tuner.keys),
            [dict(each.values) for each in heuristics_in(tuner.fn)],
        )

    def surely_hold(self, tuner: Autotuner) -> bool:
        """Quick, but also false after an edit that changed no value."""
        return _runtime.is_unchanged(self._watch, vars(tuner))

    def differ_from(self, other: Premises) -> bool:
        try:
            return self._values != other._values
        except (RuntimeError, ValueError):  # An array among the values has no truth.
            return True

    def lists(self, config: Config) -> bool:
        return id(config) in self._configs

    def watch_for(self, tuner: Autotuner, config: Config) -> object:
        """What the launcher checks before it repeats a launch with `config`."""
        if self.lists(config):
            return self._watch
        return self._start_watch(tuner, [*tuner.configs, config])

    @staticmethod
    def _start_watch(tuner: Autotuner, configs: Any) -> object:
        """None if an edit could go unseen."""
        is_plain = all(type(config).all_kwargs is Config.all_kwargs for config in configs)
        if not is_plain or not isinstance(tuner.configs, (list, tuple)):
            return None
        dicts = [each for config in configs for each in (vars(config), config.kwargs)]
        for inner in heuristics_in(tuner.fn):
            dicts += [vars(inner), inner.values]
        return _runtime.watch(vars(tuner), ("configs", *_SETTINGS), tuple(dicts))
