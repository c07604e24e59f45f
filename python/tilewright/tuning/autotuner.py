"""`@autotune`: keeps the fastest of several configurations for each kind of input."""

from __future__ import annotations

import functools
import os
import sys
import threading

from tilewright import _runtime
from tilewright.runtime import arrays, devices, settings
from tilewright.runtime.interface import KernelInterface
from tilewright.tuning.config import QUANTILES, UNFIT, Config
from tilewright.tuning.premises import Premises
from tilewright.tuning.rules import arg_names_of
from tilewright.tuning.tunable import Tunable, leaves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Sequence

    from tilewright.runtime.timing import Place
    from tilewright.tuning.search import Search
    from tilewright.tuning.trials import Trials


# Each is called once a key has its config: with the tuner, the key and `Search.seconds`.
listeners: list[Callable[[Autotuner, Any, float | None], None]] = []

# Two searches at once would spoil each other's timings.
_searching = threading.RLock()


def _renew_lock() -> None:
    global _searching
    _searching = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Autotuner(Tunable):
    """The kernel `fn`, launched with the best of `configs`. `autotune` explains the arguments.

    `cache` maps each key that was tuned to its config. `best_config` is that of the last launch,
    and `configs_timings` has the median, 20th and 80th percentile in ms from the last search.
    """

    best_config: Config
    configs_timings: dict[Config, list[float]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cache: dict[tuple[Any, ...], Config] = {}
        self._premises: Premises | None = None
        # The entries of `cache` that a search made, and the searches that launches carry on.
        self._found: dict[tuple[Any, ...], Config] = {}
        self._searches: dict[tuple[Any, ...], Search] = {}
        _runtime.attach_tuner(self)

    def __copy__(self) -> KernelInterface:
        twin = super().__copy__()
        vars(twin).update(cache=dict(self.cache), _found=dict(self._found), _searches={})
        return twin

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self.nargs = dict(zip(self.arg_names, args))
        try:
            return self._run(args, {"warmup": False, **kwargs})
        finally:
            self.nargs = None

    _plain_run = run

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> list[Any]:
        """Compiles every configuration that pruning leaves, and runs none."""
        self.nargs = dict(zip(self.arg_names, args))
        try:
            configs = self.prune_configs(kwargs)
        finally:
            self.nargs = None
        return [self.fn.warmup(*args, grid=grid, **self.keywords(kwargs, c)) for c in configs]

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._premises is None or not self._premises.surely_hold(self):
            self._review()
        if len(self.configs) == 1:
            return self._launch_and_remember(None, self.configs[0], args, kwargs)
        if _runtime.is_inspecting() and not kwargs["warmup"]:
            return self._launch_each(args, kwargs)

        # In the parameters' order, as in the launcher's key, whatever the order of the keywords.
        given = {**self.nargs, **kwargs}
        named = {name: given[name] for name in self.arg_names if name in given}
        dtypes = [str(value.dtype) for value in leaves(named.values()) if hasattr(value, "dtype")]
        key = (*(named[name] for name in self.keys if name in named), *dtypes)
        # What was chosen for other constants, or before an edit, may not fit this launch.
        unfit: list[Config] = []
        config, timer = self._choose(key, named, args, kwargs, unfit)
        while True:
            try:
                if self.cache.get(key) is config:
                    return self._launch_and_remember(key, config, args, kwargs)
                launch = functools.partial(self._launch, config, args, kwargs)
                return timer(launch) if timer else launch()
            except UNFIT as error:
                refusal = error
            unfit.append(config)
            self.cache.pop(key, None)
            config, timer = self._choose(key, named, args, kwargs, unfit)
            if config in unfit:
                self.cache.pop(key, None)
                raise refusal

    def _launch(self, config: Config, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        keywords = self.keywords(kwargs, config)
        self.best_config = config
        if config.pre_hook:
            config.pre_hook({**self.nargs, **keywords})
        return self.fn.run(*args, **keywords)

    def _launch_and_remember(
        self, key: Any, config: Config, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Lets the launcher make the next such launch without Python."""
        if type(self).run is Autotuner._plain_run and self._premises:
            given = {name: v for name, v in kwargs.items() if name not in ("grid", "warmup")}
            watch = self._premises.watch_for(self, config)
            _runtime.remember_config(self, args, given, key, config, watch)
        return self._launch(config, args, kwargs)

    def _launch_each(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Whoever asks what a launch would write must hear of every config that may win."""
        configs, errors = self.prune_configs(kwargs), []
        for config in configs:
            try:
                self._launch(config, args, kwargs)
            except UNFIT as error:
                errors.append(error)
        if len(errors) == len(configs):
            raise errors[0]

    def _review(self) -> None:
        """Forgets the choices that were made before the configs or the settings changed."""
        old, new = self._premises, Premises(self)
        self._premises = new
        if old is None:
            self._warn_of_unknown_names()
        elif new.differ_from(old):
            # What the program itself put into `cache` stays, unless it took that config away.
            for key, config in list(self.cache.items()):
                if self._found.get(key) is config or old.lists(config) > new.lists(config):
                    self.cache.pop(key, None)
            self._found, self._searches = {}, {}

    def _timing_place(self, named: dict[str, Any], kwargs: dict[str, Any]) -> Place | None:
        """Where the launch would go, unless nothing can be timed there now."""
        if kwargs.get("warmup") or _runtime.is_intercepting() or settings.interprets():
            return None
        memories = filter(None, map(arrays.describe, leaves(named.values())))
        places = [(memory[2], memory[6]) for memory in memories if memory[2] != devices.NOWHERE]
        place, stream = max(places, key=lambda each: each[0]) if places else devices.default_place()
        if place < 0:
            return None
        if "stream" not in self.arg_names and kwargs.get("stream") is not None:
            stream = _runtime.stream_handle(kwargs["stream"])
        device = _runtime.CudaDevice.get(place)
        return None if device.is_capturing(stream) else (device, stream)

    def _choose(
        self,
        key: Any,
        named: dict[str, Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        unfit: list[Config],
    ) -> tuple[Config, Callable[[Callable[[], Any]], Any] | None]:
        """The config for this launch and, if the launch is a run of a race, what times it."""
        if (config := self.cache.get(key)) is not None:
            return config, None
        place = self._timing_place(named, kwargs)
        if place is None:
            configs = self.prune_configs(kwargs)
            return next((each for each in configs if each not in unfit), configs[-1]), None

        from tilewright.tuning.search import Search, best_of

        with _searching:
            if (config := self.cache.get(key)) is not None:
                return config, None
            search = self._searches.pop(key, None)
            if search is None:
                self._check_names()
                search = Search(self, key, kwargs, place)
                measure = self._measure if self._has_own_measure else None
                search.start(self, args, kwargs, place, unfit, measure)
                first = search.live.race.contenders[0] if search.live else best_of(search.timings)
                self.pre_hook({**self.nargs, **self.keywords(kwargs, first)}, reset_only=True)
                # Pruning functions and hooks edit configs too, which must not undo their search.
                self._premises = Premises(self)
            if live := search.live:
                if turn := live.next_turn(unfit):
                    self._searches[key] = search
                    config, is_timed = turn
                    return config, functools.partial(live.time, config, place) if is_timed else None
                search.finish(live.race.timings(), live.race.contenders)
            self.configs_timings = search.timings
            config = self.cache[key] = self._found[key] = best_of(search.timings)
            for listener in listeners:
                listener(self, key, search.seconds)
            return config, None

    @property
    def _has_own_measure(self) -> bool:
        return self.do_bench is not None or type(self)._bench is not Autotuner._bench

    @property
    def _has_own_trials(self) -> bool:
        return super()._has_own_trials or type(self)._bench is not Autotuner._bench

    def _measure(self, trials: Trials, config: Config) -> list[float]:
        if type(self)._bench is Autotuner._bench:
            return self._time_trials(trials, config)
        self._per_thread.trials = trials
        try:
            return trials.on_copies(
                lambda: self._bench(*trials.args, config=config, **trials.kwargs)
            )
        finally:
            self._per_thread.trials = None

    def _time_trials(self, trials: Trials, config: Config) -> list[float]:
        from tilewright import testing

        measure = self.do_bench or testing.do_bench
        try:
            times = measure(lambda: trials.run(config), quantiles=QUANTILES)
        except UNFIT:
            times = float("inf")
        return list(times) if isinstance(times, (list, tuple)) else [times] * len(QUANTILES)

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> list[float]:
        """Times one config with `do_bench`. A subclass may call this, or measure in its own way.

        Where there can be no trials, all configs that fit get the same time.
        """
        from tilewright.tuning.progress import Progress
        from tilewright.tuning.trials import Trials

        if trials := getattr(self._per_thread, "trials", None):
            return self._time_trials(trials, config)
        kwargs = {"warmup": False, **kwargs}
        place = self._timing_place({**dict(zip(self.arg_names, args)), **kwargs}, kwargs)
        with Progress(self._kernel_name) as progress, Trials(self, args, kwargs, place) as trials:
            try:
                trials.prepare([config], progress)
            except UNFIT:
                return [float("inf")] * len(QUANTILES)
            if trials.are_possible:
                return self._time_trials(trials, config)
        return [sys.float_info.max] * len(QUANTILES)


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: float | None = None,
    rep: float | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool | None = None,
) -> Callable[[Any], Autotuner]:
    """Times `configs` whenever the arguments named in `key`, or a tensor's dtype, are new.

    Trials run on private copies of what the kernel writes. Where they cannot, as for a table of
    pointers, the configurations take turns over the program's own launches. On the simulator, and
    while a CUDA graph is captured, nothing is timed: the first configuration that fits runs.

    - `prune_configs_by` may hold `early_config_prune(configs, positional_by_name, **keywords)`,
      which gives the configs to keep, and `perf_model(**arguments)`, which estimates a time by
      which the best `top_k` (a count or a fraction) are kept.
    - The tensors in `reset_to_zero` are zeroed for each trial, and for the launch that searches.
      Those in `restore_value` need nothing, since trials leave every tensor as it was.
    - `pre_hook(arguments, reset_only=False)` and `post_hook(arguments, exception)` replace those,
      and are called around each trial.
    - `do_bench(run, quantiles)` replaces the built-in timing, as do `warmup` and `rep` (in ms) and
      `use_cuda_graph`.
    - `cache_results` keeps the choice on disk, which is the default unless `do_bench` is given.
    """
    return lambda fn: Autotuner(
        fn,
        arg_names_of(fn, "autotune"),
        configs,
        key,
        reset_to_zero,
        restore_value,
        pre_hook=pre_hook,
        post_hook=post_hook,
        prune_configs_by=prune_configs_by,
        warmup=warmup,
        rep=rep,
        use_cuda_graph=use_cuda_graph,
        do_bench=do_bench,
        cache_results=cache_results,
    )
