"""Evaluates expressions.

A compile-time value is a plain Python object, and a run-time value is a `tensor` whose operators
write IR. So most expressions are evaluated just as Python would.
"""

from __future__ import annotations

import ast
import operator
from types import MethodType, ModuleType
from typing import Any, Iterator

from tilewright import language as tl
from tilewright.errors import CompilationError
from tilewright.frontend import advice, limits, operators
from tilewright.frontend.branches import Fork, scalar_condition
from tilewright.frontend.dependencies import is_inlined
from tilewright.frontend.python_builtins import check_conversion
from tilewright.frontend.scope import Scope
from tilewright.frontend.structure import Mismatch, at_run_time, is_number
from tilewright.ir.function import MISSING, KernelFunction, is_ours
from tilewright.language import tensor
from tilewright.language.aggregates import Aggregate
from tilewright.language.constants import for_builtins, unwrap
from tilewright.language.text import holds_values, joined, shown
from tilewright.language.values import Composite, boxed, describe, type_of

# Making this many numbers run-time values takes as long as writing one operation.
_ITEMS_IN_AN_OPERATION = 3


def _implied_attribute(owner: Any, name: str) -> Any:
    """What a compile-time value lacks in Python, but has in a kernel."""
    if not isinstance(owner, (tensor, Composite, ModuleType)):
        if name == "value":
            return owner
        if name == "values" and isinstance(owner, tuple):
            return owner
        if name == "type":
            return type_of(owner)
        # A helper's parameter is a number or a scalar, by what the caller passes.
        if is_number(owner) and hasattr(tensor, name):
            return getattr(tl.to_tensor(owner), name)
    raise advice.missing_attribute(owner, name)


