"""Cuts a failing case down.

Each step edits the source or the launch blindly. Most edits give nonsense, which the twin refuses
at once; an edit stays if the kernel is still well defined and still fails in the same way.
"""

from __future__ import annotations

import ast
import re
import textwrap
from dataclasses import replace
from typing import Callable, Iterator

from fuzz.case import Case

Edit = Callable[[Case], Iterator[Case]]
COMPOUND = (ast.For, ast.While, ast.If)
SHORT = len("tl.arange(0, 1024)")


def kernel_of(case: Case) -> ast.FunctionDef:
    kernel = ast.parse(case.source).body[-1]
    assert isinstance(kernel, ast.FunctionDef)
    return kernel


def statements_of(case: Case) -> list[ast.stmt]:
    """From the last to the first, since nothing depends on the last."""
    nodes = [node for node in ast.walk(kernel_of(case)) if isinstance(node, ast.stmt)]
    return sorted(nodes[1:], key=lambda node: -node.lineno)


def with_lines(case: Case, first: int, last: int | None, text: str) -> Case:
    lines = case.source.splitlines(keepends=True)
    return replace(case, source="".join([*lines[: first - 1], text, *lines[last:]]))


def with_expression(case: Case, node: ast.expr, text: str) -> Case:
    line = case.source.splitlines(keepends=True)[node.lineno - 1]
    edited = line[: node.col_offset] + text + line[node.end_col_offset :]
    return with_lines(case, node.lineno, node.lineno, edited)


def without_dead_code(case: Case) -> Case:
    """Drops the assignments, helpers, arguments and buffers that nothing reads."""
    kernel = kernel_of(case)
    names = [node for node in ast.walk(kernel) if isinstance(node, ast.Name)]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    for node in statements_of(case):
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            target = node.target if isinstance(node, ast.AugAssign) else node.targets[0]
            if not read & {name.id for name in ast.walk(target) if isinstance(name, ast.Name)}:
                filler = f"{' ' * node.col_offset}pass\n"
                return without_dead_code(with_lines(case, node.lineno, node.lineno, filler))
    arguments = {name: value for name, value in case.arguments.items() if name in read}
    used = {value[0] for value in arguments.values() if isinstance(value, tuple)}
    case = with_lines(case, kernel.lineno, kernel.lineno, f"def kernel({', '.join(arguments)}):\n")
    functions = [f"@tw.jit\n{text.rstrip()}\n" for text in case.source.split("@tw.jit\n")[1:]]
    kept = [text for text in functions if re.findall(r"def (\w+)", text)[0] in {*read, "kernel"}]
    # A `pass` is needed only as the whole of a block.
    source = re.sub(r"(?m)(?<!:\n)^ +pass\n|^( +)pass\n(?=\1\S)", "", "\n\n".join(kept))
    buffers = {name: buffer for name, buffer in case.buffers.items() if name in used}
    placements = tuple(
        replace(each, misalignments={n: by for n, by in each.misalignments.items() if n in used})
        for each in case.placements
    )
    return replace(case, source=source, arguments=arguments, buffers=buffers, placements=placements)


def drop_statements(case: Case) -> Iterator[Case]:
    for node in statements_of(case):
        if not isinstance(node, ast.Pass):
            yield with_lines(case, node.lineno, node.end_lineno, f"{' ' * node.col_offset}pass\n")


def unwrap_blocks(case: Case) -> Iterator[Case]:
    lines = case.source.splitlines(keepends=True)
    for node in statements_of(case):
        for body in filter(None, [node.body, node.orelse] if isinstance(node, COMPOUND) else []):
            text = textwrap.dedent("".join(lines[body[0].lineno - 1 : body[-1].end_lineno]))
            if isinstance(node, ast.For) and isinstance(node.target, ast.Name):
                text = f"{node.target.id} = tl.zeros((), tl.int32)\n{text}"
            text = textwrap.indent(text, " " * node.col_offset)
            yield with_lines(case, node.lineno, node.end_lineno, text)


