"""A Python function that is written in the kernel language."""

from __future__ import annotations

from types import CodeType, FunctionType, MethodType, ModuleType

from tilewright.errors import CompilationError, SourcePosition
from tilewright.frontend import ir

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any, Callable, Iterator

    from tilewright.language.dtypes import dtype

_HAS_VARARGS, _HAS_VARKEYWORDS = 0x04, 0x08


class Parameter:
    """One parameter of a kernel function. `default` means something only if `has_default`."""

    def __init__(self, fn: Any, num: int) -> None:
        code = fn.__code__
        self.num = num
        self.name: str = code.co_varnames[num]
        self.is_keyword_only = num >= code.co_argcount
        trailing = zip(
            reversed(code.co_varnames[: code.co_argcount]), (fn.__defaults__ or ())[::-1]
        )
        defaults = dict(trailing, **(fn.__kwdefaults__ or {}))
        self.has_default = self.name in defaults
        self.default: Any = defaults.get(self.name)
        annotation = fn.__annotations__.get(self.name, "")
        if isinstance(annotation, type):
            annotation = annotation.__name__
        self.annotation = str(getattr(annotation, "short_name", annotation)).strip("'\"")
        self.is_constexpr = "constexpr" in self.annotation
        self.is_const = self.annotation.rpartition(".")[2] == "const"

    @property
    def dtype(self) -> dtype | None:
        """The type that the annotation gives the argument, if it names one."""
        from tilewright.language.dtypes import dtype_from_name

        return dtype_from_name(self.annotation)


class KernelFunction:
    """A kernel or a helper: its parameters, its source and its syntax tree.

    Calling one while a kernel is being compiled inlines it.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not isinstance(fn, FunctionType) or fn.__name__ == "<lambda>":
            raise TypeError(f"a kernel is a function defined with `def`, found {fn!r}")
        code = fn.__code__
        self.fn = fn
        self.__name__, self.__qualname__ = fn.__name__, fn.__qualname__
        self.__module__, self.__doc__ = fn.__module__, fn.__doc__
        self.file = code.co_filename
        count = code.co_argcount + code.co_kwonlyargcount
        self.params = [Parameter(fn, num) for num in range(count)]
        self.arg_names = [parameter.name for parameter in self.params]
        self.rest_name = code.co_varnames[count] if code.co_flags & _HAS_VARARGS else None
        self.is_library = _home(fn).startswith("tilewright.language")
        # The user's file may be edited before the first launch, so its text is kept from now.
        self._file_lines = None if self.is_library else _read_lines(fn)
        self._definition: tuple[ast.FunctionDef, int, list[str]] | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__module__}:{self.__qualname__})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not ir.is_compiling():
            name = self.__name__
            if not self.is_library:
                advice = f"; to launch it, write {name}[grid](...)"
            else:
                advice = "; on the host, use tilewright.cdiv" if name == "cdiv" else ""
            raise RuntimeError(f"{name} can be called only from a kernel{advice}")
        return ir.builder().inline(self, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        # A kernel kept in an ordinary class is not a method of that class's objects.
        return MethodType(self, instance) if isinstance(instance, ir.Value) else self

    @property
    def tree(self) -> ast.FunctionDef:
        """The syntax tree without decorators. `line_of` gives its nodes' lines in the file."""
        return self._parsed()[0]

    @property
    def line(self) -> int:
        """The line of `def` in the file."""
        return self._parsed()[1]

    @property
    def src(self) -> str:
        """The source from `def` on, without its indentation."""
        lines = self._parsed()[2]
        indent = lines[0][: _indentation(lines[0])]
        return "".join(line[len(indent) :] if line.startswith(indent) else line for line in lines)

    @property
    def cache_key(self) -> str:
        """A hash of the source and of every helper and constant that it can reach."""
        import hashlib

        text = "\0".join(_describe(self, set()))
        return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()

    def line_of(self, node: Any) -> int:
        tree, line, _ = self._parsed()
        return line + node.lineno - tree.lineno

    def position_of(self, node: Any) -> SourcePosition:
        tree, _, lines = self._parsed()
        text = lines[node.lineno - tree.lineno]
        # Python counts columns in bytes.
        encoded = text.encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        start, end = (len(encoded[:at].decode(errors="ignore")) for at in (node.col_offset, end))
        line = self.line_of(node)
        return SourcePosition(self.file, line, start + 1, end - start, self.__name__, text)

    def _parsed(self) -> tuple[ast.FunctionDef, int, list[str]]:
        if self._definition is None:
            self._definition = _find_definition(self.fn, self._file_lines or _read_lines(self.fn))
        return self._definition


