"""A Python function that is written in the kernel language."""

from __future__ import annotations

from types import FunctionType, MethodType

from tilewright.errors import CompilationError, SourcePosition
from tilewright.ir import source, writing

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from typing import Any, Callable

_HAS_VARARGS, _HAS_VARKEYWORDS = 0x04, 0x08

MISSING: Any = object()
"""Stands for a variable, an attribute or a result that is not there."""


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
        if isinstance(annotation, str):
            # A postponed annotation may be another name for a dtype or for `constexpr`.
            alias = fn.__globals__.get(annotation)
            is_known = is_ours(alias) or getattr(alias, "__name__", "") == "constexpr"
            annotation = alias if is_known else annotation
        if isinstance(annotation, type):
            annotation = annotation.__name__
        self.annotation = str(getattr(annotation, "short_name", annotation)).strip("'\"")
        self.is_constexpr = "constexpr" in self.annotation
        self.is_const = self.annotation.rpartition(".")[2] == "const"


class HasJitMethods:
    """The base of the classes whose jit functions are methods."""

    __slots__ = ()


class KernelFunction:
    """A kernel or a helper: its parameters, its source and its syntax tree.

    Calling one while a kernel is being compiled inlines it.
    """

    # `inspect.signature` takes an object with `__get__` for a builtin, and fails without this.
    __text_signature__ = "(*args, **kwargs)"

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
        self.is_library = home_of(fn).startswith("tilewright.language")
        # The user's file may be edited before the first launch, so its text is kept from now.
        self._texts = None if self.is_library else source.texts_of(fn)
        self._definition: source.Definition | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__module__}:{self.__qualname__})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not writing.is_compiling():
            name = self.__name__
            if not self.is_library:
                advice = f"; to launch it, write {name}[grid](...)"
            else:
                advice = "; on the host, use tilewright.cdiv" if name == "cdiv" else ""
            raise RuntimeError(f"{name} can be called only from a kernel{advice}")
        return writing.builder().inline(self, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        # A kernel kept in an ordinary class is not a method of that class's objects.
        return MethodType(self, instance) if isinstance(instance, HasJitMethods) else self

    @property
    def tree(self) -> ast.FunctionDef:
        return self._parsed().tree

    @property
    def line(self) -> int:
        """The line of `def` in the file."""
        return self.tree.lineno

    @property
    def src(self) -> str:
        """The source from `def` on, without its indentation."""
        return self._parsed().text

    def position_of(self, node: Any) -> SourcePosition:
        text = self._parsed().lines[node.lineno - 1]
        # Python counts columns in bytes.
        encoded = text.encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else len(encoded)
        start, end = (len(encoded[:at].decode(errors="ignore")) for at in (node.col_offset, end))
        return SourcePosition(self.file, node.lineno, start + 1, end - start, self.__name__, text)

    def _parsed(self) -> source.Definition:
        if self._definition is None:
            code = self.fn.__code__
            if code.co_flags & _HAS_VARKEYWORDS:
                place = code.co_filename, code.co_firstlineno
                raise CompilationError("a kernel function cannot take **kwargs", [place])
            texts = self._texts or source.texts_of(self.fn)
            self._definition = source.find_definition(self.fn, texts)
        return self._definition


def home_of(value: Any) -> str:
    """The name of the module that defines a function or a class."""
    # `__module__` comes second, since tilewright.compat changes it to suit PyTorch.
    namespace, module = getattr(value, "__globals__", None), getattr(value, "__module__", "")
    return str(namespace.get("__name__", module) if isinstance(namespace, dict) else module)


def is_ours(value: Any) -> bool:
    """Whether tilewright defines this function or class."""
    return home_of(value).startswith("tilewright.")
