"""What a kernel has read of Python's state, which may change after it is compiled.

The frontend reports each variable and attribute as it reads it. Plain Python, such as a constexpr
function, cannot be followed as it runs, so all that it could *reach* counts: the globals, closure
variables and defaults of each function, the contents of each container and object, and those
attributes of modules and classes that any of the code names. The code of an installed package is
followed only if the kernel itself uses that package, since some are huge.

The result is a list of *guards*, which the launcher tests before it uses a kernel again:

    (dictionary, key, value)        dictionary.get(key, MISSING) is still value
    (function, arguments, value)    function(*arguments) is still value
"""

from __future__ import annotations

import functools
import os
import sys
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Iterable, Tuple

from tilewright import ir
from tilewright.frontend.structure import leaves
from tilewright.ir.function import MISSING, KernelFunction, home_of, is_ours
from tilewright.ir.source import fingerprint, nested_code
from tilewright.language.aggregates import Aggregate
from tilewright.language.constants import constexpr, unwrap
from tilewright.language.dtypes import dtype
from tilewright.language.values import Composite

Guard = Tuple[Any, Any, Any]

HOST_LIBRARIES = ("numpy", "torch", "jax", "cupy")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_CONTAINERS = (tuple, list, deque, Set, Mapping)
_FUNCTIONS = (FunctionType, MethodType, KernelFunction, functools.partial)
# A kernel cannot run these by applying an operator or a built-in function to an object.
_NO_OPERATORS = ("__init__", "__post_init__", "__new__", "__setattr__", "__delattr__", "__hash__")
# Settings that PyTorch keeps where Python cannot see them.
_TORCH_SETTINGS = (
    "are_deterministic_algorithms_enabled", "get_default_dtype", "get_float32_matmul_precision",
    "is_autocast_enabled", "is_grad_enabled",
)  # fmt: skip


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _is_marked(fn: FunctionType) -> bool:
    """Whether it is a constexpr function of the user's."""
    return hasattr(fn, "is_constexpr_function") and not is_ours(fn)


@functools.lru_cache(maxsize=None)
def _is_library(module: str) -> bool:
    """Whether the module's code is taken to keep no state that matters to a kernel."""
    package = _package_of(module)
    if package in (*HOST_LIBRARIES, "tilewright", "triton", *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return file.startswith(_STANDARD_LIBRARY) and "-packages" not in file and module != "__main__"


@functools.lru_cache(maxsize=None)
def _is_installed(package: str) -> bool:
    return "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")


