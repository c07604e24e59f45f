"""The names that one call of a kernel function can see."""

from __future__ import annotations

import ast
from types import BuiltinFunctionType, ModuleType
from typing import Any

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.frontend.dependencies import Dependencies
from tilewright.frontend.python_builtins import BUILTINS
from tilewright.ir.function import MISSING, KernelFunction, is_ours
from tilewright.language.aggregates import Aggregate
from tilewright.language.constants import constexpr, unwrap
from tilewright.language.dtypes import dtype

_UNDER_INTERPRETER = (
    ". TRITON_INTERPRET=1 runs compiled code on the simulator, where plain Python can look at "
    "values, as print and breakpoint() do, but cannot give the kernel a result."
)


class Unavailable:
    """Takes the place of a variable that control flow has left without one clear value."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class State:
    """The variables on one path through a function, and how that path has jumped.

    Each flag is a bool, or a run-time int1 if the path may or may not have jumped. `skipping` is
    set by any jump and lasts to the end of the iteration. `stopping` is set by `break` and
    `return`, and lasts to the end of the loop.
    """

    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables
        self.skipping: Any = False
        self.stopping: Any = False
        self.returned: Any = False
        self.result = MISSING

    def copy(self) -> State:
        twin = State({})
        vars(twin).update(vars(self), variables=dict(self.variables))
        return twin


class Scope:
    """One call of a function: its state, and the way to its globals."""

    def __init__(
        self,
        function: KernelFunction,
        variables: dict[str, Any],
        dependencies: Dependencies,
    ) -> None:
        self.function, self.dependencies = function, dependencies
        self.state = State(variables)
        self.builder = ir.builder()
        self.caller = self.builder.site if self.builder.depth else None
        self.spoiled: dict[str, Unavailable] | None = None
        """Inside a loop, the variables that a `break` or a `continue` leaves without a value."""

    def point_at(self, node: ast.AST) -> None:
        """Makes `node` the source of the next operations and errors, unless it is our own code."""
        if not self.function.is_library:
            self.builder.site = ir.Site(self.function, node, self.caller)

    def error(self, node: ast.AST, message: str) -> CompilationError:
        self.point_at(node)
        return CompilationError(message)

    def look_up(self, node: ast.Name) -> Any:
        name, fn = node.id, self.function.fn
        value = self.state.variables.get(name, MISSING)
        if isinstance(value, Unavailable):
            raise self.error(node, f"{name} has no value here: {value.reason}")
        if value is not MISSING:
            return value
        if name in fn.__code__.co_freevars:
            value = self.dependencies.cell(
                (fn.__closure__ or ())[fn.__code__.co_freevars.index(name)]
            )
        elif self.function.is_library:
            return unwrap(fn.__globals__[name]) if name in fn.__globals__ else BUILTINS[name]
        else:
            value = self.dependencies.variable(fn.__globals__, name)
            if value is MISSING and name in BUILTINS:
                return BUILTINS[name]
        if value is MISSING:
            raise self.error(node, self._not_defined(name))
        # Triton's interpreter lets a kernel read any global.
        is_let_in = self.builder.options.runs_python and not callable(value)
        if not (is_let_in or _is_compile_time(value, name, fn.__globals__)):
            raise self.error(node, _not_compile_time(name, value))
        return self.dependencies.admit(value)

    def _not_defined(self, name: str) -> str:
        import builtins

        if hasattr(builtins, name) and name not in self.function.fn.__code__.co_varnames:
            return f"Python's {name} is not supported in a kernel"
        known = [*self.state.variables, *self.function.fn.__globals__]
        return f"the name {name} is not defined{suggestion(name, known)}"


def suggestion(name: str, known: list[str]) -> str:
    import difflib

    matches = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    return f"; did you mean {matches[0]}?" if matches else ""


def _is_compile_time(value: Any, name: str, namespace: dict[str, Any]) -> bool:
    if isinstance(value, (ModuleType, KernelFunction, constexpr, dtype, BuiltinFunctionType)):
        return True
    return (
        hasattr(value, "is_constexpr_function")
        or hasattr(value, "__triton_builtin__")
        or isinstance(value, Aggregate)
        or value is constexpr
        or is_ours(value)
        or (isinstance(value, type) and issubclass(value, (tuple, Aggregate)))
        or "constexpr" in str(_annotations(namespace).get(name))
    )


def _annotations(namespace: dict[str, Any]) -> dict[str, Any]:
    if "__annotations__" in namespace or not namespace.get("__annotate__"):
        return namespace.get("__annotations__", {})
    # From Python 3.14 on, a module's annotations are evaluated on demand.
    library: Any = __import__("annotationlib")
    return library.call_annotate_function(namespace["__annotate__"], library.Format.FORWARDREF)


def _not_compile_time(name: str, value: Any) -> str:
    if callable(value):
        return (
            f"a kernel cannot call the plain Python function {name}; decorate it with @jit, "
            "or with @constexpr_function if it takes only compile-time values"
            + _UNDER_INTERPRETER
            * ir.builder().options.runs_python
        )
    return (
        f"a kernel can read {name} from outside only if it is a constexpr, found "
        f"{type(value).__name__}; write {name} = tl.constexpr(...), or pass it as an argument"
    )
