"""Runs of a kernel that leave no trace, for the autotuner to time.

A trial never writes the user's memory, so nothing is ever put back. It runs on private copies of
the storages that the kernel writes. A hook may write any argument, so with hooks all are copied,
and the hooks get arrays of the same kinds over the copies.
"""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING, Any, Callable, Iterable

from tilewright.errors import AssemblerError, DriverError
from tilewright.runtime import arrays, extents, launches
from tilewright.tuning.config import UNFIT
from tilewright.tuning.copies import PrivateCopies, bytes_to_copy, can_stand_in_for, rebuilt
from tilewright.tuning.premises import layers_of
from tilewright.tuning.tunable import Tunable, leaves

if TYPE_CHECKING:
    from concurrent.futures import Future

    from tilewright.runtime.compiled import CompiledKernel
    from tilewright.runtime.timing import Place
    from tilewright.tuning.config import Config
    from tilewright.tuning.progress import Progress

    Launches = dict[Config, list[launches.Launch]]

# Copying this much beyond the arguments' own elements takes about a millisecond, for every trial.
_MOST_EXTRA_BYTES = 2**30


def _load(made: list[launches.Launch]) -> list[launches.Launch]:
    for launch in made:
        launch.compiled.load()
    return made


def _may_wait_for_others(launch: launches.Launch) -> bool:
    """A flag that another stream or GPU raises would never go up in a copy."""
    looks = launch.has_operation("tile.atomic") or "isVolatile" in launch.specialization.ir
    return launch.has_operation("tile.atomic_poll") or (looks and launch.has_operation("scf.while"))


def _can_repeat(launch: launches.Launch) -> bool:
    """Whether the launch would do on copies what it does on the originals, and nothing else."""
    return not (
        launch.reads_elsewhere
        or launch.writes_elsewhere
        or launch.has_operation("tile.print")
        or _may_wait_for_others(launch)
        or any(t.storage is None and (t.is_read or t.is_written) for t in launch.tensors)
    )


