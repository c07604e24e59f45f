"""`@jit`: a kernel function that can be launched."""

from __future__ import annotations

import functools

from tilewright import _runtime
from tilewright.ir.function import KernelFunction
from tilewright.language import dtypes
from tilewright.language.constants import constexpr, like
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
        return dtypes.descriptor_type(dtype.element_ty, block_shape, value.padding)
    return dtypes.pointer_type(dtype.element_ty, const=is_const)


def _annotated_type(parameter: Parameter) -> str:
    dtype = None if parameter.is_constexpr else dtypes.dtype_from_name(parameter.annotation)
    if isinstance(dtype, dtypes.pointer_type):
        return f"*{dtype.element_ty.short_name}"
    return dtype.short_name if dtype else ""


class JITFunction(KernelFunction, KernelInterface):
    """A function in the kernel language, which is compiled when it is first launched."""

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
        self.launch_metadata = launch_metadata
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
        _runtime.attach_launcher(self, parameters, fn.__code__.co_argcount, options.OPTION_NAMES)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel:
        """Launches the kernel or, with `warmup`, only compiles it."""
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
        program = generate(self, arguments, chosen.for_frontend())
        constants = {p.name: value for p, value in zip(self.params, values) if p.is_constexpr}
        fresh = Specialization(self, program, constants, chosen)
        fresh.frontend_arguments = arguments
        guards = (*program.guards, (vars(self), "debug", self.debug))
        return self._specializations.setdefault(fresh.identity, fresh), guards

    def _on_miss(self, kinds: list[Any], named: dict[str, Any], place: int) -> Any:
        """The launcher calls this for types, constants, options or settings that are new to it."""
        hidden = set(self.arg_names).difference(options.SHARED_WITH_PARAMETERS) | {"stream"}
        given = {n: named[n] for n in options.OPTION_NAMES if n in named and n not in hidden}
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
    turns on `assert` and `tl.device_assert`. `noinline`, `version`, `repr` and `launch_metadata`
    are accepted for Triton's sake and have no effect.
    """
    return functools.partial(JITFunction, **settings) if fn is None else JITFunction(fn, **settings)
