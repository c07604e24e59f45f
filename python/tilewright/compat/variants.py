"""Compiled kernels as Triton's look, and the hooks that hear of their compiling and loading."""

from __future__ import annotations

import contextlib
import functools
import json
import time
import weakref
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, Callable, Mapping, NamedTuple

from tilewright import runtime
from tilewright.compat import driver, futures, knobs
from tilewright.errors import TilewrightError
from tilewright.runtime import devices, specialization


class Warmup:
    """A warm-up under way. It first asks for the variants of other grids, which are only noted."""

    def __init__(self) -> None:
        self.is_noting = True
        self.spares: list[Callable[[], Any]] = []

    def compile(self, work: Callable[[], Any]) -> Any:
        variant = work()
        self.compile_spares()
        return variant

    def compile_spares(self) -> None:
        for compile in self.spares:
            # The launch that needs this variant will say what is wrong with it.
            with contextlib.suppress(TilewrightError):
                compile()


current_warmup: ContextVar[Warmup | None] = ContextVar("current_warmup", default=None)


class Listing(dict):
    """A part of `device_caches`. Launches do not look into it, but clearing it calls `forget`."""

    def __init__(
        self, forget: Callable[[], None], missing: Callable[[], Any] | None = None
    ) -> None:
        self._forget, self._missing = forget, missing

    def __missing__(self, key: Any) -> Any:
        if self._missing is None:
            raise KeyError(key)
        return self.setdefault(key, self._missing())

    def clear(self) -> None:
        super().clear()
        self._forget()


class NotCompiled(Exception):
    """Ends a launch whose kernel a hook has declined, or that an executor is compiling."""

    def __init__(self, substitute: futures.FutureKernel | None) -> None:
        self.substitute = substitute


class JitFunctionInfo(NamedTuple):
    module: str
    name: str
    jit_function: Any


class LazyDict:
    """What launch hooks get. A kernel's `launch_metadata` is called only if one of them asks."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self.extras: list[tuple[Callable[..., Mapping[str, Any]], Any]] = []

    def add(self, func: Callable[..., Mapping[str, Any]], args: Any) -> None:
        self.extras.append((func, args))

    def get(self) -> dict[str, Any]:
        while self.extras:
            func, args = self.extras.pop(0)
            self.data = {**self.data, **func(*args)}
        return self.data


def serialize_specialization_data(
    name: str, signature: Any, constants: Any, attrs: Any, options: Any, key: str, target: Any
) -> str:
    """A description for logs. `JITFunction.preload` says why it cannot be loaded."""
    entries = {"name": name, "signature": signature, "key": key, "target": target}
    values = {"constant_keys": list(constants), "constant_vals": list(constants.values())}
    return json.dumps({**entries, **values, "options": vars(options)}, default=repr)


def raw_launcher(
    function: Any, constants: Mapping[str, Any], options: Mapping[str, Any]
) -> Callable[..., None]:
    """A kernel's `run`, which libraries call to save time. Here it is a launch like any other."""
    names = function.arg_names
    fixed = [(names.index(name), value) for name, value in constants.items()]
    options = {name: value for name, value in options.items() if name not in names}
    positional = function.fn.__code__.co_argcount
    is_plain = positional == len(names) and "stream" not in names

    def run(x: int, y: int, z: int, stream: Any, *rest: Any) -> None:
        # The first five are handles and hooks of Triton's launcher, which also ignores what is
        # passed for a constant: Inductor gives -1 for None.
        args = list(rest[5:])
        if len(args) != len(names):
            raise TypeError(
                f"{function.__name__} takes {len(names)} arguments, but got {len(args)}"
            )
        for position, value in fixed:
            args[position] = value
        if is_plain:
            function[x, y, z](*args, stream=stream, **options)
        else:
            function[x, y, z](**{"stream": stream, **options, **dict(zip(names, args))})

    return run


class Variant(runtime.CompiledKernel):
    """What a launch returns."""

    specialization: Specialization
    # The driver's handles are not given out, since a kernel must be launched by its launch plan.
    module = function = packed_metadata = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.metadata_group: dict[str, str] = {}
        vars(self.metadata).update(self.specialization.described_options)

    @property
    def src(self) -> Any:
        return self.specialization.source

    @functools.cached_property
    def run(self) -> Callable[..., None]:
        self.load()
        family = self.specialization
        return raw_launcher(family.function, family.constants, family.options.given)

    def launch_metadata(self, grid: Any, stream: Any, *args: Any) -> LazyDict:
        function: Any = self.specialization.function
        metadata = LazyDict({"name": self.name, "function": self.function, "stream": stream})
        if function.launch_metadata is not None:
            named = dict(zip(function.arg_names, args))
            metadata.add(function.launch_metadata, (grid, self.metadata, named))
        return metadata

    def load(self) -> None:
        if self._kernel.is_loaded:
            return
        about = self.module, self.function, self.name, self.metadata_group, self.hash
        _call_load_hook("kernel_load_start_hook", about)
        super().load()
        _call_load_hook("kernel_load_end_hook", about)
        weakref.finalize(self, _call_load_hook, "kernel_unload_hook", about).atexit = False

    _init_handles = load


