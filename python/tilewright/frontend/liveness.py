"""Which variables a loop assigns to, and whether its index is read afterwards."""

from __future__ import annotations

import ast
from typing import Any, Sequence


def assigned_names(loop: Any) -> dict[str, ast.Name]:
    """Each name that the body may assign to, with the last place that does."""
    if not hasattr(loop, "assigned_names"):
        nodes = [node for statement in loop.body for node in ast.walk(statement)]
        targets = [_variable_of(node) for node in nodes if _stores(node)]
        loop.assigned_names = {node.id: node for node in targets if isinstance(node, ast.Name)}
    return loop.assigned_names


def _stores(node: Any) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _variable_of(target: ast.AST) -> ast.AST:
    return _variable_of(target.value) if isinstance(target, ast.Subscript) else target


def is_index_read_after(function: ast.FunctionDef, loop: Any) -> bool:
    """Whether some path from the end of `loop` reads its index before assigning to it."""
    if not hasattr(loop, "is_index_read_after"):
        liveness = _Liveness(loop.target.id)
        liveness.before_all(function.body, False, False, False)
        loop.is_index_read_after = loop in liveness.loops_with_readers
    return loop.is_index_read_after


class _Liveness:
    """Walks backward, and knows at each point whether one variable may still be read."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.loops_with_readers: set[ast.stmt] = set()
        self._at_loop: dict[tuple[ast.stmt, bool], bool] = {}

    def before_all(
        self, statements: Sequence[ast.stmt], live: bool, at_break: bool, at_continue: bool
    ) -> bool:
        for statement in reversed(statements):
            live = self._before(statement, live, at_break, at_continue)
        return live

    def _before(self, node: Any, live: bool, at_break: bool, at_continue: bool) -> bool:
        if isinstance(node, (ast.Break, ast.Continue)):
            return at_break if isinstance(node, ast.Break) else at_continue
        if isinstance(node, ast.If):
            sides = (node.body, node.orelse)
            reading = [self.before_all(side, live, at_break, at_continue) for side in sides]
            return any(reading) or self._reads(node.test)
        if isinstance(node, ast.With):
            reads = any(map(self._reads, node.items))
            return self.before_all(node.body, live, at_break, at_continue) or reads
        if isinstance(node, (ast.For, ast.While)):
            if (node, live) not in self._at_loop:
                self._at_loop[node, live] = self._before_loop(node, live)
            return self._at_loop[node, live]
        if isinstance(node, ast.Return) or any(map(self._sets, _plain_targets(node))):
            live = False
        return live or self._reads(node)

    def _before_loop(self, loop: ast.For | ast.While, after: bool) -> bool:
        if after:
            self.loops_with_readers.add(loop)
        at_top = after or (isinstance(loop, ast.While) and self._reads(loop.test))
        is_set = isinstance(loop, ast.For) and self._sets(loop.target)
        if self.before_all(loop.body, at_top, after, at_top) and not (is_set or at_top):
            at_top = self.before_all(loop.body, True, after, True)
        return at_top or (isinstance(loop, ast.For) and self._reads(loop.iter))

    def _reads(self, node: ast.AST) -> bool:
        updated = node.target if isinstance(node, ast.AugAssign) else None
        return any(
            isinstance(each, ast.Name)
            and each.id == self.name
            and (each is updated or not _stores(each))
            for each in ast.walk(node)
        )

    def _sets(self, target: ast.AST) -> bool:
        if isinstance(target, (ast.Tuple, ast.List)):
            return any(map(self._sets, target.elts))
        return isinstance(target, ast.Name) and target.id == self.name


def _plain_targets(node: ast.stmt) -> Sequence[ast.expr]:
    if isinstance(node, ast.AnnAssign) and node.value:
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else ()
