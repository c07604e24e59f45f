"""`@autotune`: keeps the fastest of several configurations for each kind of input."""

from __future__ import annotations

import os
import threading

from tilewright import _runtime
from tilewright.errors import AssemblerError, OutOfResources, StaticAssertionError
from tilewright.runtime import arrays, devices
from tilewright.runtime.config import Config
from tilewright.runtime.decorators import arg_names_of
from tilewright.runtime.interface import KernelInterface, innermost
from tilewright.tools.tensor_descriptor import TensorDescriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator, Sequence

# A configuration that raises one of these is passed over.
UNFIT = (OutOfResources, StaticAssertionError, AssemblerError)
QUANTILES = (0.5, 0.2, 0.8)

# Two searches at once would spoil each other's timings.
_searching = threading.RLock()


def _renew_lock() -> None:
    global _searching
    _searching = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def _leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _leaves(value)
        elif not isinstance(value, (int, float, str, type(None))):
            yield value.base if isinstance(value, TensorDescriptor) else value


def _place_of(named: dict[str, Any]) -> tuple[int, int]:
    """Where a launch with these arguments would go, and on which stream."""
    memories = filter(None, map(arrays.describe, _leaves(named.values())))
    places = [(memory[2], memory[6]) for memory in memories if memory[2] != devices.NOWHERE]
    return max(places, key=lambda place: place[0]) if places else devices.default_place()


