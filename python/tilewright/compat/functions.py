"""Jit functions and configurations, with the further attributes and hooks that Triton's have."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import weakref
from types import FunctionType
from typing import Any, Callable

from tilewright import _runtime, runtime, tuning
from tilewright.compat import backend, binding, driver, futures, knobs, options, variants
from tilewright.errors import CompilationError, OutOfResources
from tilewright.ir import source
from tilewright.ir.function import KernelFunction
from tilewright.runtime.interface import innermost
from tilewright.tuning import autotuner

# On any GPU, these reach every variant that a grid's size can choose.
_KINDS_OF_GRID = (
    *((2**power,) for power in range(_runtime.MANY_PROGRAMS.bit_length())),
    (_runtime.MANY_PROGRAMS - 1,),
)

_in_use: weakref.WeakSet[JITFunction] = weakref.WeakSet()


class JITCallable(KernelFunction):
    """A function whose source libraries read, copy and rewrite."""

    hash = None

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.__globals__, self.file_name = fn.__globals__, self.file
        self._fn_name = f"{fn.__module__}.{fn.__qualname__}"
        self.used_global_vals: dict[Any, Any] = {}
        for parameter in self.params:
            if not parameter.has_default:
                parameter.default = inspect.Parameter.empty

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.fn)

    @functools.cached_property
    def raw_src(self) -> list[str]:
        """The lines of the source, with its decorators."""
        return self._parsed().lines[self.starting_line_number - 1 : self.tree.end_lineno]

    @functools.cached_property
    def starting_line_number(self) -> int:
        return self.fn.__code__.co_firstlineno

    @functools.cached_property
    def def_file_line_number(self) -> int:
        return self.line

    @functools.cached_property
    def def_file_col_number(self) -> int:
        return self.tree.col_offset + 1

    @property
    def cache_key(self) -> str:
        from tilewright.frontend.dependencies import cache_key

        return cache_key(self)

    def parse(self) -> ast.Module:
        return ast.parse(self.src)

    def get_capture_scope(self) -> dict[str, Any]:
        if not self.fn.__closure__:
            return self.fn.__globals__
        scope = dict(self.fn.__globals__)
        for name, cell in zip(self.fn.__code__.co_freevars, self.fn.__closure__):
            # The enclosing function may not have set it yet.
            with contextlib.suppress(ValueError):
                scope[name] = cell.cell_contents
        return scope

    def _unsafe_update_src(self, new_src: str) -> None:
        """Makes this the function that `new_src` defines, among the same globals."""
        scope, [tree] = self.get_capture_scope(), ast.parse(new_src).body
        if not isinstance(tree, ast.FunctionDef):
            raise ValueError(f"expected the source of one function, found {new_src!r}")
        text = "".join(new_src.splitlines(keepends=True)[tree.lineno - 1 :])
        made = getattr(source.from_source(text, scope), tree.name)
        fn = FunctionType(made.__code__, scope, self.__name__, made.__defaults__)
        fn.__kwdefaults__, fn.__annotations__ = made.__kwdefaults__, made.__annotations__
        fn.__module__, fn.__qualname__ = self.__module__, self.__qualname__
        # Any kernel may have called this one, unless it has never been looked at.
        if self._definition is not None or not isinstance(self, JITFunction):
            for kernel in list(_in_use):
                kernel.device_caches.clear()
        vars(self).pop("signature", None)
        JITCallable.__init__(self, fn)


class JITFunction(runtime.JITFunction, JITCallable):
    """A jit function that obeys `knobs`, and that can come back from a compiling process."""

    _specialization_type = variants.Specialization
    _option_names = options.NAMES
    _hook_lists = knobs.HOOK_LISTS
    calls_jit_hooks = True

    def is_gluon(self) -> bool:
        return False

    def repr(self, specialization: Any) -> str:
        return self.__name__ if self._repr is None else self._repr(specialization)

    def _attach_launcher(self) -> None:
        super()._attach_launcher()
        self.module = self.fn.__module__
        self.constexprs = [parameter.num for parameter in self.params if parameter.is_constexpr]
        for parameter in self.params:
            for setting in ("do_not_specialize", "do_not_specialize_on_alignment"):
                chosen = getattr(self, setting)
                setattr(parameter, setting, parameter.name in chosen or parameter.num in chosen)

    @functools.cached_property
    def device_caches(self) -> variants.Listing:
        return variants.Listing(self._attach_launcher, self.create_binder)

    def _unsafe_update_src(self, new_src: str) -> None:
        super()._unsafe_update_src(new_src)
        self.device_caches.clear()

    def create_binder(self) -> tuple[Any, ...]:
        """An entry of `device_caches`. Its first item lists the variants."""
        target = driver.active.get_current_target()
        variants_by_key = variants.Listing(self._attach_launcher)
        return variants_by_key, {}, target, backend.Backend(target), binding.binder_of(self)

    # Those who compile in a process of their own take a launch apart into `_pack_args` and these
    # two steps, which `compiler.py` supplies.
    ASTSource: Any
    compile: Any

    def _pack_args(
        self, backend: Any, kwargs: Any, bound_args: Any, specialization: Any, options: Any
    ) -> tuple[Any, ...]:
        """The options and the arguments of an `ASTSource`, from what the binder gave."""
        signature, constants, alignments = binding.describe_arguments(self, bound_args)
        attrs = {path: backend.parse_attr(each) for path, each in alignments.items()}
        return backend.parse_options(kwargs), signature, constants, attrs

    def preload(self, specialization_data: str) -> None:
        raise NotImplementedError(
            "tilewright chooses a kernel by more facts than Triton records, so it cannot preload "
            "one. Call `warmup`, or ship the cache: see docs/guide/serving.md."
        )

    def specialize(
        self, kinds: list[Any], values: list[Any], given: dict[str, Any], place: int
    ) -> Any:
        _in_use.add(self)
        return super().specialize(kinds, values, options.translate(given, self.debug), place)

    def _name_for(self, signature: dict[str, Any], values: list[Any]) -> str:
        # Triton's own `repr` starts with the module, which is then left out.
        return super()._name_for(signature, values).rpartition(".")[2]

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        for hook in self._pre_run_hooks:
            hook(*args, **kwargs)
        try:
            if warmup:
                return self._warm_up(grid, args, kwargs)
            if any(knobs.HOOK_LISTS) and not _runtime.is_intercepting():
                return self._launch_between_hooks(grid, args, kwargs)
            return _runtime.launch(self, grid, False, args, kwargs)
        except variants.NotCompiled as ending:
            return ending.substitute

    _plain_run = run

    def _warm_up(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Triton's warm-up serves every grid, so callers pass any."""
        args = binding.for_warmup(args)
        kwargs = {name: binding.for_warmup(value) for name, value in kwargs.items()}

        warmup = variants.Warmup()
        token = variants.current_warmup.set(warmup)
        try:
            for other in () if grid is None else _KINDS_OF_GRID:
                with contextlib.suppress(variants.NotCompiled, OutOfResources):
                    _runtime.launch(self, other, True, args, kwargs)
            warmup.is_noting = False
            kernel = _runtime.launch(self, grid, True, args, kwargs)
        except CompilationError as error:
            if mode := futures.active_mode.get():
                return mode.fail(error)
            raise
        finally:
            variants.current_warmup.reset(token)
        warmup.compile_spares()
        return kernel

    def _launch_between_hooks(
        self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        named, _, given = binding.binder_of(self)(*args, **kwargs)
        grid = grid(named) if callable(grid) else grid
        kernel = _runtime.launch(self, grid, True, args, kwargs)
        kernel.load()
        stream = given.get("stream")
        stream = driver.active.get_current_stream() if stream is None else stream
        metadata = kernel.launch_metadata(grid, _runtime.stream_handle(stream), *named.values())
        if enter := knobs.runtime.launch_enter_hook:
            enter(metadata)
        kernel = _runtime.launch(self, grid, False, args, kwargs)
        if leave := knobs.runtime.launch_exit_hook:
            leave(metadata)
        return kernel

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Inductor drops `fn` before it pickles a kernel from one of its generated files.
        if self.fn is None:
            return _load_generated, (self.file, self.__name__)
        return super().__reduce_ex__(protocol)


def _load_generated(file: str, name: str) -> JITFunction:
    with open(file, encoding="utf-8") as source:
        tree = ast.parse(source.read(), file)
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            del statement.decorator_list[:-1]  # Those above `jit` would set up tuning again.
    namespace: dict[str, Any] = {"__name__": name}
    exec(compile(tree, file, "exec", dont_inherit=True), namespace)
    return namespace[name]


def jit(fn: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """See `tilewright.jit`."""
    return functools.partial(JITFunction, **settings) if fn is None else JITFunction(fn, **settings)


class InterpretedFunction:
    """PyTorch asks whether a kernel is one of these. None is: the simulator runs compiled code."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError(
            "use triton.jit, whose kernels run on the simulator without a GPU"
        )


class ConstexprFunction(JITCallable):
    """A function of compile-time values that keeps its source, which PyTorch copies."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


constexpr_function = ConstexprFunction


class Config(tuning.Config):
    """See `tilewright.Config`."""

    def __init__(self, *args: Any, ir_override: str | None = None, **kwargs: Any) -> None:
        if ir_override is not None:
            raise ValueError("tilewright cannot compile Triton's IR, so ir_override must be None")
        super().__init__(*args, **kwargs)
        self.ir_override = None


def _report_tuning(tuner: tuning.Autotuner, key: Any, seconds: float | None) -> None:
    if seconds is not None:
        vars(tuner)["bench_time"] = seconds
    # Pruning may leave nothing to choose from.
    if (listener := knobs.autotuning.listener) and len(tuner.configs_timings) > 1:
        listener(
            fn=innermost(tuner),
            key=key,
            best_config=tuner.cache[key],
            configs_timings=tuner.configs_timings,
            duration=seconds,
            cache_hit=seconds is None,
        )


autotuner.listeners.append(_report_tuning)
