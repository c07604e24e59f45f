"""Writes tile IR as text, in MLIR's generic form. Knows nothing of the language's type rules."""

from __future__ import annotations

from _thread import _local

from tilewright.errors import CompilationError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator, Protocol, Sequence

    from tilewright.errors import SourcePosition

    class Source(Protocol):
        """A function whose syntax tree is being walked."""

        file: str

        def position_of(self, node: Any) -> SourcePosition: ...


MAX_OPERATIONS = 50_000
"""The most operations, statements, calls and unrolled iterations that one kernel may come to."""

_PLAIN_BYTES = frozenset(range(0x20, 0x7F)) - set(b'"\\')


def quote(text: str) -> str:
    """`text` as a string literal."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if b in _PLAIN_BYTES else f"\\{b:02X}" for b in data) + '"'


class Options:
    """What the IR depends on besides the kernel and its arguments.

    `debug` turns on `assert` and `tl.device_assert`. `capability` is the target's compute
    capability, such as 90. `dot_precision` is the `input_precision` of a float32 `tl.dot` that
    names none. `num_warps` is the launch's.

    For the simulator, `host_calls` is a list that gathers the Python which the kernel will call,
    and `runs_python` says whether that may be any function.
    """

    host_calls: list[Any] | None = None
    runs_python = False
    num_warps = 4

    def __init__(
        self, debug: bool = False, capability: int = 90, dot_precision: str | None = None
    ) -> None:
        self.debug, self.capability, self.dot_precision = debug, capability, dot_precision


class Value:
    """The name and the type of a value in the IR."""

    __slots__ = ("handle", "ir_type")

    def __init__(self, handle: str, ir_type: str) -> None:
        self.handle, self.ir_type = handle, ir_type


class Site:
    """A node of the user's source, and the call through which it was reached."""

    __slots__ = ("alias", "caller", "function", "node")

    def __init__(self, function: Source, node: Any, caller: Site | None) -> None:
        self.function, self.node, self.caller = function, node, caller
        self.alias = ""

    def positions(self) -> Iterator[SourcePosition]:
        site: Site | None = self
        while site:
            yield site.function.position_of(site.node)
            site = site.caller