class Autotuner(KernelInterface):
    """The kernel `fn`, launched with the best of `configs`. `autotune` explains the arguments.

    `cache` maps each key that was tuned to its config. `best_config` is that of the last launch,
    and `configs_timings` has the median, 20th and 80th percentile in ms from the last search.
    """

    best_config: Config
    configs_timings: dict[Config, list[float]]

    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Iterable[str] | None = None,
        restore_value: Iterable[str] | None = None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: dict[str, Any] | None = None,
        warmup: float | None = None,
        rep: float | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool | None = None,
    ) -> None:
        for config in configs or ():
            if not hasattr(config, "all_kwargs"):
                raise TypeError(f"each of autotune's configs is a Config, found {config!r}")
        self.fn, self.arg_names = fn, arg_names
        self.keys = [key] if isinstance(key, str) and key in arg_names else key
        self.base_fn = getattr(innermost(fn), "fn", fn)
        self.configs = configs or [Config({})]
        self.cache: dict[tuple[Any, ...], Config] = {}
        self.reset_to_zero, self.restore_value = (
            list(reset_to_zero or ()),
            list(restore_value or ()),
        )
        self.restore_copies: dict[str, Any] = {}
        self.pre_hook, self.post_hook = pre_hook or self._prepare, post_hook or self._restore
        self.user_defined_pre_hook = pre_hook is not None
        self.user_defined_post_hook = post_hook is not None
        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model, self.configs_top_k = pruning.get("perf_model"), pruning.get("top_k", 1.0)
        self.use_cuda_graph = use_cuda_graph
        self.do_bench = do_bench or _fixed_benchmark(warmup, rep, use_cuda_graph)
        # A measure of the user's own may change from run to run.
        self.cache_results = do_bench is None if cache_results is None else cache_results
        self._per_thread = threading.local()
        _runtime.attach_tuner(self)

    @property
    def nargs(self) -> Any:
        """The positional arguments, by name, of the launch that this thread is tuning."""
        return getattr(self._per_thread, "nargs", None)

    @nargs.setter
    def nargs(self, value: Any) -> None:
        self._per_thread.nargs = value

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

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        """The configurations worth trying for `nargs` and these keywords."""
        configs = list(self.configs)
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
            if not configs:
                raise ValueError("early_config_prune must leave at least one configuration")
        if self.perf_model:
            model, count = self.perf_model, self.configs_top_k
            if isinstance(count, float) and count <= 1:
                count = int(len(self.configs) * count)
            if not isinstance(count, int):
                raise TypeError(f"top_k must be an integer or a float up to 1.0, found {count!r}")
            if len(configs) > count:
                configs.sort(
                    key=lambda config: model(**self.nargs, **self.keywords(kwargs, config))
                )
                del configs[max(count, 1) :]
        return configs

    def keywords(self, kwargs: dict[str, Any], config: Config) -> dict[str, Any]:
        """The keywords of a launch with `config`."""
        tuned = config.all_kwargs()
        if twice := sorted(kwargs.keys() & tuned.keys()):
            raise ValueError(f"the autotuner chooses {', '.join(twice)}, so a launch may not")
        return {**kwargs, **tuned}

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key = None
        if len(self.configs) == 1:
            config = self.configs[0]
        else:
            named = {n: v for n, v in {**self.nargs, **kwargs}.items() if n in self.arg_names}
            dtypes = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
            key = (*(named[name] for name in self.keys if name in named), *dtypes)
            if key not in self.cache and not self._tune(key, named, args, kwargs):
                return self._launch_first_that_fits(args, kwargs)
            config = self.cache[key]
        if type(self).run is Autotuner._plain_run:
            given = {name: v for name, v in kwargs.items() if name not in ("grid", "warmup")}
            _runtime.remember_config(self, args, given, key, config)
        return self._launch(config, args, kwargs)

    def _launch(self, config: Config, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        keywords = self.keywords(kwargs, config)
        self.best_config = config
        if config.pre_hook:
            config.pre_hook({**self.nargs, **keywords})
        return self.fn.run(*args, **keywords)

    def _launch_first_that_fits(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        *earlier, last = self.prune_configs(kwargs)
        for config in earlier:
            try:
                return self._launch(config, args, kwargs)
            except UNFIT:
                continue
        return self._launch(last, args, kwargs)

    def _tune(
        self, key: Any, named: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bool:
        """Puts the best config for `key` in the cache, unless nothing can be timed now."""
        if kwargs["warmup"] or _runtime.is_intercepting():
            return False
        place, stream = _place_of(named)
        if place < 0:
            return False
        if "stream" not in self.arg_names and kwargs.get("stream") is not None:
            stream = _runtime.stream_handle(kwargs["stream"])
        device = _runtime.CudaDevice.get(place)
        if device.is_capturing(stream):
            return False

        from tilewright.runtime.search import Search

        with _searching:
            if key not in self.cache:
                self.configs_timings = Search(self, args, kwargs, device, stream).timings(key)
                best = min(self.configs_timings, key=lambda c: self.configs_timings[c][0])
                self.pre_hook({**self.nargs, **self.keywords(kwargs, best)}, reset_only=True)
                self.cache[key] = best
        return True

    def trial(
        self,
        config: Config,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        around: Callable[[Callable[[], Any]], Any] = lambda launch: launch(),
    ) -> None:
        """One run of the search, between the hooks. `around` gets the launch itself to call."""
        keywords = self.keywords(kwargs, config)
        named = {**self.nargs, **keywords}
        if config.pre_hook:
            config.pre_hook(named)
        self.pre_hook(named)
        try:
            around(lambda: self.fn.run(*args, **keywords))
        except Exception as error:
            self.post_hook(named, exception=error)
            raise
        self.post_hook(named, exception=None)

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> list[float]:
        """Times one configuration with `do_bench`. A subclass may measure in its own way."""
        from tilewright import testing

        measure = self.do_bench or testing.do_bench
        try:
            times = measure(lambda: self.trial(config, args, kwargs), quantiles=QUANTILES)
        except UNFIT:
            times = float("inf")
        return list(times) if isinstance(times, (list, tuple)) else [times] * len(QUANTILES)

    def _prepare(self, named: dict[str, Any], reset_only: bool = False) -> None:
        if unknown := [n for n in (*self.reset_to_zero, *self.restore_value) if n not in named]:
            raise ValueError(f"reset_to_zero and restore_value name arguments, found {unknown}")
        for tensor in (named[name] for name in self.reset_to_zero):
            if hasattr(tensor, "zero_"):
                tensor.zero_()
            elif tensor is not None:
                tensor[...] = 0
        # Arrays that cannot clone themselves are saved by the search, as are all that are written.
        saved = () if reset_only else self.restore_value
        self.restore_copies = {n: named[n].clone() for n in saved if hasattr(named[n], "clone")}

    def _restore(self, named: dict[str, Any], exception: Exception | None) -> None:
        for name, copy in self.restore_copies.items():
            getattr(named[name], "data", named[name]).copy_(copy)
        self.restore_copies = {}


def _fixed_benchmark(warmup: float | None, rep: float | None, use_cuda_graph: bool) -> Any:
    """The measure that `autotune`'s older arguments ask for, if they do."""
    if warmup is None and rep is None and not use_cuda_graph:
        return None
    import functools

    from tilewright import testing

    rep = 100 if rep is None else rep
    if use_cuda_graph:
        return functools.partial(testing.do_bench_cudagraph, rep=rep)
    return functools.partial(testing.do_bench, warmup=25 if warmup is None else warmup, rep=rep)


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

    Whatever the kernel writes is put back after the trial runs. On the simulator, and while a CUDA
    graph is captured, nothing is timed: the first configuration that fits runs.

    - `prune_configs_by` may hold `early_config_prune(configs, positional_by_name, **keywords)`,
      which gives the configs to keep, and `perf_model(**arguments)`, which estimates a time by
      which the best `top_k` (a count or a fraction) are kept.
    - The tensors in `reset_to_zero` are zeroed before each trial and once after the last. Those in
      `restore_value` are saved before each trial and restored after it.
    - `pre_hook(arguments, reset_only=False)` and `post_hook(arguments, exception)` replace those.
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
