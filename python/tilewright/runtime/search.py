"""The autotuner's search: compiles configurations side by side, then races them."""

from __future__ import annotations

import copy
import json
import math
import os
import time
import warnings
from typing import TYPE_CHECKING, Any

from tilewright import _runtime
from tilewright.errors import AssemblerError
from tilewright.language.dtypes import dtype
from tilewright.runtime import cache, launches, settings
from tilewright.runtime.autotuner import QUANTILES, UNFIT, Autotuner
from tilewright.runtime.backup import Backup
from tilewright.runtime.interface import innermost
from tilewright.runtime.progress import Progress
from tilewright.runtime.timing import Stopwatch, quantile
from tilewright.tools.tensor_descriptor import TensorDescriptor

if TYPE_CHECKING:
    from concurrent.futures import Future

    from tilewright.runtime.compiled import CompiledKernel
    from tilewright.runtime.config import Config

    Trials = dict[Config, list[launches.Launch]]

# Each round gives every contender so many more runs, and keeps those within a factor of the best.
_ROUNDS = ((2, 1.6), (4, 1.2), (8, 1.07), (18, 1.0))
# Kernels that would take longer than this for a later round have little noise to average away.
_ROUND_BUDGET_MS = 250
_SURE_ROUNDS = 2
# An idle GPU runs at a low clock.
_WAKING_FLUSHES = 30

_FORMAT_VERSION = "1"
_UNTIMED = [math.inf] * len(QUANTILES)


