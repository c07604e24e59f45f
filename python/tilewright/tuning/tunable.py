"""What the user told `@autotune`: the configurations, how to prune them, and the hooks."""

from __future__ import annotations

import functools
import threading
import warnings

from tilewright.runtime import arrays
from tilewright.runtime.descriptor import TensorDescriptor
from tilewright.runtime.interface import KernelInterface, innermost
from tilewright.tuning.config import AutotunerError, Config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator, Sequence


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from leaves(value)
        elif not isinstance(value, (int, float, str, type(None))):
            yield value.base if isinstance(value, TensorDescriptor) else value


def _names(given: Iterable[str] | None, arg_names: Sequence[str]) -> list[str]:
    """A string is one name, unless each of its letters is."""
    if isinstance(given, str) and (given in arg_names or not set(given) <= set(arg_names)):
        return [given]
    return given if isinstance(given, list) else list(given or ())


class Tunable(KernelInterface):
    """The part of an `Autotuner` that makes no choice. `autotune` explains the arguments."""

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
        self.keys = _names(key, arg_names)
        self.base_fn = getattr(innermost(fn), "fn", fn)
        self.configs = configs or [Config({})]
        self.reset_to_zero = _names(reset_to_zero, arg_names)
        self.restore_value = _names(restore_value, arg_names)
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

    @property
    def _kernel_name(self) -> str:
        return getattr(self.base_fn, "__name__", "a kernel")

    @property
    def nargs(self) -> Any:
        """The positional arguments, by name, of the launch that this thread is tuning."""
        return getattr(self._per_thread, "nargs", None)

    @nargs.setter
    def nargs(self, value: Any) -> None:
        self._per_thread.nargs = value

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        """The configurations worth trying for `nargs` and these keywords."""
        configs = list(self.configs)
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
            if not configs:
                raise AutotunerError("early_config_prune must leave at least one configuration")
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

    def _warn_of_unknown_names(self) -> None:
        """No error, since libraries have kernels whose `key` names what is no parameter."""
        code = getattr(self.base_fn, "__code__", None)
        where = (code.co_filename, code.co_firstlineno) if code else (__file__, 0)
        lists = self.keys, self.reset_to_zero, self.restore_value
        for role, names in zip(("key", "reset_to_zero", "restore_value"), lists):
            if unknown := [name for name in names if name not in self.arg_names]:
                message = (
                    f"autotune's {role} names {', '.join(map(repr, unknown))}, but the parameters "
                    f"of {self._kernel_name} are {', '.join(self.arg_names)}"
                )
                warnings.warn_explicit(message, UserWarning, *where)

    @property
    def _has_own_trials(self) -> bool:
        """Whether code of the user's is handed the arguments around each trial."""
        hooks = [getattr(hook, "__func__", hook) for hook in (self.pre_hook, self.post_hook)]
        return hooks != [Tunable._prepare, Tunable._restore]

    def _check_names(self) -> None:
        listed = (*self.reset_to_zero, *self.restore_value)
        if unknown := [name for name in listed if name not in self.arg_names]:
            raise ValueError(f"reset_to_zero and restore_value name arguments, found {unknown}")

    def _zero_arguments(self, named: dict[str, Any]) -> None:
        """Zeroes the arrays in `reset_to_zero`, unless a hook of the user's stands for that."""
        if not self.user_defined_pre_hook:
            for array in leaves(named.get(name) for name in self.reset_to_zero):
                arrays.zero(array)

    # The default hooks. Trials need neither, but a subclass that makes its own calls them.

    def _prepare(self, named: dict[str, Any], reset_only: bool = False) -> None:
        self._zero_arguments(named)
        saved = [n for n in self.restore_value if hasattr(named.get(n), "clone") and not reset_only]
        self.restore_copies = {name: named[name].clone() for name in saved}

    def _restore(self, named: dict[str, Any], exception: Exception | None) -> None:
        for name, copy in self.restore_copies.items():
            getattr(named[name], "data", named[name]).copy_(copy)
        self.restore_copies = {}


def _fixed_benchmark(warmup: float | None, rep: float | None, use_cuda_graph: bool) -> Any:
    """The measure that `autotune`'s older arguments ask for, if they do."""
    if warmup is None and rep is None and not use_cuda_graph:
        return None
    from tilewright import testing

    rep = 100 if rep is None else rep
    if use_cuda_graph:
        return functools.partial(testing.do_bench_cudagraph, rep=rep)
    return functools.partial(testing.do_bench, warmup=25 if warmup is None else warmup, rep=rep)
