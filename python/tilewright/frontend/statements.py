"""Runs statements."""

from __future__ import annotations

import ast
from typing import Any, Sequence

from tilewright import language as tl
from tilewright.errors import CompilationError
from tilewright.frontend import loops
from tilewright.frontend.branches import Fork, unless_jumped
from tilewright.frontend.debugger import call_on_host
from tilewright.frontend.expressions import Expressions
from tilewright.ir.function import MISSING
from tilewright.language import tensor
from tilewright.language.values import describe

# No variable of the user's can have this name.
_CONDITION = "the condition of the loop"


class _End(ast.stmt):
    """The end of a function, after which no variable is read."""


class _Test(ast.stmt):
    """Evaluates a loop's condition into a variable."""

    _fields = ("target", "test")
    target: ast.Name
    test: ast.expr


class _Iteration(ast.stmt):
    """A loop's body, at whose end `continue` lands."""

    _fields = ("body",)
    body: list[ast.stmt]


def _test_before_each_iteration(loop: ast.While) -> tuple[_Test, ast.While]:
    """`while test: body` as `c = test; while c: body; c = test`, so the body sees what it sets."""
    name = f"{_CONDITION} at {loop.lineno}"
    test, iteration = _Test(), _Iteration()
    test.target, test.test, iteration.body = ast.Name(name, ast.Store()), loop.test, loop.body
    rotated = ast.While(ast.Name(name, ast.Load()), [iteration, test], [])
    for node in (test, test.target, iteration, rotated, rotated.test):
        ast.copy_location(node, loop)
    return test, rotated


class Statements(Expressions):
    """Runs the body of one call."""

    def run_function(self) -> Any:
        self.run([*self.scope.function.tree.body, _End()])
        result = self.scope.state.result
        return None if result is MISSING else result

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for at, statement in enumerate(statements):
            skipping = self.scope.state.skipping
            if skipping is True:
                return
            if skipping is not False:
                unless_jumped(self.scope, skipping, lambda: self.run(statements[at:]))  # noqa: B023
                return
            self.scope.builder.spend()
            if not isinstance(statement, ast.If):
                self.visit(statement)
            elif self._run_if(statement, statements[at + 1 :]):
                return

    def _run_if(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        """Says whether it ran `rest` too, which it does when only one side goes on to it."""
        condition = self.condition(node.test)
        if not isinstance(condition, tensor):
            self.run(node.body if condition else node.orelse)
            return False
        fork = Fork(self.scope, condition)
        fork.run(0, lambda: self.run(node.body))
        fork.run(1, lambda: self.run(node.orelse))
        side = fork.only_open_side()
        if side is not None:
            fork.run(side, lambda: self.run(rest))
        fork.finish()
        return side is not None

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Call):
            self.visit(node.value)
        elif not call_on_host(self, node.value):
            self.visit_Call(node.value, is_used=False)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def _value(self, node: ast.expr) -> Any:
        value = self.visit(node)
        self.scope.point_at(node)
        return value

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        is_constexpr = self._is_constexpr(node.annotation)
        if node.value is not None:
            (self.bind if is_constexpr else self.assign)(node.target, self._value(node.value))
        elif is_constexpr and isinstance(node.target, ast.Name):
            self.constexprs.add(node.target.id)

    def _is_constexpr(self, annotation: ast.expr) -> bool:
        aliased = self.scope.function.fn.__globals__.get(getattr(annotation, "id", ""))
        return aliased is tl.constexpr or "constexpr" in ast.dump(annotation)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        value = self.apply(node, self.visit(node.target), self.visit(node.value))
        self.assign(node.target, value)

    def visit_Assert(self, node: ast.Assert) -> None:
        if self.scope.builder.options.debug:
            holds, message = self.visit(node.test), self.visit(node.msg) if node.msg else ""
            self.scope.point_at(node)
            tl.device_assert(holds if isinstance(holds, tensor) else bool(holds), message)

    def visit_Raise(self, node: ast.Raise) -> None:
        raise self.scope.error(
            node,
            "this `raise` was reached; a kernel allows one only in a compile-time branch that is "
            "not taken. Use tl.static_assert or tl.device_assert.",
        )

    def visit_Return(self, node: ast.Return) -> None:
        result = self._value(node.value) if node.value else None
        self.scope.state.result = result
        self.visit__End(node)

    def visit__End(self, node: ast.stmt) -> None:
        state = self.scope.state
        state.skipping = state.stopping = state.returned = True

    def visit_Break(self, node: ast.Break) -> None:
        self.scope.state.skipping = self.scope.state.stopping = True

    def visit_Continue(self, node: ast.Continue) -> None:
        self.scope.state.skipping = True

    def _refuse_else(self, node: ast.For | ast.While) -> None:
        if node.orelse:
            raise self.scope.error(node, "`else` after a loop is not supported in a kernel")

    def visit_While(self, node: ast.While) -> None:
        self._refuse_else(node)
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node.test)):
            first_test, node = _test_before_each_iteration(node)
            self.visit(first_test)
        loops.write_while(
            self.scope, node, lambda: self.condition(node.test), lambda: self.run(node.body)
        )

    def visit__Test(self, node: _Test) -> None:
        self.bind(node.target, self.condition(node.test))

    def visit__Iteration(self, node: _Iteration) -> None:
        loops.run_iteration(self.scope, lambda: self.run(node.body))

    def visit_With(self, node: ast.With) -> None:
        managers = []
        for item in node.items:
            manager = self._value(item.context_expr)
            if not (hasattr(manager, "__enter__") and hasattr(manager, "__exit__")):
                raise CompilationError(
                    f"`with` needs an object with __enter__ and __exit__, found {describe(manager)}"
                )
            entered = self.call(self.scope.dependencies.attribute(manager, "__enter__"), [], {})
            if item.optional_vars:
                self.bind(item.optional_vars, entered)
            managers.append(manager)
        self.run(node.body)
        # Paths that have jumped also come by here, and skip only the statements that follow.
        self.scope.point_at(node)
        for manager in reversed(managers):
            self.call(self.scope.dependencies.attribute(manager, "__exit__"), [None] * 3, {})

    def visit_For(self, node: ast.For) -> None:
        self._refuse_else(node)
        values = self.visit(node.iter)
        self.scope.point_at(node.iter)
        if type(values) is tl.range:
            loops.write_for(self.scope, node, values, lambda: self.run(node.body))
        elif isinstance(values, tensor) or not hasattr(values, "__iter__"):
            message = f"a loop needs a range, a static_range or a tuple, found {describe(values)}"
            raise self.scope.error(node.iter, message)
        else:
            self._unroll(node, values)

    def _unroll(self, node: ast.For, values: Any) -> None:
        scope = self.scope
        for value in self.iterate(node.iter, values):

            def body(value: Any = value) -> None:
                self.bind(node.target, value)
                self.run(node.body)

            stopping = scope.state.stopping
            if stopping is False:
                loops.run_iteration(scope, body)
            else:
                scope.point_at(node)
                loops.run_iteration(scope, lambda: unless_jumped(scope, stopping, body))  # noqa: B023
            if scope.state.stopping is True:
                break
        loops.leave_loop(scope.state)