class Trials:
    """The trials of some configs for one launch's arguments, within a `with`.

    `prepare` leaves in `fit` the configs that are not known to be unfit, and sets `are_possible`.
    """

    def __init__(
        self, tuner: Tunable, args: tuple[Any, ...], kwargs: dict[str, Any], place: Place | None
    ) -> None:
        self._tuner, self._place = tuner, place
        self._named = {**dict(zip(tuner.arg_names, args)), **kwargs}
        # With the stand-ins, once there are any.
        self.args, self.kwargs = args, kwargs
        self.fit: list[Config] = []
        self.are_possible = False
        self._copies: PrivateCopies | None = None
        self._has_stand_ins = False
        self._updated: set[int] = set()
        self._first_with_ptx: dict[bytes, CompiledKernel] = {}

        described = ((each, arrays.describe(each)) for each in leaves(self._named.values()))
        self._arrays = [(each, memory) for each, memory in described if memory and memory[0]]
        self._streams = {memory[6] for _, memory in self._arrays if memory[2] >= 0}

    def __enter__(self) -> Trials:
        return self

    def __exit__(self, *_: object) -> None:
        if self._copies:
            self._copies.release()
        self.args, self.kwargs = (), {}

    def prepare(self, configs: list[Config], progress: Progress) -> None:
        """Compiles the configs and makes the copies. Raises if none of them fits."""
        # A tuner below this one has configs and hooks that are not known here.
        if any(isinstance(each, Tunable) for each in layers_of(self._tuner.fn)):
            self.fit = configs
            return
        has_hooks = self._tuner._has_own_trials or any(config.pre_hook for config in configs)
        if has_hooks and all(can_stand_in_for(array) for array, _ in self._arrays):
            self._make_stand_ins()
            if not self._has_stand_ins:
                self.fit = configs
                return
        ready = self._compile_all(configs, progress)
        self.fit = list(ready)
        made = [launch for each in ready.values() for launch in each]
        if not all(map(_can_repeat, made)):
            return

        tensors = [tensor for launch in made for tensor in launch.tensors if tensor.storage]
        written = [tensor for tensor in tensors if tensor.is_written]
        shared = [tensor for tensor in tensors if any(map(tensor.may_overlap, written))]
        if not self._has_stand_ins:
            self._copy([t.storage or range(0) for t in shared], [t.span for t in shared])
        copies = self._copies
        if copies is None or not all(copies.cover(t.storage or range(0)) for t in shared):
            return
        self._updated = {tensor.address for tensor in shared if tensor.is_read}
        self._tuner._zero_arguments(self._named)
        self.are_possible = self._fill(copies)

    def run(self, config: Config, around: Callable[[Callable[[], Any]], Any] | None = None) -> None:
        """One trial, between the hooks. `around` gets the launch itself to call."""
        tuner, copies = self._tuner, self._copies
        assert copies is not None
        keywords = tuner.keywords(self.kwargs, config)
        named = {**dict(zip(tuner.arg_names, self.args)), **keywords}
        has_hooks = tuner._has_own_trials

        def launch() -> None:
            copies.run(lambda: tuner.fn.run(*self.args, **keywords))

        # Every trial starts from what the real launch would find, after the hooks have had theirs.
        if self._has_stand_ins:
            copies.refresh(self._updated)
            self._join_streams()
        if config.pre_hook:
            config.pre_hook(named)
        if has_hooks:
            tuner.pre_hook(named)
        self._join_streams()
        if not self._has_stand_ins:
            copies.refresh(self._updated)
        try:
            around(launch) if around else launch()
        except Exception as error:
            if has_hooks:
                tuner.post_hook(named, exception=error)
            raise
        if has_hooks:
            self._join_streams()
            tuner.post_hook(named, exception=None)

    def on_copies(self, body: Callable[[], Any]) -> Any:
        """For code that makes its own trials: every launch in `body` gets the copies."""
        assert self._copies is not None
        self._copies.refresh(self._updated)
        return self._copies.run(body)

    def _join_streams(self) -> None:
        """The arrays' frameworks, in which hooks work, may use other streams than the launch."""
        if self._place and self._streams - {self._place[1]}:
            device, stream = self._place
            for each in {*self._streams, stream}:
                device.synchronize(each)

    def _copy(self, storages: list[range], spans: Iterable[range | None]) -> None:
        extra = bytes_to_copy(storages) - bytes_to_copy(filter(None, spans))
        if self._place is None or extra > _MOST_EXTRA_BYTES:
            return
        try:
            self._copies = PrivateCopies(storages, *self._place)
        except MemoryError:
            return

    def _fill(self, copies: PrivateCopies) -> bool:
        self._join_streams()
        try:
            copies.refresh()
        except DriverError:  # An allocation may be a range of addresses that is partly mapped.
            return False
        self._join_streams()
        return True

    def _make_stand_ins(self) -> None:
        storages = [extents.reach_of(array, memory) for array, memory in self._arrays]
        if extents.UNKNOWN not in storages:
            spans = [arrays.span_of(memory) for _, memory in self._arrays if memory[3] is not None]
            self._copy([range(*each) for each in storages], [range(*each) for each in spans])
        if self._copies and self._fill(self._copies):
            stand_in, self._has_stand_ins = self._copies.stand_in, True
            self.args = stand_in(self.args)
            self.kwargs = {name: stand_in(value) for name, value in self.kwargs.items()}

    def _compile_all(self, configs: list[Config], progress: Progress) -> Launches:
        """The launches that each config would make, loaded and ready. Leaves out those unfit."""
        from concurrent.futures import ThreadPoolExecutor

        errors: list[Exception] = []

        def gather(jobs: dict[Config, Future[list[launches.Launch]]]) -> Launches:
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
                {c: pool.submit(self._compile, *self._arguments_for(c)) for c in configs}
            )
            ready = gather({config: pool.submit(_load, made) for config, made in ready.items()})
        if not ready:
            raise errors[0]
        for refusal in (each for each in errors if isinstance(each, AssemblerError)):
            message = f"a configuration of {self._tuner._kernel_name} was left out: {refusal}"
            warnings.warn(message, stacklevel=2)
        return ready

    def _arguments_for(self, config: Config) -> tuple[list[Any], dict[str, Any]]:
        """A hook may set the descriptors' block shapes, so each config gets its own copies."""
        args = list(map(rebuilt, self.args))
        keywords = {n: rebuilt(v) for n, v in self._tuner.keywords(self.kwargs, config).items()}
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
