"""The autotuner's search for one key: on disk, then by trials, or else across real launches."""

from __future__ import annotations

import json
import math
import os
import time
from typing import TYPE_CHECKING, Any, Callable

from tilewright.language.dtypes import dtype
from tilewright.runtime import cache, settings
from tilewright.runtime.interface import innermost
from tilewright.runtime.timing import Stopwatch
from tilewright.tuning.config import QUANTILES, UNFIT
from tilewright.tuning.premises import heuristics_in
from tilewright.tuning.progress import Progress
from tilewright.tuning.race import LiveRace, Race
from tilewright.tuning.trials import Trials
from tilewright.tuning.tunable import Tunable

if TYPE_CHECKING:
    from tilewright.runtime.timing import Place
    from tilewright.tuning.config import Config

    Timings = dict[Config, list[float]]
    Measure = Callable[[Trials, Config], list[float]]

# An idle GPU runs at a low clock.
_WAKING_FLUSHES = 30

_FORMAT_VERSION = "2"
_UNTIMED = [math.inf] * len(QUANTILES)


def _is_plain(value: Any) -> bool:
    """Whether the value's `repr` means the same in another process."""
    if isinstance(value, (tuple, list)):
        return all(map(_is_plain, value))
    is_number = hasattr(value, "__index__") and not hasattr(value, "shape")
    return is_number or isinstance(value, (float, str, dtype, type(None)))


def _outline(value: Any, seen: set[int]) -> Any:
    """A heuristic's code and the plain values and functions that it names, for a hash."""
    if _is_plain(value):
        return value
    if id(value) in seen:
        return None
    seen.add(id(value))
    if hasattr(value, "co_code"):
        return value.co_code, value.co_names, [_outline(each, seen) for each in value.co_consts]
    if not hasattr(value, "__code__") or not hasattr(value, "__globals__"):
        return None
    named = [value.__globals__.get(name) for name in value.__code__.co_names]
    try:
        named += [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:  # A variable that is not yet assigned.
        named.append(None)
    # What another module's functions name, such as their caches, differs from run to run.
    own = [each for each in named if getattr(each, "__globals__", None) is value.__globals__]
    plain = [each for each in (*named, value.__defaults__) if _is_plain(each)]
    return plain, [_outline(each, seen) for each in (value.__code__, *own)]


def best_of(timings: Timings) -> Config:
    return min(timings, key=lambda config: timings[config][0])


class Search:
    """The tuning of one key.

    After `start`, either `timings` has the quantiles of each config's time in ms, or `live` is the
    race that the program's launches must run before `finish`.
    """

    def __init__(
        self, tuner: Tunable, key: tuple[Any, ...], kwargs: dict[str, Any], place: Place
    ) -> None:
        self._key, self._name = key, tuner._kernel_name
        self._configs = list(dict.fromkeys(tuner.prune_configs(kwargs)))
        self._name_on_disk = self._find_name_on_disk(
            tuner, {**tuner.nargs, **kwargs}, place[0].name
        )
        self._start = time.monotonic()
        self.timings: Timings = {}
        # How long the search took, or None if it timed nothing.
        self.seconds: float | None = None
        self.live: LiveRace | None = None

    def start(
        self,
        tuner: Tunable,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        place: Place,
        unfit: list[Config],
        measure: Measure | None,
    ) -> None:
        """`unfit` has configs that this launch has tried in vain. `measure` is the user's own."""
        stored = self._stored()
        candidates = [config for config in self._configs if config not in unfit]
        if stored and best_of(stored) not in unfit:
            self.timings = stored
        elif len(candidates) <= 1:
            self.timings = {(candidates or self._configs)[0]: _UNTIMED}
        else:
            with Progress(self._name) as progress, Trials(tuner, args, kwargs, place) as trials:
                trials.prepare(candidates, progress)
                if not trials.are_possible:
                    self.live = LiveRace(trials.fit)
                elif measure:
                    self.finish(self._measure_each(measure, trials, progress), trials.fit)
                else:
                    self.finish(self._race(trials, place, progress), trials.fit)

    def finish(self, measured: Timings, fit: list[Config]) -> None:
        self.live = None
        if not any(math.isfinite(times[0]) for times in measured.values()):
            self.timings = dict.fromkeys(fit or self._configs, _UNTIMED)
            return
        self.timings = {config: measured.get(config, _UNTIMED) for config in self._configs}
        self.seconds = time.monotonic() - self._start
        if self._name_on_disk:
            rows = [list(map(float, times)) for times in self.timings.values()]
            cache.disk_cache().put(self._name_on_disk, json.dumps(rows).encode())
        if settings.flag("PRINT_AUTOTUNING", os.environ.get("TRITON_PRINT_AUTOTUNING") == "1"):
            best = best_of(self.timings)
            print(f"tuned {self._name} for {self._key} in {self.seconds:.2f} s: {best}")

    def _find_name_on_disk(self, tuner: Tunable, named: dict[str, Any], gpu: str) -> str | None:
        kernel = innermost(tuner)
        if len(self._configs) == 1 or not tuner.cache_results or not _is_plain(self._key):
            return None
        source = getattr(kernel, "cache_key", None)
        if source is None:
            return None
        overrides = [settings.text(name) for name in ("TARGET", "CHECKED", "DEBUG", "F32_DEFAULT")]
        # Other constants, options and heuristics choose other code.
        run_time = {p.name for p in kernel.params if not p.is_constexpr} | {"grid", "stream"}
        fixed = sorted((n, v) for n, v in named.items() if n not in run_time and _is_plain(v))
        rules = [
            (name, _outline(rule, set()))
            for each in heuristics_in(tuner.fn)
            for name, rule in each.values.items()
        ]
        inputs = repr((self._key, fixed, rules, self._configs, overrides))
        return "tuning-" + cache.digest(_FORMAT_VERSION, source, gpu, inputs)

    def _stored(self) -> Timings:
        """Empty unless the disk has a time for each config."""
        entry = cache.disk_cache().get(self._name_on_disk) if self._name_on_disk else None
        try:
            rows = [[float(each) for each in row] for row in json.loads(entry or b"[]")]
        except (TypeError, ValueError):
            return {}
        is_whole = len(rows) == len(self._configs) and all(rows)
        return dict(zip(self._configs, rows)) if is_whole else {}

    @staticmethod
    def _measure_each(measure: Measure, trials: Trials, progress: Progress) -> Timings:
        timings = {}
        for count, config in enumerate(trials.fit):
            progress.show(f"timed {count} of {len(trials.fit)} configurations")
            timings[config] = measure(trials, config)
        return timings

    @staticmethod
    def _race(trials: Trials, place: Place, progress: Progress) -> Timings:
        race = Race(trials.fit)
        with Stopwatch(*place) as watch:
            for _ in range(_WAKING_FLUSHES):
                watch.flush()
            while turns := race.next_round():
                progress.show(f"timing {len(race.contenders)} of {len(trials.fit)} configurations")
                timed = []
                for config in turns:
                    try:
                        trials.run(config, around=watch.time)
                        timed.append(config)
                    except UNFIT:
                        race.withdraw(config)
                for config, milliseconds in zip(timed, watch.read()):
                    race.add(config, milliseconds)
        return race.timings()