def _is_fixed(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return _package_of(value.__name__) == "tilewright"
    return type(value) in _PLAIN or isinstance(value, (dtype, ir.Value, Composite))


def is_inlined(function: Any) -> bool:
    return type(function).__call__ is KernelFunction.__call__


def _has_operators(value: Any) -> bool:
    classes = [each for each in type(value).__mro__ if not _is_library(home_of(each))]
    members = [item for each in classes for item in vars(each).items() if item[0].endswith("__")]
    return any(
        name not in _NO_OPERATORS and isinstance(fn, FunctionType) and not _is_library(home_of(fn))
        for name, fn in members
    )


def _is_repeatable(first: Any, second: Any) -> bool:
    """Whether the launcher would take two results of one read for the same."""
    if type(first) is type(second) and type(first) in (int, float, str, bytes, MethodType):
        return True
    if type(first) is type(second) and isinstance(first, tuple):
        return len(first) == len(second) and all(map(_is_repeatable, first, second))
    return first is second


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """The globals that `code` reads, the modules that it imports, and all its names and strings."""
    import dis

    parts = list(nested_code(code))
    steps = [step for part in parts for step in dis.get_instructions(part)]
    words = [name for part in parts for name in part.co_names]
    for constant in (constant for part in parts for constant in part.co_consts):
        items = constant if isinstance(constant, tuple) else (constant,)
        words += [item for item in items if isinstance(item, str)]
    return (
        [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")],
        [step.argval for step in steps if step.opname == "IMPORT_NAME"],
        words,
    )


class Dependencies:
    """Collects the guards of one compilation."""

    def __init__(self, kernel: KernelFunction) -> None:
        self._guards: dict[tuple[int, Any], Guard] = {}
        # Each of these keeps its objects alive, so that their ids stay theirs.
        self._admitted: dict[int, tuple[Any, Any]] = {}
        self._reached: dict[int, Any] = {}
        self._pending: deque[Any] = deque()
        self._namespaces: list[Any] = []
        self._names: dict[str, None] = {}
        self._facts: list[tuple[str, Any]] = []
        self._packages = {_package_of(home_of(kernel.fn))}

    # What the frontend reads itself

    def variable(self, namespace: dict[str, Any], name: str) -> Any:
        """A global, or `MISSING`."""
        value = namespace.get(name, MISSING)
        self._guards.setdefault((id(namespace), name), (namespace, name, value))
        return value

    def cell(self, cell: Any) -> Any:
        """A variable of an enclosing function, or `MISSING`."""
        try:
            return self._read(getattr, cell, "cell_contents")
        except ValueError:
            return MISSING

    def attribute(self, owner: Any, name: str) -> Any:
        """An attribute as the kernel holds it, or `MISSING`."""
        if isinstance(owner, Aggregate) and name not in owner.aggregate_fields:
            self.reach(type(owner), name)
        is_frozen = _is_fixed(owner) or type(owner) is tuple
        if is_frozen or name in getattr(type(owner), "_fields", ()):
            return unwrap(getattr(owner, name, MISSING))
        if isinstance(owner, ModuleType) and name in vars(owner):
            return self.admit(self.variable(vars(owner), name))
        value = getattr(owner, name, MISSING)
        if isinstance(owner, Enum) and name in ("name", "value"):
            return self.admit(value)
        # A property may write IR or make a new object, so the launcher must not run it.
        is_stored = not isinstance(getattr(type(owner), name, None), property)
        if is_stored and _is_repeatable(value, getattr(owner, name, MISSING)):
            self._read(getattr, owner, name, MISSING)
        else:
            self.reach(owner, name)
        return self.admit(value)

    def admit(self, value: Any) -> Any:
        """A value from outside as the kernel holds it. Watches what needs no attribute to read."""
        if isinstance(value, Aggregate):
            self.reach(value)
        if (
            value is MISSING
            or _is_fixed(value)
            or isinstance(value, ModuleType)
            or is_inlined(value)
        ):
            return value
        if id(value) not in self._admitted:
            self._admitted[id(value)] = value, unwrap(value)
            if isinstance(value, constexpr):
                self.admit(self.variable(vars(value), "value"))
            elif isinstance(value, _CONTAINERS) and value is not os.environ:
                for item in self._contents(value):
                    self.admit(item)
            elif not isinstance(value, type) and hasattr(type(value), "__getitem__"):
                self.reach(value)
            if isinstance(value, _FUNCTIONS) or _has_operators(value):
                self.reach(value)
        return self._admitted[id(value)][1]

    def admit_argument(self, value: Any) -> Any:
        """Like `admit`, but the launcher's key already holds the contents of sequences."""
        value = unwrap(value)
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, tuple):
                pending += item
            if not isinstance(item, tuple) or _has_operators(item):
                self.admit(item)
        return value

    def reach(self, *values: Any) -> None:
        """Plain Python has been given these, or has been run for them."""
        self._pending += values
        self._packages.update(_package_of(home_of(value)) for value in values)

    def guards(self) -> tuple[Guard, ...]:
        """Looks at what was reached only now, after any imports and caching that its code did."""
        self._walk()
        return tuple(self._guards.values())

    # What plain Python can reach

    def _read(self, function: Any, *arguments: Any) -> Any:
        value = function(*arguments)
        key = id(arguments[0] if arguments else function), (function, *arguments[1:2])
        self._guards.setdefault(key, (function, arguments, value))
        return value

    def _is_followed(self, module: str) -> bool:
        package = _package_of(module)
        return not _is_library(module) and (package in self._packages or not _is_installed(package))

    def _found(self, label: str, value: Any) -> None:
        if value is not MISSING:
            self._facts.append((label, value))
            self._pending.append(value)

    def _walk(self) -> None:
        searched: list[int] = []
        while self._pending:
            while self._pending:
                value = self._pending.popleft()
                if isinstance(value, str):
                    self._names[value] = None
                if isinstance(value, Aggregate):
                    self._found("class", type(value))
                    for name, part in zip(value.aggregate_fields, value.parts):
                        self._found(name, part if not leaves(part) else MISSING)
                if not _is_fixed(value) and id(value) not in self._reached:
                    self._reached[id(value)] = value
                    self._open(value)
            names = list(self._names)
            searched += [0] * (len(self._namespaces) - len(searched))
            for at, owner in enumerate(self._namespaces):
                self._search(owner, names[searched[at] :])
                searched[at] = len(names)

    def _contents(self, container: Any) -> Iterable[Any]:
        if isinstance(container, Mapping):
            return (*self._read(tuple, container), *self._read(tuple, container.values()))
        is_frozen = isinstance(container, (tuple, frozenset))
        items = tuple(container) if is_frozen else self._read(tuple, container)
        return sorted(items, key=repr) if isinstance(container, Set) else items

    def _open(self, value: Any) -> None:
        if isinstance(value, KernelFunction):
            self._open_kernel_function(value)
        elif isinstance(value, FunctionType):
            self._open_function(value)
        elif isinstance(value, (ModuleType, type)):
            self._open_namespace(value)
        elif value is os.environ:
            # Its own dictionary is read in a hundredth of the time.
            self._contents(vars(value)["_data"])
        elif isinstance(value, constexpr):
            self._found("value", self.variable(vars(value), "value"))
        else:
            self._open_object(value)

    def _open_kernel_function(self, function: KernelFunction) -> None:
        if not function.is_library:
            if is_inlined(function):
                self._facts.append(("source", function.src))
            else:
                self._facts.append(("code", repr(fingerprint(function.fn.__code__))))
            self._facts += [(each.name, each.annotation) for each in function.params]
            self._open_code(function.fn)
            for parameter in function.params:
                self._found(parameter.name, parameter.default)

    def _open_function(self, fn: FunctionType) -> None:
        if fn is os.getenv:
            self._found("environment", os.environ)
        elif not (self._is_followed(home_of(fn)) or _is_marked(fn)):
            self._found("wrapped", vars(fn).get("__wrapped__", MISSING))
        elif not (fn.__code__.co_filename == "<string>" and fn.__name__.endswith("__")):
            # What `dataclass` writes reads only the object's fields.
            self._facts.append(("code", repr(fingerprint(self._read(getattr, fn, "__code__")))))
            self._open_code(fn)
            self._namespaces.append(fn)
            for name in ("__defaults__", "__kwdefaults__"):
                self._found(name, self._read(getattr, fn, name))

    def _open_code(self, fn: FunctionType) -> None:
        variables, imports, words = _names_in(fn.__code__)
        self._names.update(dict.fromkeys(words))
        self._packages.add(_package_of(home_of(fn)))
        for name in (*variables, *(words if "globals" in variables else ())):
            self._found(name, self.variable(fn.__globals__, name))
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or ()):
            self._found(name, self.cell(cell))
        package = fn.__globals__.get("__package__")
        for name in imports:
            for spelling in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
                self._found(spelling, sys.modules.get(spelling, MISSING))

    def _open_namespace(self, owner: Any) -> None:
        is_class = isinstance(owner, type)
        is_library = not self._is_followed(home_of(owner) if is_class else owner.__name__)
        if is_class and is_library:
            return
        self._namespaces.append(owner)
        if not is_library:
            self._read(len, vars(owner))  # For `hasattr`, and `getattr` with a default.
            for name, member in list(vars(owner).items()):
                is_implicit = name.endswith("__") if is_class else name == "__getattr__"
                if is_implicit and isinstance(member, (FunctionType, KernelFunction)):
                    self._found(name, member)
            self._pending += owner.__bases__ if is_class else ()

    def _open_object(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, _CONTAINERS):
            for item in self._contents(value):
                self._found("item", item)
        elif hasattr(kind, "tobytes") or kind is bytearray:
            reader = bytes if kind is bytearray else kind.tobytes
            self._facts.append(("bytes", self._read(reader, value)))
        elif hasattr(kind, "is_inference") and not value.is_inference():
            self._read(getattr, value, "_version")  # PyTorch counts the writes to a tensor.
        for name in _parts_of(value):
            self._found(name, getattr(value, name, MISSING))
        self._pending.append(kind)
        if not self._is_followed(home_of(kind)):
            self._namespaces.append(value)
            return
        if hasattr(value, "__dict__"):
            self._found("attributes", vars(value))
        for name, member in (item for each in kind.__mro__ for item in vars(each).items()):
            if isinstance(member, MemberDescriptorType):
                self._found(name, self._read(getattr, value, name, MISSING))

    def _search(self, owner: Any, names: list[str]) -> None:
        """Follows those of an owner's attributes that are among `names`."""
        stored = getattr(owner, "__dict__", {})
        kind = type(owner)
        is_dynamic = hasattr(kind, "__getattr__") and not isinstance(owner, type)
        for name in names:
            if name in stored and isinstance(owner, type):
                self._found(name, self._read(_class_member, stored, name))
            elif name in stored:
                self._found(name, self.variable(stored, name))
                if name in _TORCH_SETTINGS and owner is sys.modules.get("torch"):
                    self._found(name, self._read(stored[name]))
            elif is_dynamic and (isinstance(owner, ModuleType) or not hasattr(kind, name)):
                self._search_dynamic(owner, name)

    def _search_dynamic(self, owner: Any, name: str) -> None:
        """For such settings as `torch.backends.cuda.matmul.allow_tf32`."""
        try:
            is_plain = type(getattr(owner, name)) in _PLAIN
        except Exception:  # The name was only a guess.
            return
        if is_plain:
            self._found(name, self._read(getattr, owner, name, MISSING))

    # The same, as text

    def description(self) -> str:
        """What was reached, in words that mean the same in another process."""
        self._walk()
        if id(os.environ) in self._reached:
            self._facts += [(n, os.environ[n]) for n in sorted(os.environ) if n in self._names]
        numbers = {key: number for number, key in enumerate(self._reached)}
        return "\0".join(
            f"{label}={_describe(value)}@{numbers.get(id(value))}" for label, value in self._facts
        )


