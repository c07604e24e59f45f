"""Run-time loops: `scf.for`, or `scf.while` if the loop has a condition or can stop early."""

from __future__ import annotations

import ast
from typing import Any, Callable, Sequence

from tilewright import ir
from tilewright import language as tl
from tilewright.frontend.branches import Branch
from tilewright.frontend.liveness import assigned_names, is_index_read_after
from tilewright.frontend.ranges import Counter
from tilewright.frontend.scope import Scope, State, Unavailable
from tilewright.frontend.structure import Mismatch, combine, leaves, map_leaves, placeholder
from tilewright.ir.function import MISSING
from tilewright.language import tensor
from tilewright.language.conversion import common_type
from tilewright.language.values import constant, describe


def run_iteration(scope: Scope, body: Callable[[], Any]) -> None:
    """Runs one iteration of any loop, to the point where `continue` lands."""
    outer, scope.spoiled = scope.spoiled, {}
    body()
    scope.state.variables.update(scope.spoiled)
    scope.state.skipping, scope.spoiled = scope.state.stopping, outer


def leave_loop(state: State) -> None:
    """Moves to the point where `break` lands."""
    state.skipping = state.stopping = state.returned


def _argument(region: ir.Region, model: tensor) -> tensor:
    return tensor(region.add_argument(model.ir_type), model.dtype, model.shape)


class _Body:
    """A loop's body as a region, and the values that it carries from one iteration to the next.

    `initial`, `final` and `results` list the same leaves before the loop, at the end of an
    iteration and after the loop: those of the variables, then those that say how it was left.
    """

    def __init__(
        self,
        scope: Scope,
        node: Any,
        names: list[str],
        run: Callable[..., Any],
        counters: Sequence[tensor] = (),
    ) -> None:
        self.scope, self.node, self.before = scope, node, dict(scope.state.variables)
        self.carried = {
            name: self.before[name]
            for name in names
            if not isinstance(self.before.get(name, MISSING), Unavailable) and name in self.before
        }
        for name in names:
            # Only the first iteration could mean the global.
            if isinstance(scope.function.fn.__globals__.get(name), (tl.constexpr, int, float)):
                reason = f"the loop at line {node.lineno} sets it, which hides the global"
                self.before.setdefault(name, Unavailable(f"{reason}; set it before too"))
        while True:
            self.region = ir.Region(scope.builder)
            self.counters = [_argument(self.region, each) for each in counters]
            entering = self.enter(self.region)
            with self.region:
                run_iteration(scope, lambda: run(*self.counters))
            self.end = scope.state
            scope.point_at(node)
            # A constant that the body changes is a run-time value after all, from the start.
            counts = len(self.carried), len(self._leaves(self.carried))
            self.carried = self._meet(lambda first, last: first)
            if (len(self.carried), len(self._leaves(self.carried))) == counts:
                break
        self.can_stop = self.end.stopping is not False
        flags = (self.end.stopping, self.end.returned)
        stopping, returned = (tl.to_tensor(flag) if flag is True else flag for flag in flags)
        self.exits = (stopping, returned, self.end.result)
        self.initial = self._leaves(self.carried)
        self.final = self._leaves(self._meet(lambda first, last: last))
        self.unchanged = [a is b for a, b in zip(self._leaves(entering), self.final)]
        self.initial += leaves(placeholder(self.exits))
        self.final += leaves(self.exits)
        for leaf in leaves(self.exits):
            _argument(self.region, leaf)
        self.results = [tensor("", leaf.dtype, leaf.shape) for leaf in self.initial]

    @staticmethod
    def _leaves(variables: dict[str, Any]) -> list[tensor]:
        return leaves(tuple(variables.values()))

    def add_counter(self, model: tensor) -> None:
        self.counters.append(_argument(self.region, model))
        self.region.arguments.insert(len(self.counters) - 1, self.region.arguments.pop())

    def enter(self, region: ir.Region) -> dict[str, Any]:
        """Starts a state in which the carried variables are arguments of `region`."""
        entering = {
            name: map_leaves(value, lambda leaf: _argument(region, leaf))
            for name, value in self.carried.items()
        }
        self.scope.state = State({**self.before, **entering})
        return entering

    def _meet(self, join: Callable[[tensor, tensor], tensor]) -> dict[str, Any]:
        variables = {}
        for name, first in self.carried.items():
            last = self.end.variables[name]
            try:
                variables[name] = combine(first, last, join)
            except Mismatch:
                found = f"it is {describe(first)} before it and {describe(last)} after an iteration"
                found = last.reason if isinstance(last, Unavailable) else found
                if not (isinstance(self.node, ast.For) and name == vars(self.node.target)["id"]):
                    raise self.scope.error(
                        assigned_names(self.node).get(name, self.node),
                        f"{name} must keep its dtype and shape in a loop, but {found}",
                    ) from None
                # Each iteration sets the index anew, so only a later read has a problem.
                self.before[name] = Unavailable(f"its loop gives it another type: {found}")
        return variables

    def leave(self) -> None:
        """Sets the state after the loop, whose operation has been written."""
        kept = [a if same else b for a, b, same in zip(self.initial, self.results, self.unchanged)]
        values = iter(kept + self.results[len(kept) :])
        line = self.node.lineno
        vanished = Unavailable(f"it is set only inside the loop at line {line}; set it before too")
        state = self.scope.state = State({**dict.fromkeys(self.end.variables, vanished)})
        state.variables.update(self.before)
        for name, value in self.carried.items():
            state.variables[name] = map_leaves(value, lambda _: next(values))
        _, state.returned, state.result = map_leaves(self.exits, lambda _: next(values))
        leave_loop(state)


