"""What an autotuner's choices rest on, all of which a program may edit between launches."""

from __future__ import annotations

from tilewright import _runtime
from tilewright.tuning.config import Config
from tilewright.tuning.rules import Heuristics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from tilewright.tuning.tunable import Tunable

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

    def __init__(self, tuner: Tunable) -> None:
        self._configs = {id(config): config for config in tuner.configs}
        self._watch = self._start_watch(tuner, tuner.configs)
        self._values = (
            [(config.all_kwargs(), config.pre_hook) for config in tuner.configs],
            [getattr(tuner, name) for name in _SETTINGS],
            list(tuner.keys),
            [dict(each.values) for each in heuristics_in(tuner.fn)],
        )

    def surely_hold(self, tuner: Tunable) -> bool:
        """Quick, but also false after an edit that changed no value."""
        return _runtime.is_unchanged(self._watch, vars(tuner))

    def differ_from(self, other: Premises) -> bool:
        try:
            return self._values != other._values
        except (RuntimeError, ValueError):  # An array among the values has no truth.
            return True

    def lists(self, config: Config) -> bool:
        return id(config) in self._configs

    def watch_for(self, tuner: Tunable, config: Config) -> object:
        """What the launcher checks before it repeats a launch with `config`."""
        if self.lists(config):
            return self._watch
        return self._start_watch(tuner, [*tuner.configs, config])

    @staticmethod
    def _start_watch(tuner: Tunable, configs: Any) -> object:
        """None if an edit could go unseen."""
        is_plain = all(type(config).all_kwargs is Config.all_kwargs for config in configs)
        if not is_plain or not isinstance(tuner.configs, (list, tuple)):
            return None
        dicts = [each for config in configs for each in (vars(config), config.kwargs)]
        for inner in heuristics_in(tuner.fn):
            dicts += [vars(inner), inner.values]
        return _runtime.watch(vars(tuner), ("configs", *_SETTINGS), tuple(dicts))
