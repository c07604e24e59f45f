"""Finds the text from which Python compiled a function.

A file may be edited after it is imported, so a definition counts only if it compiles to the
function's own bytecode.
"""

from __future__ import annotations

import os
import time
from types import CodeType, FunctionType, ModuleType

from tilewright.errors import CompilationError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any, Iterator

_LOADED_AT = time.time()

# Each text that a file has had, since a factory may make a kernel long after an edit.
_texts: dict[str, list[list[str]]] = {}


class Definition:
    """A function's syntax tree, and the lines of the whole file."""

    def __init__(self, tree: ast.FunctionDef, lines: list[str]) -> None:
        self.tree, self.lines = tree, lines

    @property
    def text(self) -> str:
        """The source from `def` on, without its indentation."""
        lines = [*map(_without_form_feeds, self.lines[self.tree.lineno - 1 : self.tree.end_lineno])]
        indent = lines[0][: _indentation(lines[0])]
        return "".join(line[len(indent) :] if line.startswith(indent) else line for line in lines)


def texts_of(fn: FunctionType) -> list[list[str]]:
    """The lines of the function's file as it is now, and as it was when it was read before."""
    import linecache

    file = fn.__code__.co_filename
    linecache.checkcache(file)
    lines, earlier = linecache.getlines(file, fn.__globals__), _texts.get(file, [])
    if lines and not (earlier and earlier[0] is lines):
        earlier = _texts[file] = [lines, *(text for text in earlier if text != lines)]
    return earlier


def find_definition(fn: FunctionType, texts: list[list[str]]) -> Definition:
    code = fn.__code__
    for search in (_at_its_line, _anywhere, _rewritten):
        for lines in texts:
            try:
                tree = search(fn, lines)
            except (SyntaxError, ValueError):
                continue  # The file is in the middle of an edit.
            if tree:
                return Definition(tree, lines)
    if texts and os.path.isfile(code.co_filename):
        raise CompilationError(
            f"{code.co_filename} has changed since Python imported it, and no longer holds the "
            f"source of {fn.__name__}. Reload the module, or start the program again."
        )
    raise CompilationError(
        f"Python kept no source for {fn.__name__}, which was defined in {code.co_filename}. "
        "Define the kernel in a file or a notebook, or give its text to tilewright.from_source()."
    )


def _without_form_feeds(line: str) -> str:
    """Python counts a line's indentation from its last leading form feed."""
    return line[line.rfind("\f", 0, len(line) - len(line.lstrip(" \t\f"))) + 1 :]


def _indentation(line: str) -> int:
    line = _without_form_feeds(line)
    return len(line) - len(line.lstrip(" \t"))


def _at_its_line(fn: FunctionType, lines: list[str]) -> ast.FunctionDef | None:
    """The usual case. Parses only the function's own lines, since files can be long."""
    import ast

    code = fn.__code__
    below = range(code.co_firstlineno - 1, len(lines))
    first = next((at for at in below if lines[at].split(None, 1)[:1] == ["def"]), None)
    if first is None:
        return None
    indent = _indentation(lines[first])
    opening = f"def _({', '.join(code.co_freevars)}):" if code.co_freevars else "if 1:"
    opening = opening * bool(indent) + "\n" * first
    for end in range(first + 1, len(lines) + 1):
        if end < len(lines):
            following = lines[end].lstrip()
            if not following or following[0] in "#)" or _indentation(lines[end]) > indent:
                continue
        text = opening + "".join(lines[first:end])
        try:
            tree: Any = ast.parse(text, code.co_filename).body[0]
        except SyntaxError:
            continue  # The line that looked like the end is inside a string or brackets.
        # Python compiles `tl.load(...)` in another way if `tl` was imported.
        modules = [n for n in code.co_names if isinstance(fn.__globals__.get(n), ModuleType)]
        text += "".join(f"\nimport {name}" for name in modules)
        candidates = _compiled(text, code)
        if any(each.co_firstlineno == first + 1 and _is_same(code, each) for each in candidates):
            return tree.body[0] if indent else tree
        break
    return None


def _anywhere(fn: FunctionType, lines: list[str]) -> ast.FunctionDef | None:
    """Searches the whole file, in which the function may have moved."""
    code = fn.__code__
    # A notebook compiles each statement of a cell alone.
    for tree, statement, module in _named_like(code, lines):
        for context in (module, _alone(statement)):
            for each in _compiled(context, code):
                if each.co_firstlineno == _first_line(tree) and _is_same(code, each):
                    return tree
    return None