class Expressions:
    """Evaluates the expressions of one call. There is one method for each kind of node."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._shows_types = False
        """Whether a run-time value formats as its type, as it does for `tl.static_print`."""
        self.constexprs: set[str] = set()
        """The names that were annotated `tl.constexpr` ahead of their assignment."""

    def visit(self, node: Any) -> Any:
        method = getattr(self, "visit_" + type(node).__name__, None)
        if method is None:
            raise self.scope.error(node, f"{_construct(node)} is not supported in a kernel")
        return method(node)

    def assign(self, target: Any, value: Any) -> None:
        """Like `bind`, but numbers become run-time values, unless their name is a constexpr."""
        if isinstance(target, (ast.Tuple, ast.List)):
            for part, item in self._unpacked(target, value):
                self.assign(part, item)
        elif isinstance(target, ast.Name) and target.id in self.constexprs:
            self.bind(target, value)
        else:
            if isinstance(value, tuple):
                self.scope.builder.spend(len(limits.measured(value)) // _ITEMS_IN_AN_OPERATION)
            self.bind(target, at_run_time(value))

    def bind(self, target: Any, value: Any) -> None:
        """Gives `value` to a name, to a tuple of targets, or to an item of a tuple."""
        if isinstance(target, ast.Name):
            self.scope.state.variables[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, item in self._unpacked(target, value):
                self.bind(part, item)
        else:
            owner = self.visit(target.value)
            is_item = isinstance(target, ast.Subscript)
            index: Any = self.visit(target.slice) if is_item else None
            self.scope.point_at(target)
            if not (is_item or isinstance(owner, Aggregate)):
                raise CompilationError("a kernel can assign only to names and tuples of them")
            if not isinstance(owner, tuple):
                raise advice.assignment_to_part(owner)
            items = list(owner)
            items[index] = value
            self.bind(target.value, tuple(items))

    def _unpacked(self, target: Any, value: Any) -> list[tuple[ast.expr, Any]]:
        targets = target.elts
        star = next((at for at, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        if isinstance(value, tuple) and star is not None and len(value) >= len(targets) - 1:
            end = len(value) - (len(targets) - star - 1)
            value = (*value[:star], value[star:end], *value[end:])
        # Surplus values are dropped, since shipped Triton kernels rely on that.
        if not isinstance(value, tuple) or len(value) < len(targets):
            message = f"expected a tuple of {len(targets)} values, found {describe(value)}"
            raise self.scope.error(target, message)
        parts = [each.value if isinstance(each, ast.Starred) else each for each in targets]
        return list(zip(parts, value))

    def _items(self, nodes: list[Any]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.iterate(node.value, self.visit(node.value))
            else:
                items.append(self.visit(node))
        return items

    def iterate(self, node: ast.AST, values: Any) -> Iterator[Any]:
        """Goes through `values` at compile time, at the cost of one operation each."""
        self.scope.point_at(node)
        for value in values:
            self.scope.builder.spend(not isinstance(values, tl.range))  # A range pays for itself.
            yield unwrap(value)

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        return self.scope.look_up(node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.visit(node.value)
        self.scope.point_at(node)
        self.assign(node.target, value)
        return self.scope.look_up(node.target)

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        items = tuple(self._items(node.elts))
        self.scope.point_at(node)
        return limits.measured(items)

    visit_List = visit_Tuple

    def visit_ListComp(self, node: Any) -> Any:
        def items(clauses: list[ast.comprehension]) -> Iterator[Any]:
            if not clauses:
                yield self.visit(node.elt)
                return
            clause = clauses[0]
            for value in self.iterate(clause.iter, self.visit(clause.iter)):
                self.bind(clause.target, value)
                if all(self.visit(test) for test in clause.ifs):
                    yield from items(clauses[1:])

        outer = dict(self.scope.state.variables)
        result = tuple(items(node.generators))
        # The targets end with the comprehension, but what `:=` sets in it does not.
        variables = self.scope.state.variables
        for part in (part for clause in node.generators for part in ast.walk(clause.target)):
            if isinstance(part, ast.Name) and part.id in outer:
                variables[part.id] = outer[part.id]
            elif isinstance(part, ast.Name):
                variables.pop(part.id, None)
        return limits.measured(result)

    visit_GeneratorExp = visit_ListComp

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        text = joined([self.visit(part) for part in node.values])
        limits.measured(getattr(text, "parts", text))
        return text

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = self.visit(node.value)
        style = self.visit(node.format_spec) if node.format_spec else ""
        if holds_values(value):
            return shown(value, style)
        conversion = f"!{chr(node.conversion)}" if node.conversion >= 0 else ""
        self._refuse_formatting(style)
        limits.check_operation("format", f"{{:{style}}}")
        self.scope.dependencies.reach(value)
        return f"{{0{conversion}:{{1}}}}".format(value, style)

    def _refuse_formatting(self, values: Any) -> None:
        if holds_values(values) and not self._shows_types:
            raise advice.formatted_value(values)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        self.scope.point_at(node)
        value = self.scope.dependencies.attribute(owner, node.attr)
        return _implied_attribute(owner, node.attr) if value is MISSING else value

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.visit(node.value), self.visit(node.slice)
        self.scope.point_at(node)
        # A list becomes a tuple here, which as an index would mean something else than in NumPy.
        key = node.slice if type(node.slice).__name__ != "Index" else vars(node.slice)["value"]
        if isinstance(key, ast.List):
            raise CompilationError("an index cannot be a list; use tl.gather, or tl.cat of slices")
        if (
            type(owner) is tuple
            and isinstance(index, int)
            and not -len(owner) <= index < len(owner)
        ):
            raise advice.index_past_the_end(owner, index)
        item = owner[index]
        if isinstance(owner, tuple) and isinstance(index, int):
            return item
        return unwrap(limits.measured(item))

    def visit_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    # Python 3.8 wraps indices in these two.
    def visit_Index(self, node: Any) -> Any:
        return self.visit(node.value)

    def visit_ExtSlice(self, node: Any) -> Any:
        return tuple(self._items(node.dims))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.visit(node.operand)
        self.scope.point_at(node)
        return unwrap(operators.UNARY[type(node.op)](operand))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        # A long sum leans to the left, and would overflow Python's stack if walked recursively.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.visit(chain[-1].left)
        for link in reversed(chain):
            value = self.apply(link, value, self.visit(link.right))
        return value

    def apply(self, node: ast.BinOp | ast.AugAssign, left: Any, right: Any) -> Any:
        self.scope.point_at(node)
        operation = operators.BINARY[type(node.op)]
        if isinstance(left, str) and operation is operator.mod:
            self._refuse_formatting(right)
        elif isinstance(left, (tensor, Aggregate)) or isinstance(right, (tensor, Aggregate)):
            return operators.apply(operation, left, right)
        limits.check_operation(operation.__name__, left, right)
        limits.charge_for_reading(left, right)
        result = operation(left, right)
        limits.measured(getattr(result, "parts", result))
        return result

    def visit_Compare(self, node: ast.Compare) -> Any:
        def links() -> Iterator[Any]:
            left = self.visit(node.left)
            for comparison, operand in zip(node.ops, node.comparators):
                right = self.visit(operand)
                self.scope.point_at(node)
                if not isinstance(comparison, (ast.Is, ast.IsNot)):
                    limits.charge_for_reading(left, right)
                yield operators.apply(operators.COMPARISONS[type(comparison)], left, right)
                left = right

        return operators.connect(True, links())

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        def operands() -> Iterator[Any]:
            yield from map(self.visit, node.values)
            self.scope.point_at(node)

        return operators.connect(isinstance(node.op, ast.And), operands())

    def condition(self, node: ast.expr) -> Any:
        """A bool, or a run-time int1 scalar."""
        value = self.visit(node)
        self.scope.point_at(node)
        return scalar_condition(value) if isinstance(value, tensor) else bool(value)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        if not isinstance(condition, tensor):
            return self.visit(node.body if condition else node.orelse)
        # Each side has its own variables, which `:=` may set.
        branch = Fork(self.scope, condition)
        values: list[Any] = []
        branch.run(0, lambda: values.append(self.visit(node.body)))
        branch.run(1, lambda: values.append(self.visit(node.orelse)))
        self.scope.point_at(node)
        try:
            result = branch.merge(*values)
        except Mismatch:
            raise CompilationError(
                "both sides of a run-time conditional expression must have one type, "
                f"found {describe(values[0])} and {describe(values[1])}"
            ) from None
        branch.finish()
        return tl.to_tensor(result) if is_number(result) else result

    def visit_Call(self, node: ast.Call, is_used: bool = True) -> Any:
        function = self.visit(node.func)
        outer = self._shows_types
        self._shows_types |= function is tl.static_print or function is tl.static_assert
        args, kwargs = self._items(node.args), {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise self.scope.error(node, "** in a call is not supported in a kernel")
            kwargs[keyword.arg] = self.visit(keyword.value)
        self._shows_types = outer
        self.scope.point_at(node)
        if not callable(function):
            raise CompilationError(f"expected a function to call, found {describe(function)}")
        if not is_used and hasattr(function, "result_must_be_used"):
            message = f"{function.__name__} changes nothing, so its result must be used"
            raise CompilationError(". ".join(filter(None, [message, function.result_must_be_used])))
        return self.call(function, args, kwargs)

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, MethodType) and isinstance(function.__func__, KernelFunction):
            function, args = function.__func__, [function.__self__, *args]
        check_conversion(function, args)
        advice.refuse_host_function(function, (*args, *kwargs.values()))
        # What stands for Triton's `constexpr_function` is ours, but runs the user's Python.
        is_kernel = isinstance(function, KernelFunction)
        try:
            if is_inlined(function) if is_kernel else is_ours(function):
                return limits.measured(unwrap(function(*args, **kwargs)))
            return self._call_python(function, args, kwargs)
        except TypeError:
            advice.refuse_unfit_arguments(function, args, kwargs)
            raise

    def _call_python(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        operands = (*args, *kwargs.values())
        if function is str or isinstance(getattr(function, "__self__", None), str):
            self._refuse_formatting(operands)
        self.scope.dependencies.reach(function, *operands)
        if hasattr(function, "__triton_builtin__"):
            args, kwargs = _as_for_a_builtin(function, args, kwargs)
        return unwrap(limits.measured(limits.call(function, args, kwargs)))


def _as_for_a_builtin(
    function: Any, args: list[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments that Triton would give to a function marked by `tl.core.builtin`."""
    import inspect

    named = {name: boxed(value) for name, value in kwargs.items()}
    parameters = inspect.signature(function).parameters
    named.update({name: value for name, value in for_builtins.items() if name in parameters})
    return [*map(boxed, args)], named


_CONSTRUCTS = {
    "ClassDef": "a class",
    "Delete": "del",
    "Dict": "a dict",
    "DictComp": "a dict",
    "FunctionDef": "a nested function",
    "ImportFrom": "import",
    "Set": "a set",
    "SetComp": "a set",
}


def _construct(node: ast.AST) -> str:
    name = type(node).__name__
    return _CONSTRUCTS.get(name, f"`{name.lower()}`")
