"""`@jit`: a kernel function that can be launched."""

from __future__ import annotations

import functools
from types import SimpleNamespace

from tilewright import _runtime
from tilewright.ir.function import KernelFunction
from tilewright.language import dtypes
from tilewright.language.constants import constexpr, like, unwrap
from tilewright.runtime import options, simulator
from tilewright.runtime.descriptor import TensorDescriptor
from tilewright.runtime.interface import KernelInterface
from tilewright.runtime.launches import Launch
from tilewright.runtime.specialization import Specialization

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, overload

    from tilewright.ir.function import Parameter
    from tilewright.runtime.compiled import CompiledKernel


def _frontend_argument(kind: Any, value: Any, is_const: bool) -> Any:
    """What the frontend takes for a value that the launcher classified as `kind`."""
    if kind is None:
        return constexpr(value)
    if isinstance(kind, list):
        return like(value, (_frontend_argument(*each, is_const) for each in zip(kind, value)))
    dtype = dtypes.dtype_from_name(kind)
    if not isinstance(dtype, dtypes.pointer_type):
        return dtype
    if isinstance(value, TensorDescriptor):
        block_shape = [int(size) for size in value.block_shape]
        return dtypes.descriptor_type(
            dtype.element_ty, block_shape, value.padding, bool(value.round_f32_to_tf32)
        )
    return dtypes.pointer_type(dtype.element_ty, const=is_const)


def _type_name(argument: Any) -> Any:
    """The entry in a signature for what `_frontend_argument` gave."""
    if isinstance(argument, tuple):
        return tuple(map(_type_name, argument))
    if isinstance(argument, dtypes.pointer_type):
        return f"*{argument.element_ty.short_name}"
    if isinstance(argument, dtypes.descriptor_type):
        return f"tensordesc<{argument.element_ty.short_name}{list(argument.block_shape)}>"
    return argument.short_name if isinstance(argument, dtypes.dtype) else "constexpr"


def _annotated_type(parameter: Parameter) -> str:
    dtype = None if parameter.is_constexpr else dtypes.dtype_from_name(parameter.annotation)
    if isinstance(dtype, dtypes.pointer_type):
        return f"*{dtype.element_ty.short_name}"
    return dtype.short_name if dtype else ""


