"""Run-time conditions, and the jumps made under them.

The IR has no jumps. A path that returns, breaks or continues sets flags in its `State`, and what
follows runs only where they are clear.
"""

from __future__ import annotations

from typing import Any, Callable

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.frontend.scope import Scope, State, Unavailable
from tilewright.frontend.structure import Mismatch, at_run_time, combine, placeholder
from tilewright.ir.function import MISSING
from tilewright.language import cast, int1, item, tensor
from tilewright.language.values import describe


def scalar_condition(value: tensor) -> tensor:
    if value.numel != 1:
        raise CompilationError(
            f"a condition must be a scalar, found {describe(value)}; "
            "use tl.where or a mask to choose element by element"
        )
    return cast(item(value), int1)


class Branch:
    """An `scf.if`. Fill its regions, `merge` what they compute, then `finish` it."""

    def __init__(self, condition: tensor) -> None:
        self.builder = ir.builder()
        self.condition = condition
        self.regions = [ir.Region(self.builder), ir.Region(self.builder)]
        self._results: dict[tuple[int, int], tuple[tensor, tensor, tensor]] = {}

    def merge(self, first: Any, second: Any) -> Any:
        return combine(first, second, self._join)

    def merge_flags(self, first: Any, second: Any) -> Any:
        return self.condition if first is True and second is False else self.merge(first, second)

    def _join(self, first: tensor, second: tensor) -> tensor:
        entry = (first, second, tensor("", first.dtype, first.shape))
        return self._results.setdefault((id(first), id(second)), entry)[2]

    def finish(self) -> None:
        condition, regions, entries = self.condition, self.regions, self._results.values()
        if not entries and not regions[0].lines:
            if not regions[1].lines:
                return
            condition, regions = ~condition, regions[::-1]
        for side, region in enumerate(regions):
            with region:
                self.builder.operation("scf.yield", [entry[side] for entry in entries])
        self.builder.define("scf.if", [condition], [entry[2] for entry in entries], "", regions)


class Fork(Branch):
    """A branch between statements, each side of which has its own variables."""

    def __init__(self, scope: Scope, condition: tensor) -> None:
        super().__init__(condition)
        self.scope, self.site, self.before = scope, self.builder.site, scope.state
        self.states = [self.before.copy(), self.before.copy()]

    def run(self, side: int, action: Callable[[], Any]) -> None:
        self.scope.state = self.states[side]
        with self.regions[side]:
            action()
        self.states[side] = self.scope.state

    def only_open_side(self) -> int | None:
        """The side that goes on, if the other surely jumps."""
        first, second = (state.skipping for state in self.states)
        if isinstance(first, bool) and isinstance(second, bool) and first != second:
            return int(first)
        return None

    def finish(self) -> None:
        self.builder.site = self.site
        first, second = self.states
        state = self.scope.state = State({})
        state.skipping = self.merge_flags(first.skipping, second.skipping)
        if self.scope.spoiled is None:
            state.stopping = state.returned = state.skipping
        else:
            state.stopping = self.merge_flags(first.stopping, second.stopping)
            state.returned = self.merge_flags(first.returned, second.returned)
        state.result = self._merge_results(first.result, second.result)
        if state.returned is True:
            state.variables = self.before.variables
        else:
            names = {**first.variables, **second.variables}
            state.variables = {name: self._merge_variable(name) for name in names}
        super().finish()

    def _merge_results(self, first: Any, second: Any) -> Any:
        if first is MISSING or second is MISSING:
            side, results = int(first is MISSING), (first, second)
            # A path that has reached the end without a result gives zeros, and so no constant.
            if self.states[1 - side].returned is not False:
                results = at_run_time(results)
            return self._merge_one_side(side, *results)
        try:
            return self.merge(first, second)
        except Mismatch:
            raise CompilationError(
                f"each return of {self.scope.function.__name__} must give the same type, "
                f"found {describe(first)} and {describe(second)}"
            ) from None

    def _merge_one_side(self, side: int, *values: Any) -> Any:
        """The value of `side`, when the other side's is never read."""
        value, other = values[side], values[1 - side]
        # A null pointer in its place would hide from the compiler which tensor this one leads to.
        is_alike = (
            isinstance(value, tensor) and isinstance(other, tensor) and value.type == other.type
        )
        if is_alike and value.dtype.is_ptr():
            return self.merge(*values)
        return self.merge(*(value if at == side else placeholder(value) for at in (0, 1)))

    def _merge_variable(self, name: str) -> Any:
        values = [state.variables.get(name, MISSING) for state in self.states]
        if values[0] is values[1]:
            return values[0]
        before = self.before.variables.get(name, MISSING)
        line = self.site.node.lineno
        problem = next((value for value in values if isinstance(value, Unavailable)), None)
        problem = problem or Unavailable(f"only one side of the branch at line {line} sets it")
        for side, state in enumerate(self.states):
            if state.returned is True:
                value = values[1 - side]
                if value is MISSING:
                    return problem
                return value if value is before else self._merge_one_side(1 - side, *values)
        present = [value is not MISSING and not isinstance(value, Unavailable) for value in values]
        if all(present):
            try:
                return self.merge(*values)
            except Mismatch:
                problem = Unavailable(
                    f"it is {describe(values[0])} on one side of the run-time branch at line "
                    f"{line}, and {describe(values[1])} on the other"
                )
        for side, state in enumerate(self.states):
            if state.skipping is True and present[1 - side] and self.scope.spoiled is not None:
                self.scope.spoiled[name] = problem
                return self._merge_one_side(1 - side, *values)
        if all(present) and before is not MISSING and not isinstance(before, Unavailable):
            raise CompilationError(f"{name} must keep its dtype and shape, but {problem.reason}")
        return problem


def unless_jumped(scope: Scope, jumped: tensor, action: Callable[[], Any]) -> None:
    """Runs `action` on the paths where the flag `jumped` is clear."""
    fork = Fork(scope, jumped)
    gone = fork.states[0]
    gone.skipping = True
    gone.stopping = gone.stopping is jumped or gone.stopping
    gone.returned = gone.returned is jumped or gone.returned
    fork.states[1] = State(fork.states[1].variables)
    fork.run(1, action)
    fork.finish()