def _rewritten(fn: FunctionType, lines: list[str]) -> ast.FunctionDef | None:
    """Where the bytecode need not be what Python makes of the text, it must only include it."""
    code = fn.__code__
    if _is_plainly_compiled(fn):
        return None
    for tree, _, module in _named_like(code, lines):
        if _first_line(tree) <= code.co_firstlineno <= tree.lineno:
            for each in _compiled(module, code, optimize=1):
                if each.co_firstlineno == _first_line(tree) and _words(each) <= _words(code):
                    return tree
    return None


def _is_plainly_compiled(fn: FunctionType) -> bool:
    """False under an import hook, such as pytest's, and for what an earlier Python compiled."""
    from importlib.machinery import BuiltinImporter, SourceFileLoader

    loader = fn.__globals__.get("__loader__")
    if loader not in (None, BuiltinImporter) and type(loader) is not SourceFileLoader:
        return False
    try:
        cached = os.path.getmtime(fn.__globals__.get("__cached__") or "")
        return not os.path.getmtime(fn.__code__.co_filename) <= cached < _LOADED_AT
    except OSError:
        return True


def _named_like(code: CodeType, lines: list[str]) -> list[tuple[Any, ast.stmt, ast.Module]]:
    """Each definition of that name, the nearest first, with its top statement and its module."""
    import ast

    module = ast.parse("".join(lines), code.co_filename)
    found = [
        (node, statement, module)
        for statement in module.body
        for node in ast.walk(statement)
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name
    ]
    return sorted(found, key=lambda each: abs(_first_line(each[0]) - code.co_firstlineno))


def _alone(statement: ast.stmt) -> ast.Module:
    import ast

    return ast.Module([statement], [])


def _first_line(tree: ast.FunctionDef) -> int:
    return tree.decorator_list[0].lineno if tree.decorator_list else tree.lineno


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of each function and comprehension within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _compiled(source: Any, model: CodeType, optimize: int = -1) -> list[CodeType]:
    """The functions in `source` that are named like `model`."""
    import ast

    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    module = compile(source, model.co_filename, "exec", flags, True, optimize)
    return [each for each in nested_code(module) if each.co_name == model.co_name]


def fingerprint(constant: Any) -> Any:
    """What a piece of code or one of its constants means, wherever it stands in its file."""
    if isinstance(constant, CodeType):
        names = constant.co_names, constant.co_varnames, constant.co_freevars
        return constant.co_code, constant.co_argcount, names, fingerprint(constant.co_consts)
    if isinstance(constant, tuple):
        return tuple(map(fingerprint, constant))
    if isinstance(constant, frozenset):
        return tuple(sorted(map(repr, constant)))
    return hex(constant) if type(constant) is int else repr(constant)


def _is_same(code: Any, other: Any) -> bool:
    if fingerprint(code) != fingerprint(other):
        return False
    # A local's annotation leaves no bytecode, but from Python 3.11 on it shows in the columns.
    pairs = zip(code.co_positions(), other.co_positions()) if hasattr(code, "co_positions") else ()
    return all(a[2] is None or b[2] is None or a[2] == b[2] for a, b in pairs)


def _words(code: CodeType) -> set[Any]:
    """The names and the numbers that a function uses."""
    import dis

    parts = list(nested_code(code))
    # Python 3.14 keeps a small integer in its instruction, and only at times in `co_consts` too.
    steps = [step for part in parts for step in dis.get_instructions(part)]
    loaded = [s.argval for s in steps if s.opcode in dis.hasconst or s.opname == "LOAD_SMALL_INT"]
    numbers = [value for value in loaded if isinstance(value, (int, float))]
    names = [n for part in parts for n in (*part.co_names, *part.co_varnames, *part.co_cellvars)]
    return {*names, *map(fingerprint, numbers)}


def from_source(source: str, namespace: dict[str, Any] | None = None) -> ModuleType:
    """Runs Python source that defines kernels, and returns it as a module.

    Unlike `exec`, this keeps the text, which compiling needs. The source starts with the names in
    `namespace`, and like any Python code it must be trusted.
    """
    import hashlib
    import io
    import linecache

    file = f"<kernel source {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    lines = io.StringIO(source.lstrip("\ufeff") + "\n", newline=None).readlines()
    linecache.cache[file] = (len(source), None, lines, file)
    module = ModuleType("kernel_source")
    vars(module).update(namespace or {})
    exec(compile("".join(lines), file, "exec", dont_inherit=True), vars(module))
    return module