class Region:
    """A block of operations. Inside `with region:`, the builder appends to it."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.arguments: list[Value] = []
        self.lines: list[str] = []
        self.renamed: list[tuple[Value, str]] = []

    def __enter__(self) -> Region:
        self.outer, self.builder.region = self.builder.region, self
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.region = self.outer
        while self.renamed:
            value, handle = self.renamed.pop()
            value.handle = handle

    def add_argument(self, ir_type: str) -> str:
        self.arguments.append(Value(self.builder.new_name(), ir_type))
        return self.arguments[-1].handle

    def rename(self, value: Value, handle: str) -> None:
        """Makes `value` stand for `handle` until this region is left."""
        self.renamed.append((value, value.handle))
        value.handle = handle

    def text(self) -> str:
        arguments = ", ".join(f"{value.handle}: {value.ir_type}" for value in self.arguments)
        label = f"^bb0({arguments}):\n" if arguments else ""
        return "{\n" + label + _indent(self.lines) + "}"


def _indent(lines: list[str]) -> str:
    return "  " + "\n".join(lines).replace("\n", "\n  ") + "\n" if lines else ""


class Builder:
    """Writes one function. Inside `with builder:`, it is this thread's `builder()`."""

    def __init__(self, options: Options, site: Site, inline: Callable[..., Any]) -> None:
        self.options = options
        self.site = site
        self.inline = inline
        """Walks a `KernelFunction` with positional and keyword arguments, and gives its result."""
        self.body = self.region = Region(self)
        self.depth = 0
        """The number of calls that are being walked."""
        self.scalars_only = False
        """Whether a function of single elements, such as a combiner, is being written."""
        self.positive: set[str] = set()
        """The scalars that are known to be above zero."""
        self.counts_its_warps = False
        """Whether the code depends on `options.num_warps`, which then is no longer a hint."""
        self._names = 0
        self._work = 0
        self._constants: dict[str, str] = {}
        self._locations: dict[str, str] = {}
        self._files: dict[str, str] = {}

    def __enter__(self) -> Builder:
        self._outer, _thread.builder = _thread.builder, self
        return self

    def __exit__(self, *_: object) -> None:
        _thread.builder = self._outer

    def new_name(self) -> str:
        self._names += 1
        return f"%{self._names}"

    def spend(self, work: int = 1) -> None:
        self._work += work
        if self._work > MAX_OPERATIONS:
            raise CompilationError(
                f"the kernel is too large: with its helpers inlined and its static loops unrolled, "
                f"it has more than {MAX_OPERATIONS} operations and statements. "
                "Use range() for long loops."
            )

    def constant(self, literal: str, ir_type: str) -> str:
        """A scalar constant. Each is written once, at the top of the function."""
        text = f'"arith.constant"() <{{value = {literal} : {ir_type}}}> : () -> {ir_type}'
        if text not in self._constants:
            self._constants[text] = self.new_name()
        return self._constants[text]

    def operation(
        self,
        name: str,
        operands: Sequence[Value] = (),
        results: Sequence[str] = (),
        properties: str = "",
        regions: Iterable[Region] = (),
        attributes: str = "",
    ) -> list[str]:
        """Appends an operation whose results have the types `results`, and gives their names."""
        self.spend()
        if self.scalars_only and not all(value.handle for value in operands):
            raise CompilationError("a function of single elements cannot compute with a block")
        handles = [self.new_name() for _ in results]
        text = f'"{name}"({", ".join([value.handle for value in operands])})'
        if handles:
            text = f"{', '.join(handles)} = {text}"
        if properties:
            text += f" <{{{properties}}}>"
        if regions:
            text += f" ({', '.join(region.text() for region in regions)})"
        if attributes:
            text += f" {{{attributes}}}"
        inputs = ", ".join([value.ir_type for value in operands])
        outputs = results[0] if len(results) == 1 else f"({', '.join(results)})"
        location = self.site.alias or self._locate(self.site)
        self.region.lines.append(f"{text} : ({inputs}) -> {outputs} loc({location})")
        return handles

    def define(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Value],
        properties: str = "",
        regions: Iterable[Region] = (),
        attributes: str = "",
    ) -> None:
        """Appends an operation, and makes `results`, which have no names yet, its results."""
        types = [result.ir_type for result in results]
        handles = self.operation(name, operands, types, properties, regions, attributes)
        for result, handle in zip(results, handles):
            result.handle = handle

    def _locate(self, site: Site) -> str:
        function = site.function
        if function.file not in self._files:
            self._files[function.file] = quote(function.file)
        line, column = site.node.lineno, site.node.col_offset + 1
        text = f"{self._files[function.file]}:{line}:{column}"
        if site.caller:
            text = f"callsite({text} at {site.caller.alias or self._locate(site.caller)})"
        site.alias = self._locations.setdefault(text, f"#loc{len(self._locations)}")
        return site.alias

    def module(self, name: str, argument_names: Sequence[str]) -> str:
        """The whole text, with the current site as the function's location."""
        location = self._locate(self.site)
        arguments = ", ".join(
            f"{value.handle}: {value.ir_type} {{tile.name = {quote(argument)}}} loc({location})"
            for value, argument in zip(self.body.arguments, argument_names)
        )
        constants = [f"{handle} = {op} loc({location})" for op, handle in self._constants.items()]
        body = _indent([*constants, *self.body.lines, f"return loc({location})"])
        aliases = "".join(f"{alias} = loc({text})\n" for text, alias in self._locations.items())
        marks = " attributes {tile.fixed_warps}" * self.counts_its_warps
        return f"{aliases}func.func @{name}({arguments}){marks} {{\n{body}}} loc({location})\n"


class _ThreadState(_local):
    builder: Builder | None = None


_thread = _ThreadState()


def is_compiling() -> bool:
    return _thread.builder is not None


def builder() -> Builder:
    """The builder of the kernel that this thread is compiling."""
    current = _thread.builder
    if current is None:
        raise RuntimeError("tilewright.language works only inside a function decorated with @jit")
    return current