def _write_while(
    body: _Body, test: Callable[..., Any], start: list[tensor], advance: Callable[..., list[tensor]]
) -> None:
    scope, builder = body.scope, body.scope.builder
    with body.region:
        builder.operation("scf.yield", advance(*body.counters) + body.final)
    with ir.Region(builder) as header:
        counters = [_argument(header, each) for each in start]
        body.enter(header)
        exits = [_argument(header, leaf) for leaf in leaves(body.exits)]
        if body.can_stop:
            # The condition may read memory, so it is not evaluated after a `break`.
            branch = Branch(~exits[0])
            with branch.regions[0]:
                goes_on = tl.to_tensor(test(*counters))
            goes_on = branch.merge(goes_on, False)
            scope.point_at(body.node)
            branch.finish()
        else:
            goes_on = tl.to_tensor(test(*counters))
            scope.point_at(body.node)
        builder.operation("scf.condition", [goes_on, *header.arguments])
    results = [tensor("", each.dtype) for each in start] + body.results
    builder.define("scf.while", start + body.initial, results, "", [header, body.region])
    body.leave()


def write_while(
    scope: Scope, node: ast.While, test: Callable[[], Any], run: Callable[[], Any]
) -> None:
    with ir.Region(scope.builder):
        if test() is False:
            return
    _write_while(_Body(scope, node, list(assigned_names(node)), run), test, [], list)


def write_for(scope: Scope, node: Any, bounds: tl.range, run: Callable[[], Any]) -> None:
    if not isinstance(node.target, ast.Name):
        raise scope.error(node.target, "a loop over a range needs one name for its index")
    name, counter = node.target.id, Counter(bounds)
    names = [each for each in assigned_names(node) if each != name]
    old, has_other_type = scope.state.variables.get(name), False
    if is_index_read_after(scope.function.tree, node):
        names.append(name)
        has_other_type = not (isinstance(old, tensor) and old.type is counter.index_type)
        if has_other_type:
            scope.state.variables[name] = counter.first

    def run_with_index(value: tensor) -> None:
        scope.point_at(node)
        scope.state.variables[name] = counter.index(value)
        run()

    body = _Body(scope, node, names, run_with_index, [counter.lower])
    # MLIR would read a stride of half the integers or more as a negative one.
    if body.can_stop or (counter.stride.known or 0) < 0:
        _write_for_as_while(body, counter)
    else:
        with body.region:
            scope.builder.operation("scf.yield", body.final)
        stages = "" if bounds.num_stages is None else f"tile.num_stages = {bounds.num_stages} : i32"
        operands = [counter.lower, counter.upper, counter.stride, *body.initial]
        scope.builder.define("scf.for", operands, body.results, "", [body.region], stages)
        body.leave()
    if has_other_type:
        scope.state.variables[name] = _last_or_old(counter, scope.state.variables[name], old)


def _write_for_as_while(body: _Body, counter: Counter) -> None:
    lower, upper, stride = counter.lower, counter.upper, counter.stride
    safe = counter.last_safe_value()
    if safe is None:
        _write_while(body, lambda value: value < upper, [lower], lambda value: [value + stride])
        return
    # A second counter holds the value before the step, which tells whether that wrapped.
    body.add_counter(lower)
    _write_while(
        body,
        lambda value, previous: (value < upper) & (previous <= safe),
        [lower, constant(lower.dtype.get_int_min_value(), lower.dtype)],
        lambda value, _: [value + stride, value],
    )


def _last_or_old(counter: Counter, last: Any, old: Any) -> Any:
    """The index after a loop, if it had another type before. An empty loop leaves an integer."""
    old = tl.to_tensor(old) if isinstance(old, int) else old
    if not (isinstance(last, tensor) and isinstance(old, tensor) and old.type.is_int()):
        return last
    element = common_type(old.dtype, last.dtype)
    if element.is_int_unsigned() and (old.dtype.is_int_signed() or last.dtype.is_int_signed()):
        element = tl.int64
    return tl.where(counter.lower < counter.upper, last.to(element), old.to(element))