class JITFunction(KernelFunction, KernelInterface):
    """A function in the kernel language, which is compiled when it is first launched."""

    _specialization_type: type[Specialization] = Specialization
    _option_names: tuple[str, ...] = options.OPTION_NAMES
    # While one of these lists holds anything, every launch goes through `run`.
    _hook_lists: tuple[list[Any], ...] = ()

    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Iterable[str | int] | None = None,
        do_not_specialize_on_alignment: Iterable[str | int] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[..., str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(fn)
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.version, self.debug, self.noinline = version, debug, noinline
        self._repr, self.launch_metadata = repr, launch_metadata
        self._pre_run_hooks: list[Callable[..., Any]] = []
        self._attach_launcher()

    def _attach_launcher(self) -> None:
        """Starts afresh, with nothing compiled."""
        self._specializations: dict[tuple[Any, ...], Specialization] = {}

        def is_in(chosen: list[str | int], parameter: Parameter) -> bool:
            return parameter.name in chosen or parameter.num in chosen

        parameters = tuple(
            (
                parameter.name,
                (parameter.default,) if parameter.has_default else (),
                parameter.is_constexpr,
                _annotated_type(parameter),
                not is_in(self.do_not_specialize, parameter),
                not is_in(self.do_not_specialize_on_alignment, parameter),
            )
            for parameter in self.params
        )
        positional, hooks = self.fn.__code__.co_argcount, [self._pre_run_hooks, *self._hook_lists]
        _runtime.attach_launcher(self, parameters, positional, self._option_names, hooks)

    @property
    def pre_run_hooks(self) -> list[Callable[..., Any]]:
        return self._pre_run_hooks

    @pre_run_hooks.setter
    def pre_run_hooks(self, hooks: Iterable[Callable[..., Any]]) -> None:
        self._pre_run_hooks[:] = hooks

    def add_pre_run_hook(self, hook: Callable[..., Any]) -> None:
        """Has `hook` called with the arguments of each launch or warm-up, before it is made."""
        if not callable(hook):
            raise TypeError(f"a hook is a function, found {hook!r}")
        self._pre_run_hooks.append(hook)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel:
        """Launches the kernel or, with `warmup`, only compiles it."""
        for hook in self._pre_run_hooks:
            hook(*args, **kwargs)
        return _runtime.launch(self, grid, warmup, args, kwargs)

    _plain_run = run

    @property
    def cache_key(self) -> str:
        """A hash of the source, of all that it can reach, and of the settings that change it."""
        from tilewright.frontend.dependencies import cache_key

        unspecialized = self.do_not_specialize, self.do_not_specialize_on_alignment
        return cache_key(self, (unspecialized, bool(self.debug), options.dot_precision()))

    def specialize(
        self, kinds: list[Any], values: list[Any], given: dict[str, Any], place: int
    ) -> tuple[Specialization, tuple[Any, ...]]:
        """Runs the frontend. Also gives the guards, which hold while the code is up to date.

        A parameter's kind is its type's name, None for a constant, or a list of kinds for a tuple.
        `given` holds the launch options.
        """
        from tilewright.frontend.kernel import generate

        chosen = options.LaunchOptions(given, place, self.debug)
        arguments = [
            _frontend_argument(kind, value, parameter.is_const)
            for kind, value, parameter in zip(kinds, values, self.params)
        ]
        signature = dict(zip(self.arg_names, map(_type_name, arguments)))
        program = generate(
            self, arguments, chosen.for_frontend(), self._name_for(signature, values)
        )
        constants = {p.name: value for p, value in zip(self.params, values) if p.is_constexpr}
        fresh = self._specialization_type(self, program, constants, chosen, signature)
        fresh.frontend_arguments = arguments
        guards = (*program.guards, (vars(self), "debug", self.debug))
        return self._specializations.setdefault(fresh.identity, fresh), guards

    def _name_for(self, signature: dict[str, Any], values: list[Any]) -> str:
        if self._repr is None:
            return self.__name__
        named = zip(self.arg_names, values)
        constants = {name: unwrap(v) for name, v in named if signature[name] == "constexpr"}
        name = self._repr(SimpleNamespace(signature=signature, constants=constants))
        if not isinstance(name, str):
            raise TypeError(f"the `repr` of {self.__name__} must give a string, found {name!r}")
        return name

    def _on_miss(self, kinds: list[Any], named: dict[str, Any], place: int) -> Any:
        """The launcher calls this for types, constants, options or settings that are new to it."""
        given = {
            name: named[name]
            for name in self._option_names
            if name in named and name != "stream"
            if name not in self.arg_names or options.is_also_option(name, named[name])
        }
        return self.specialize(kinds, [named[name] for name in self.arg_names], given, place)

    def _simulate(self, *fields: Any) -> None:
        simulator.simulate(Launch(*fields))


if TYPE_CHECKING:

    @overload
    def jit(fn: Callable[..., Any], **settings: Any) -> JITFunction: ...
    @overload
    def jit(**settings: Any) -> Callable[[Callable[..., Any]], JITFunction]: ...


def jit(fn: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Makes a kernel, or a helper that kernels can call, from a function.

    `do_not_specialize` lists the arguments, by name or position, whose values must never cause a
    new compilation; `do_not_specialize_on_alignment`, those whose alignment must not. `debug`
    turns on `assert` and `tl.device_assert`. `repr` gives the name that profilers show, from an
    object whose `signature` and `constants` are dicts by parameter. `noinline`, `version` and
    `launch_metadata` are accepted for Triton's sake and change no code.
    """
    return functools.partial(JITFunction, **settings) if fn is None else JITFunction(fn, **settings)