def cache_key(function: KernelFunction, settings: tuple[Any, ...] = ()) -> str:
    """A hash of the source, of all that it can reach, and of the settings that change it."""
    import hashlib

    reached = Dependencies(function)
    reached.reach(function)
    text = repr((function.__qualname__, settings, reached.description()))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


_class_member = type(vars(object)).get


def _parts_of(value: Any) -> tuple[str, ...]:
    """The attributes through which one of Python's wrappers calls."""
    if isinstance(value, functools.partial):
        return "func", "args", "keywords"
    if isinstance(value, (property, functools.cached_property)):
        return "fget", "func"
    if callable(value) or isinstance(value, (classmethod, staticmethod)):
        return ("__func__", "__self__", "__wrapped__") * _is_library(home_of(type(value)))
    return ()


def _describe(value: Any) -> str:
    kind = type(value)
    if kind in _PLAIN or isinstance(value, dtype):
        return str(fingerprint(value))
    if isinstance(value, (ModuleType, type)) or (callable(value) and hasattr(value, "__name__")):
        return value.__name__
    if isinstance(value, _CONTAINERS):
        return kind.__name__ + ("" if value is os.environ else str(len(value)))
    shown = repr(value) if isinstance(value, _PLAIN) or home_of(kind) in HOST_LIBRARIES else ""
    return kind.__name__ + ("" if " at 0x" in shown else shown)
