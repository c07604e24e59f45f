"""Tells PyTorch which arguments a user's kernel reads and writes.

PyTorch finds that out by building Triton's IR and walking it. It is shown a function that has only
loads and stores of its arguments, by what our compiler found.
"""

from __future__ import annotations

from typing import Any, Callable, Container, Sequence, Tuple

from tilewright.runtime import arrays, launches
from tilewright.tools import TensorDescriptor

Path = Tuple[int, ...]


class _Value:
    def id(self) -> int:
        return id(self)


class _Body(_Value):
    """The function's only block, and its only region."""

    def __init__(self) -> None:
        self.arguments: list[_Value] = []

    def get_num_arguments(self) -> int:
        return len(self.arguments)

    def get_argument(self, at: int) -> _Value:
        return self.arguments[at]

    def get_parent(self) -> _Body:
        return self


class _Operation:
    def __init__(self, name: str, block: _Body | None, operands: Sequence[_Value] = ()) -> None:
        self.name, self.block, self.operands = name, block, operands

    def get_name(self) -> str:
        return self.name

    def get_block(self) -> _Body | None:
        return self.block

    def get_num_operands(self) -> int:
        return len(self.operands)

    def get_operand(self, at: int) -> _Value:
        return self.operands[at]

    def get_num_results(self) -> int:
        return 0

    def get_num_regions(self) -> int:
        return 0


class Module(_Operation):
    """The IR's only function."""

    def __init__(self, symbol: str) -> None:
        super().__init__("tt.func", None)
        self.symbol, self.body = symbol, _Body()
        self.operations = [_Operation("tt.return", self.body)]

    def add_argument(self, is_read: bool = False, is_written: bool = False) -> None:
        argument = _Value()
        self.body.arguments.append(argument)
        # A lone store would let Inductor fuse into it, and there may be more than one.
        for name in ["tt.load"] * is_read + ["tt.store"] * 2 * is_written:
            self.operations.insert(0, _Operation(name, self.body, [argument]))

    def get_num_regions(self) -> int:
        return 1

    def get_region(self, at: int) -> _Body:
        return self.body

    def get_str_attr(self, name: str) -> str:
        return self.symbol

    def verify(self) -> bool:
        return True

    def walk(self, visit: Callable[[_Operation], None]) -> None:
        for operation in (*self.operations, self):
            visit(operation)


def summarize(
    kernel_name: str, kernel: Any, examples: dict[str, Any], constants: Container[str]
) -> Module:
    [launch] = launches.record(lambda: kernel[1,](**examples), compiles=False)
    uses = {tensor.name: (tensor.is_read, tensor.is_written) for tensor in launch.tensors}
    module = Module(kernel_name)
    for name, example in examples.items():
        if name in constants:
            continue
        module.add_argument(*uses.get(name, ()))
        # Triton follows a descriptor with its sizes and strides.
        for _ in range(2 * len(example.shape) if isinstance(example, TensorDescriptor) else 0):
            module.add_argument()
    return module


def mangle_type(arg: Any, specialize: bool = False) -> str:
    """The entry for `arg` in a signature."""
    if isinstance(arg, TensorDescriptor):
        return f"tensordesc<{mangle_type(arg.base)[1:]}{list(arg.block_shape)}>"
    if hasattr(arg, "data_ptr") or arrays.describe(arg):
        return f"*{arrays.address_and_dtype(arg)[1].short_name}"
    if isinstance(arg, (bool, float)):
        return "u1" if isinstance(arg, bool) else "fp32"
    if isinstance(arg, int) and not (specialize and arg == 1):
        return "i32" if -(2**31) <= arg < 2**31 else "i64" if arg < 2**63 else "u64"
    return "constexpr"


# PyTorch calls these on its way. There are no dialects to load, and hints change no access.


def context() -> None:
    pass


def load_dialects(context: None) -> None:
    pass


def native_specialize_impl(backend: Any, value: Any, *_: bool) -> tuple[str, None]:
    return mangle_type(value), None


def find_paths_if(
    values: Any, predicate: Callable[[Path, Any], Any], path: Path = ()
) -> list[Path]:
    """The indices that lead to each chosen leaf of nested tuples and lists."""
    if not isinstance(values, (tuple, list)):
        return [path] if predicate(path, values) else []
    below = (find_paths_if(item, predicate, (*path, at)) for at, item in enumerate(values))
    return [found for paths in below for found in paths]


def get_iterable_path(values: Any, path: Sequence[int]) -> Any:
    return get_iterable_path(values[path[0]], path[1:]) if path else values
