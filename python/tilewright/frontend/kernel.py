"""Writes a whole kernel: its arguments, its body, and each helper where it is called."""

from __future__ import annotations

from typing import Any, Sequence

from tilewright import ir
from tilewright import language as tl
from tilewright.errors import CompilationError
from tilewright.frontend.dependencies import Dependencies
from tilewright.frontend.program import Program
from tilewright.frontend.scope import Scope
from tilewright.frontend.statements import Statements
from tilewright.ir.function import KernelFunction
from tilewright.language.constants import like
from tilewright.language.descriptors import descriptor_of_type
from tilewright.language.dtypes import descriptor_type

MAX_CALL_DEPTH = 48
# Inlining a call takes as long as writing this many operations.
_WORK_OF_A_CALL = 4


def generate(
    function: KernelFunction, arguments: Sequence[Any], options: ir.Options, name: str | None = None
) -> Program:
    """Writes the IR of `function`, or raises `CompilationError`. Threads may call this at once.

    `arguments` has one entry for each parameter: a `dtype` or `pointer_type` for a run-time value,
    a `descriptor_type`, `constexpr(value)` or None for a compile-time value, or a tuple of these.
    `name` is that of the kernel in the IR, if it is not the function's.
    """
    writer = _KernelWriter(function, options)
    try:
        with writer.builder:
            return writer.write(arguments, name or function.__name__)
    except CompilationError as error:
        if error.calls:
            raise error.with_traceback(None) from error.__cause__
        kind, message, cause = type(error), error.message, None
    except RecursionError:
        kind, message, cause = CompilationError, "the kernel is nested too deeply", None
    except Exception as error:
        # Python's own complaint, about arguments or compile-time arithmetic, is the best message.
        kind, message, cause = CompilationError, f"{type(error).__name__}: {error}", error
        cause = cause if _passed_through_user_code(error) else None
    raise kind(message, writer.builder.site.positions()) from cause


def _passed_through_user_code(error: Exception) -> bool:
    step = error.__traceback__
    while step and str(step.tb_frame.f_globals.get("__name__")).startswith("tilewright."):
        step = step.tb_next
    return step is not None


def _symbol(name: str) -> str:
    """A name that both MLIR and PTX take."""
    plain = "".join(
        c if c.isascii() and (c.isalnum() or c == "_") else f"_{ord(c):x}" for c in name
    )
    if plain[:1].isdigit():
        return f"kernel_{plain}"
    return plain if plain.strip("_") else f"kernel{plain}"


class _KernelWriter:
    def __init__(self, function: KernelFunction, options: ir.Options) -> None:
        self.function = function
        self.builder = ir.Builder(options, ir.Site(function, function.tree, None), self._inline)
        self.arguments: list[tuple[str, tl.dtype]] = []
        self.dependencies = Dependencies(function)

    def write(self, arguments: Sequence[Any], name: str) -> Program:
        function = self.function
        if len(arguments) != len(function.params) or function.rest_name:
            raise CompilationError(
                f"expected one argument for each of {', '.join(function.arg_names)}, found "
                f"{len(arguments)}" + " (only a helper can take *args)" * bool(function.rest_name)
            )
        variables = {
            parameter.name: self._receive(parameter.name, argument, parameter.is_const)
            for parameter, argument in zip(function.params, arguments)
        }
        self._run(function, variables)
        name = _symbol(name)
        text = self.builder.module(name, [name for name, _ in self.arguments])
        return Program(name, text, self.arguments, self.dependencies.guards())

    def _receive(self, name: str, argument: Any, is_const: bool = False) -> Any:
        """The value of a parameter, whose run-time parts become arguments of the function."""
        if isinstance(argument, tuple):
            items = enumerate(argument)
            return like(argument, [self._receive(f"{name}[{at}]", item) for at, item in items])
        if isinstance(argument, descriptor_type):
            axes = range(len(argument.block_shape))
            base = self._receive(name, tl.pointer_type(argument.element_ty))
            shape = [self._receive(f"{name}.shape[{at}]", tl.int32) for at in axes]
            strides = [*(self._receive(f"{name}.strides[{at}]", tl.int64) for at in axes[:-1]), 1]
            return descriptor_of_type(argument, base, shape, strides)
        if not isinstance(argument, tl.dtype):
            return self.dependencies.admit_argument(argument)
        if is_const and isinstance(argument, tl.pointer_type):
            argument = tl.pointer_type(argument.element_ty, const=True)
        self.arguments.append((name, argument))
        return tl.tensor(self.builder.body.add_argument(argument.ir), argument)

    def _inline(self, function: KernelFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self.builder.depth >= MAX_CALL_DEPTH:
            raise CompilationError(
                f"helpers call each other more than {MAX_CALL_DEPTH} deep. Every call is inlined, "
                "so recursion must end on a compile-time condition."
            )
        self.builder.spend(_WORK_OF_A_CALL)
        return self._run(function, _bind_arguments(function, args, kwargs, self.dependencies))

    def _run(self, function: KernelFunction, variables: dict[str, Any]) -> Any:
        builder, site = self.builder, self.builder.site
        scope = Scope(function, variables, self.dependencies)
        builder.depth += 1
        result = Statements(scope).run_function()
        builder.depth, builder.site = builder.depth - 1, site
        return result


def _bind_arguments(
    function: KernelFunction,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    dependencies: Dependencies,
) -> dict[str, Any]:
    called = function.__name__
    positional = [each.name for each in function.params if not each.is_keyword_only]
    variables = dict(zip(positional, args))
    if function.rest_name:
        variables[function.rest_name] = tuple(args[len(positional) :])
    elif len(args) > len(positional):
        raise CompilationError(f"{called} takes {len(positional)} arguments, found {len(args)}")
    for name, value in kwargs.items():
        if name not in function.arg_names:
            raise CompilationError(f"{called} has no parameter named {name}")
        if name in variables:
            raise CompilationError(f"{called} got two values for its parameter {name}")
        variables[name] = value
    for parameter in function.params:
        if parameter.name not in variables:
            if not parameter.has_default:
                raise CompilationError(f"{called} needs a value for its parameter {parameter.name}")
            variables[parameter.name] = dependencies.admit(parameter.default)
    return variables
