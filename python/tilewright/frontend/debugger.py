"""Statements that call Python while a simulated kernel runs: `breakpoint()` and, under
TRITON_INTERPRET=1, any plain function.

The call is made from a frame that has the kernel's file, line and variables, which is all that a
debugger looks at.
"""

from __future__ import annotations

import ast
import builtins
import functools
from types import CodeType, FunctionType
from typing import Any, Callable

from tilewright import ir
from tilewright.frontend.expressions import Expressions
from tilewright.frontend.python_builtins import BUILTINS
from tilewright.frontend.scope import Scope, Unavailable
from tilewright.ir.function import MISSING, KernelFunction, is_ours
from tilewright.language.host_calls import call_host, is_simulated

_NEEDS_THE_SIMULATOR = (
    "breakpoint() works only on the simulator. To get there, set TRITON_INTERPRET=1, or start the "
    "program with `tilewright simulate`, or pass CPU arrays."
)

# The loop's jump back counts as a new line, so a debugger stops in the frame and on this line.
_FRAME = """
def frame():
    for [] in [()]: "call".__call__()
"""


def call_on_host(visitor: Expressions, node: ast.Call) -> bool:
    """Writes a call whose result is not used, if it is one for the host. Says whether it was."""
    scope = visitor.scope
    runs_python = scope.builder.options.runs_python and not scope.function.is_library
    if not runs_python and getattr(node.func, "id", None) != "breakpoint":
        return False
    function = _find_outside(scope, node.func)
    if function is not builtins.breakpoint and not (runs_python and _is_plain(function)):
        return False
    if not is_simulated():
        raise scope.error(node, _NEEDS_THE_SIMULATOR)
    if any(keyword.arg is None for keyword in node.keywords):
        return False

    args = visitor.visit(ast.copy_location(ast.Tuple(node.args, ast.Load()), node))
    keywords = tuple((keyword.arg, visitor.visit(keyword.value)) for keyword in node.keywords)
    scope.point_at(node)
    site, state = scope.builder.site, scope.state.variables
    variables = tuple(each for each in state.items() if not isinstance(each[1], Unavailable))

    def call(values: Any) -> None:
        args, keywords, variables = values
        _call_from(site, dict(variables), functools.partial(function, *args, **dict(keywords)))

    call_host("a call of Python", (args, keywords, variables), call)
    return True


def _find_outside(scope: Scope, node: ast.expr) -> Any:
    """What a dotted name means in Python, unless it starts with something of the kernel's."""
    if isinstance(node, ast.Attribute):
        owner = _find_outside(scope, node.value)
        return MISSING if owner is MISSING else getattr(owner, node.attr, MISSING)
    if not isinstance(node, ast.Name) or node.id in scope.state.variables:
        return MISSING
    name, fn = node.id, scope.function.fn
    if name in fn.__code__.co_freevars:
        return scope.dependencies.cell((fn.__closure__ or ())[fn.__code__.co_freevars.index(name)])
    value = scope.dependencies.variable(fn.__globals__, name)
    return getattr(builtins, name, MISSING) if value is MISSING and name not in BUILTINS else value


def _is_plain(function: Any) -> bool:
    is_compiled = isinstance(function, KernelFunction) or hasattr(function, "is_constexpr_function")
    return callable(function) and not is_compiled and not is_ours(function)


def _call_from(site: ir.Site | None, variables: dict[str, Any], call: Callable[[], Any]) -> None:
    """The frames of a helper's callers have their lines, but no variables."""
    while site:
        call = functools.partial(_frame_at(site, list(variables), call), *variables.values())
        site, variables = site.caller, {}
    call()


def _frame_at(site: ir.Site, names: list[str], call: Callable[[], Any]) -> FunctionType:
    """A function of `names` that makes `call`, and that seems to be the kernel at `site`."""
    kernel: Any = site.function
    module = ast.parse(_FRAME)
    definition: Any = module.body[0]
    definition.name, definition.args.args = kernel.__name__, [ast.arg(name) for name in names]
    for part in ast.walk(definition):
        ast.copy_location(part, site.node)
    definition.lineno = kernel.fn.__code__.co_firstlineno
    constants = compile(module, kernel.file, "exec").co_consts
    code = next(each for each in constants if isinstance(each, CodeType))
    # As a constant, the call is no variable of the frame.
    code = code.replace(co_consts=tuple(call if c == "call" else c for c in code.co_consts))
    return FunctionType(code, kernel.fn.__globals__)