def _is_plain(value: Any) -> bool:
    """Whether the value's `repr` means the same in another process."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    is_number = hasattr(value, "__index__") and not hasattr(value, "shape")
    return is_number or isinstance(value, (float, str, dtype, type(None)))


def _unshared(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, TensorDescriptor) else value


def _load(made: list[launches.Launch]) -> list[launches.Launch]:
    for launch in made:
        launch.compiled.load()
    return made


class Search:
    """The tuning of one key."""

    def __init__(
        self,
        tuner: Autotuner,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        device: _runtime.CudaDevice,
        stream: int,
    ) -> None:
        self._tuner, self._args, self._kwargs = tuner, args, kwargs
        self._device, self._stream = device, stream
        self._name = getattr(tuner.base_fn, "__name__", "a kernel")
        self._configs = list(dict.fromkeys(tuner.prune_configs(kwargs)))
        self._first_with_ptx: dict[bytes, CompiledKernel] = {}

    def timings(self, key: tuple[Any, ...]) -> dict[Config, list[float]]:
        """The quantiles of each config's time in ms. The best config has the least median."""
        if len(self._configs) == 1:
            return {self._configs[0]: _UNTIMED}
        disk, name = cache.disk_cache(), self._name_on_disk(key)
        stored = disk.get(name) if name else None
        if stored is not None:
            return dict(zip(self._configs, json.loads(stored)))

        start = time.monotonic()
        with Progress(self._name) as progress:
            measured = self._measure(self._compile_all(progress), progress)
        timings = {config: measured.get(config, _UNTIMED) for config in self._configs}
        if name and measured:
            disk.put(name, json.dumps([list(map(float, t)) for t in timings.values()]).encode())
        if settings.flag("PRINT_AUTOTUNING", os.environ.get("TRITON_PRINT_AUTOTUNING") == "1"):
            best = min(timings, key=lambda config: timings[config][0])
            print(f"tuned {self._name} for {key} in {time.monotonic() - start:.2f} s: {best}")
        return timings

    def _name_on_disk(self, key: tuple[Any, ...]) -> str | None:
        source = getattr(innermost(self._tuner), "cache_key", None)
        if not self._tuner.cache_results or source is None or not _is_plain(key):
            return None
        overrides = [settings.text(name) for name in ("TARGET", "CHECKED", "DEBUG")]
        # Other constants choose other code, in which a config may not even fit.
        named = {**self._tuner.nargs, **self._kwargs}
        fixed = [named.get(p.name) for p in innermost(self._tuner).params if p.is_constexpr]
        inputs = repr((key, [v for v in fixed if _is_plain(v)], self._configs, overrides))
        return "tuning-" + cache.digest(_FORMAT_VERSION, source, self._device.name, inputs)

    def _compile_all(self, progress: Progress) -> Trials:
        """The launches that each config would make, loaded and ready. Leaves out those unfit."""
        from concurrent.futures import ThreadPoolExecutor

        errors: list[Exception] = []

        def gather(jobs: dict[Config, Future[list[launches.Launch]]]) -> Trials:
            fit = {}
            try:
                for count, (config, job) in enumerate(jobs.items()):
                    progress.show(f"compiled {count} of {len(jobs)} configurations")
                    try:
                        fit[config] = job.result()
                    except UNFIT as error:
                        errors.append(error)
            finally:
                for job in jobs.values():
                    job.cancel()
            return fit

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            ready = gather(
                {c: pool.submit(self._compile, *self._arguments_for(c)) for c in self._configs}
            )
            ready = gather({config: pool.submit(_load, made) for config, made in ready.items()})
        if not ready:
            raise errors[0]
        for refusal in (each for each in errors if isinstance(each, AssemblerError)):
            warnings.warn(f"a configuration of {self._name} was left out: {refusal}", stacklevel=2)
        return ready

    def _arguments_for(self, config: Config) -> tuple[list[Any], dict[str, Any]]:
        """A hook may set the descriptors' block shapes, so each config gets its own copies."""
        args = list(map(_unshared, self._args))
        keywords = {n: _unshared(v) for n, v in self._tuner.keywords(self._kwargs, config).items()}
        if config.pre_hook:
            config.pre_hook({**dict(zip(self._tuner.arg_names, args)), **keywords})
        return args, keywords

    def _compile(self, args: list[Any], keywords: dict[str, Any]) -> list[launches.Launch]:
        """Configs often give the same PTX. Only the first assembles it, into the disk cache."""
        made = launches.record(lambda: self._tuner.fn.run(*args, **keywords))
        for compiled in (launch.compiled for launch in made):
            if self._first_with_ptx.setdefault(compiled._kernel.ptx, compiled) is compiled:
                compiled.load()
        return made

    def _measure(self, ready: Trials, progress: Progress) -> dict[Config, list[float]]:
        tuner = self._tuner
        trials = [launch for made in ready.values() for launch in made]
        handled = {*tuner.restore_value, *tuner.reset_to_zero}
        for tensor in (tensor for launch in trials for tensor in launch.tensors):
            is_at_risk = tensor.is_read and tensor.is_written and tensor.span is None
            if is_at_risk and tensor.name not in handled and not tuner.user_defined_pre_hook:
                raise ValueError(
                    f"{self._name} updates {tensor.name!r}, whose size is unknown, so trial "
                    "runs would corrupt it. Pass a tensor, or give autotune a pre_hook."
                )

        with Backup(trials, self._device, self._stream) as backup:
            if tuner.do_bench is None and type(tuner)._bench is Autotuner._bench:
                return self._race(list(ready), backup, progress)
            timings = {}
            for count, config in enumerate(ready):
                progress.show(f"timed {count} of {len(ready)} configurations")
                backup.restore_inputs()
                timings[config] = tuner._bench(*self._args, config=config, **self._kwargs)
            return timings

    def _race(
        self, contenders: list[Config], backup: Backup, progress: Progress
    ) -> dict[Config, list[float]]:
        """Contenders take turns, so that the GPU's clock and heat are the same for all."""
        times: dict[Config, list[float]] = {config: [] for config in contenders}
        with Stopwatch(self._device, self._stream) as watch:
            for _ in range(_WAKING_FLUSHES):
                watch.flush()
            for number, (runs, margin) in enumerate(_ROUNDS):
                cost = runs * sum(min(times[config], default=0) for config in contenders)
                if number >= _SURE_ROUNDS and cost > _ROUND_BUDGET_MS:
                    break
                progress.show(f"timing {len(contenders)} of {len(times)} configurations")
                for config in contenders * runs:
                    backup.restore_inputs()
                    self._tuner.trial(config, self._args, self._kwargs, around=watch.time)
                for config, milliseconds in zip(contenders * runs, watch.read()):
                    times[config].append(milliseconds)
                # Noise only adds time, so a contender goes only if its best run is far behind.
                leader = min(quantile(times[config], 0.5) for config in contenders)
                contenders = [c for c in contenders if min(times[c]) <= margin * leader]
                if len(contenders) == 1:
                    break
        return {c: [quantile(each, q) for q in QUANTILES] for c, each in times.items()}