def hoist_operands(case: Case) -> Iterator[Case]:
    """Puts an operand in its operation's place."""
    for node in ast.walk(kernel_of(case)):
        parts: list[ast.expr] = []
        if isinstance(node, ast.BinOp):
            parts = [node.left, node.right]
        elif isinstance(node, ast.UnaryOp):
            parts = [node.operand]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            parts = [node.func.value] if node.func.attr == "to" else node.args
        for part in parts:
            # A literal has other rules of promotion than the twin knows.
            if isinstance(node, ast.expr) and re.search(r"[a-z]\w", text_of(case, part)):
                is_bare = not isinstance(part, (ast.BinOp, ast.Compare))
                text = text_of(case, part)
                yield with_expression(case, node, text if is_bare else f"({text})")


def inline_short_values(case: Case) -> Iterator[Case]:
    """Writes a name's value wherever the name stood, if that is a name or a short call."""
    for name, value in re.findall(r"(?m)^ +(\w+) = (\w+|[\w.]+\([\w, ]*\))$", case.source):
        uses = re.compile(rf"\b{name}\b(?! \+?= )")
        if len(value) <= SHORT and case.source.count(f" {name} = ") == 1:
            yield replace(case, source=uses.sub(value, case.source))


def text_of(case: Case, node: ast.expr) -> str:
    return case.source.splitlines()[node.lineno - 1][node.col_offset : node.end_col_offset]


def drop_keywords(case: Case) -> Iterator[Case]:
    for node in ast.walk(kernel_of(case)):
        if isinstance(node, ast.Call) and node.keywords:
            text = text_of(case, node)
            yield with_expression(
                case, node, f"{text[: text.rindex(f', {node.keywords[-1].arg}=')]})"
            )


def halve_sizes(case: Case) -> Iterator[Case]:
    for size in sorted(map(int, set(re.findall(r"arange\(0, (\d+)\)", case.source))), reverse=True):
        if size > 1:
            yield replace(case, source=re.sub(rf"\b{size}\b", str(size // 2), case.source))


def simplify_launch(case: Case) -> Iterator[Case]:
    for axis, count in enumerate(case.grid):
        for fewer in {1, count // 2} - {0, count}:
            yield replace(case, grid=(*case.grid[:axis], fewer, *case.grid[axis + 1 :]))
    for option in case.options:
        yield replace(case, options={k: v for k, v in case.options.items() if k != option})
    if case.checked:
        yield replace(case, checked=False)
    if case.as_many_programs:
        yield replace(case, as_many_programs=False)
    if case.as_huge_tensor:
        yield replace(case, as_huge_tensor=False)
    for placement in case.placements:
        changes: list[dict] = [{"misalignments": {}}, {"programs": 2}, {"as_odd_numbers": False}]
        simpler = [replace(placement, **change) for change in changes]
        for only in [(), (placement,), *((each,) for each in simpler)]:
            if only != case.placements:
                yield replace(case, placements=only)
    for name, buffer in case.buffers.items():
        if buffer.skip:
            yield replace(case, buffers={**case.buffers, name: replace(buffer, skip=0)})


EDITS = (
    drop_statements,
    simplify_launch,
    unwrap_blocks,
    hoist_operands,
    inline_short_values,
    drop_keywords,
    halve_sizes,
)


def apply_all(edit: Edit, case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """After an edit that stays, goes on from the same place in the list of edits."""
    tried = 0
    while True:
        for attempt in list(edit(case))[tried:]:
            try:
                attempt = without_dead_code(attempt)
            except SyntaxError:
                tried += 1
                continue
            if still_fails(attempt):
                case = attempt
                break
            tried += 1
        else:
            return case


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    while True:
        before = case
        for edit in EDITS:
            case = apply_all(edit, case, still_fails)
        if case == before:
            return case