def _call_load_hook(name: str, about: tuple[Any, ...]) -> None:
    if hook := getattr(knobs.runtime, name):
        hook(*about)


class Specialization(specialization.Specialization):
    """Tells the hooks of each variant that is new to the process, compiled or read from disk."""

    _variant_type = Variant
    function: Any

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._pending: dict[bytes, futures.FutureKernel] = {}
        self._compiled_here: set[bytes] = set()

    @functools.cached_property
    def source(self) -> Any:
        """Looks like an `ASTSource`."""
        function = self.function
        constants = {(function.arg_names.index(n),): value for n, value in self.constants.items()}
        return SimpleNamespace(
            fn=function,
            name=function.__name__,
            signature=self.signature,
            constants=constants,
            attrs={},
        )

    @property
    def _gpu_target(self) -> driver.GPUTarget:
        return driver.GPUTarget("cuda", self.options.target.capability, driver.WARP_SIZE)

    @property
    def described_options(self) -> dict[str, Any]:
        options = self.options
        return {
            "num_warps": options.num_warps,
            "num_ctas": options.num_ctas,
            "num_stages": options.num_stages,
            "maxnreg": options.max_registers or None,
            "warp_size": driver.WARP_SIZE,
            "debug": options.debug,
            "enable_fp_fusion": options.fuses,
            "enable_reflect_ftz": options.flushes,
            "launch_cooperative_grid": options.is_cooperative,
            "launch_pdl": options.may_start_early,
            "extern_libs": (("libdevice", options.libdevice),),
        }

    def _ready_variant(self, facts: bytes) -> runtime.CompiledKernel | None:
        # What a warm-up gives must not depend on whether a thread has just finished.
        return None if facts in self._pending else super()._ready_variant(facts)

    def _add_variant(self, facts: bytes) -> runtime.CompiledKernel:
        warmup = current_warmup.get()
        work = functools.partial(self._add_and_report, facts)
        if warmup and warmup.is_noting:
            warmup.spares.append(work)
            raise NotCompiled(None)
        mode = warmup and futures.active_mode.get()
        if facts not in self._pending:
            if self._call_jit_hook(knobs.runtime.jit_cache_hook, facts, warmup is not None):
                raise NotCompiled(None)
            finish = functools.partial(self._finish, facts, warmup is not None)
            if not (warmup and mode):
                finish(variant := work())
                return variant
            self._pending[facts] = mode.start(functools.partial(warmup.compile, work), finish)
            self._list(facts, self._pending[facts])
        if mode:
            raise NotCompiled(self._pending[facts])
        return self._pending.pop(facts).result()

    def _list(self, facts: bytes, kernel: Any) -> None:
        # Compiling for a target by name must not start the driver, as `device_caches` would.
        if self.options.place != devices.NOWHERE:
            self.function.device_caches[max(self.options.place, 0)][0][self._key(facts)] = kernel

    def _finish(self, facts: bytes, is_warmup: bool, variant: runtime.CompiledKernel) -> None:
        self._pending.pop(facts, None)
        self._list(facts, variant)
        self._call_jit_hook(knobs.runtime.jit_post_compile_hook, facts, is_warmup)

    def _compile(self, facts: bytes) -> bytes:
        self._compiled_here.add(facts)
        return super()._compile(facts)

    def _add_and_report(self, facts: bytes) -> runtime.CompiledKernel:
        if facts in self._variants:
            return self._variants[facts]
        start = time.perf_counter()
        variant = super()._add_variant(facts)
        if listener := knobs.compilation.listener:
            microseconds = round((time.perf_counter() - start) * 1e6)
            is_hit = facts not in self._compiled_here
            stages = [] if is_hit else [("ptx", microseconds)]
            listener(
                src=self.source,
                metadata={**vars(variant.metadata), "target": self._gpu_target},
                metadata_group={},
                times=knobs.CompileTimes(microseconds * is_hit, stages, 0),
                cache_hit=is_hit,
            )
        return variant

    def _call_jit_hook(self, hook: Any, facts: bytes, is_warmup: bool) -> Any:
        function = self.function
        if not hook or not function.calls_jit_hooks:
            return None
        key, source, options = self._key(facts), self.source, self.described_options
        data = serialize_specialization_data(
            function._fn_name,
            source.signature,
            source.constants,
            source.attrs,
            SimpleNamespace(**options),
            key,
            self._gpu_target,
        )
        types = ", ".join(f"{name}: {kind}" for name, kind in self.signature.items())
        hints = ", ".join(f"{name}={options[name]}" for name in ("num_warps", "num_stages"))
        return hook(
            key=key,
            repr=f"{function.__qualname__}[{hints}]({types})",
            fn=JitFunctionInfo(function.fn.__module__, function.fn.__qualname__, function),
            compile={
                **options,
                "key": key,
                "signature": source.signature,
                "constants": source.constants,
                "configs": [source.attrs],
                "device": max(self.options.place, 0),
                "specialization_data": data,
                "is_warmup": is_warmup,
            },
            is_manual_warmup=is_warmup,
            already_compiled=False,
        )