def _home(value: Any) -> str:
    # `__module__` comes second, since tilewright.compat changes it to suit PyTorch.
    return str(getattr(value, "__globals__", {}).get("__name__", getattr(value, "__module__", "")))


def is_ours(value: Any) -> bool:
    """Whether tilewright defines this function or class."""
    return _home(value).startswith("tilewright.")


def _read_lines(fn: FunctionType) -> list[str]:
    import linecache

    file = fn.__code__.co_filename
    linecache.checkcache(file)
    return linecache.getlines(file, fn.__globals__)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _find_definition(fn: FunctionType, lines: list[str]) -> tuple[ast.FunctionDef, int, list[str]]:
    """The tree, first line and lines of `fn`. Parses only those, since files can be long."""
    import ast

    code = fn.__code__
    if code.co_flags & _HAS_VARKEYWORDS:
        raise CompilationError(
            "a kernel function cannot take **kwargs", [(code.co_filename, code.co_firstlineno)]
        )
    below = range(code.co_firstlineno - 1, len(lines))
    first = next((at for at in below if lines[at].split(None, 1)[:1] == ["def"]), len(lines))
    indent = _indentation(lines[first]) if first < len(lines) else 0
    for end in range(first + 1, len(lines) + 1):
        if end < len(lines):
            following = lines[end].lstrip()
            if not following or following[0] in "#)" or _indentation(lines[end]) > indent:
                continue
        try:
            tree: Any = ast.parse("if 1:\n" * bool(indent) + "".join(lines[first:end])).body[0]
        except SyntaxError:
            continue  # The line that looked like the end is inside a string or brackets.
        tree = tree.body[0] if indent else tree
        if tree.name == code.co_name:
            return tree, first + 1, lines[first : first + tree.end_lineno - tree.lineno + 1]
        break
    raise CompilationError(
        f"Python kept no source for {fn.__name__}, which was defined in {code.co_filename}. "
        "Define the kernel in a file or a notebook, or give its text to tilewright.from_source()."
    )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _describe(value: Any, seen: set[int], attributes: tuple[str, ...] = ()) -> Iterator[str]:
    """Text that changes whenever `value`, or something that it can reach, means something else."""
    from tilewright.language import constexpr, dtype

    if isinstance(value, constexpr):
        value = value.value
        if not callable(value):
            yield repr(value)
    if isinstance(value, dtype):
        yield repr(value)
    elif isinstance(value, ModuleType):
        if id(value) not in seen and not value.__name__.startswith("tilewright"):
            seen.add(id(value))
            for name in attributes:
                yield from _describe(vars(value).get(name), seen, attributes)
            seen.remove(id(value))
    elif isinstance(value, KernelFunction) or hasattr(value, "is_constexpr_function"):
        fn = getattr(value, "fn", value)
        yield fn.__qualname__
        if id(fn) in seen or is_ours(fn):
            return
        seen.add(id(fn))
        yield (value if isinstance(value, KernelFunction) else KernelFunction(fn)).src
        names = tuple(dict.fromkeys(_names_in(fn.__code__)))
        reached = [fn.__globals__.get(name) for name in names]
        reached += [constexpr(default) for default in fn.__defaults__ or ()]
        for each in (*reached, *closure_of(fn).values()):
            yield from _describe(each, seen, names)


def closure_of(fn: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that `fn` uses and that have a value by now."""
    variables = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or ()):
        try:
            variables[name] = cell.cell_contents
        except ValueError:
            continue
    return variables


def from_source(source: str, namespace: dict[str, Any] | None = None) -> ModuleType:
    """Runs Python source that defines kernels, and returns it as a module.

    Unlike `exec`, this keeps the text, which compiling needs. The source starts with the names in
    `namespace`, and like any Python code it must be trusted.
    """
    import hashlib
    import linecache

    file = f"<kernel source {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    lines = [f"{line}\n" for line in source.replace("\r\n", "\n").split("\n")]
    linecache.cache[file] = (len(source), None, lines, file)
    module = ModuleType("kernel_source")
    vars(module).update(namespace or {})
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module
