"""Classes of the user's whose objects group values, and pass through loops and branches."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.ir.function import MISSING, HasJitMethods
from tilewright.language.constants import unwrap
from tilewright.language.values import Composite, boxed, describe, tensor, to_tensor, type_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, ClassVar


class Field:
    """One annotated name of an aggregate."""

    def __init__(self, name: str, annotation: Any, default: Any) -> None:
        self.name, self.default = name, default
        # An annotation may be a string that names what does not exist yet.
        kind = getattr(annotation, "__name__", str(annotation)).strip("'\"").rpartition(".")[2]
        self.is_constexpr, self.is_tensor = kind == "constexpr", kind == "tensor"

    def __get__(self, instance: Aggregate | None, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = instance.parts[list(instance.aggregate_fields).index(self.name)]
        if value is MISSING:
            raise AttributeError(f"the field {self.name} has not been set yet")
        return boxed(value)

    def accept(self, value: Any) -> Any:
        value = unwrap(value)
        if self.is_constexpr and isinstance(value, tensor):
            raise CompilationError(
                f"the field {self.name} is a tl.constexpr, found {describe(value)}"
            )
        return to_tensor(value) if self.is_tensor and isinstance(value, (int, float)) else value


class Aggregate(Composite, HasJitMethods):
    """The base of each class that `aggregate` makes. `parts` has the values of the fields."""

    aggregate_fields: ClassVar[dict[str, Field]] = {}
    _is_complete = False

    def __repr__(self) -> str:
        items = zip(self.aggregate_fields, self.parts)
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in items)})"

    def __setattr__(self, name: str, value: Any) -> None:
        field = _field(self, name, AttributeError)
        if self._is_complete:
            raise AttributeError(
                f"cannot assign to field {name!r} on immutable aggregate {type(self).__name__}; "
                "make a changed copy with tl.aggregate_replace"
            )
        vars(self)["parts"] = _replaced(self, {name: field.accept(value)})

    def is_like(self, other: Composite) -> bool:
        return type(self) is type(other)

    @property
    def type(self) -> Any:
        return type(self), type_of(self.parts)


def _field(instance: Aggregate, name: str, error: type[Exception] = TypeError) -> Field:
    if name not in instance.aggregate_fields:
        raise error(f"{type(instance).__name__} has no field {name!r}")
    return instance.aggregate_fields[name]


def _replaced(instance: Aggregate, changes: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(map(changes.get, instance.aggregate_fields, instance.parts))


def _set_fields(instance: Aggregate, /, *args: Any, **kwargs: Any) -> None:
    """The `__init__` of a class that has none."""
    fields, called = instance.aggregate_fields, type(instance).__name__
    if len(args) > len(fields):
        raise TypeError(f"{called} has {len(fields)} fields, found {len(args)} arguments")
    values = dict(zip(fields, args))
    for name in kwargs:
        if _field(instance, name).name in values:
            raise TypeError(f"{called} got two values for its field {name!r}")
    for name, value in {**values, **kwargs}.items():
        setattr(instance, name, value)


def _constructor(initialize: Callable[..., Any]) -> Callable[..., None]:
    def __init__(self: Aggregate, /, *args: Any, **kwargs: Any) -> None:
        if "parts" in vars(self):  # A subclass has called `super().__init__`.
            initialize(self, *args, **kwargs)
            return
        vars(self)["parts"] = (MISSING,) * len(self.aggregate_fields)
        initialize(self, *args, **kwargs)
        for field, value in zip(self.aggregate_fields.values(), self.parts):
            if value is MISSING and field.default is MISSING:
                raise TypeError(f"{type(self).__name__} needs a value for its field {field.name!r}")
            if value is MISSING:
                setattr(self, field.name, field.default)
        vars(self)["_is_complete"] = True

    return __init__


def aggregate(cls: Any) -> Any:
    """Makes a class whose objects group a kernel's values, much as a frozen dataclass does.

    Each annotated name is a field, and may have a default. One annotated `tl.constexpr` takes only
    compile-time values. The constructor takes the fields in order, unless the class has a plain
    `__init__` that sets them. Methods, operators included, may be jit or constexpr functions. The
    class may inherit from other aggregates.
    """
    if not isinstance(cls, type):
        raise TypeError(f"aggregate decorates a class, found {cls!r}")
    fields: dict[str, Field] = {}
    for base in reversed(cls.__bases__):
        if base is not object and not issubclass(base, Aggregate):
            raise TypeError(f"an aggregate can inherit only from aggregates, found {base.__name__}")
        fields.update(getattr(base, "aggregate_fields", {}))
    # Before Python 3.10, a class without annotations shows those of its base.
    for name, annotation in getattr(cls, "__annotations__", {}).items():
        inherited = fields[name].default if name in fields else MISSING
        fields[name] = Field(name, annotation, vars(cls).get(name, inherited))
    members = {
        **fields,
        **{name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")},
        "__annotations__": {},
        "__init__": _constructor(vars(cls).get("__init__", _set_fields)),
        "aggregate_fields": fields,
    }
    return type(cls.__name__, (cls, Aggregate), members)


def aggregate_replace(instance: Any, **changes: Any) -> Any:
    """A copy of an object of a `tw.aggregate` class, with new values for the named fields."""
    if not isinstance(instance, Aggregate):
        raise TypeError(f"aggregate_replace expects an aggregate instance, found {instance!r}")
    accepted = {name: _field(instance, name).accept(value) for name, value in changes.items()}
    return instance.with_parts(_replaced(instance, accepted))
