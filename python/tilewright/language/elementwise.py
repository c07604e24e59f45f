"""The user's own operations on each element: in PTX, or as a function of scalars."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.combining import apply_to_elements
from tilewright.language.conversion import common_shape, expand
from tilewright.language.operators import minimum
from tilewright.language.placing import pick, positions, resize
from tilewright.language.shapes import join, reshape
from tilewright.language.values import (
    TRITON_MAX_TENSOR_NUMEL,
    as_tuple,
    describe,
    expect_dtype,
    expect_int,
    padded_shape,
    tensor,
    to_tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

_REGISTER_KINDS = "bchrfld"


def _expect_pack(pack: Any) -> int:
    pack = expect_int(pack, "pack")
    if not 1 <= pack <= TRITON_MAX_TENSOR_NUMEL or pack & (pack - 1):
        raise CompilationError(f"pack must be a power of two that fits in a block, found {pack}")
    return pack


def _register_count(values: Sequence[tensor], pack: int) -> int:
    widths = [value.dtype.primitive_bitwidth for value in values]
    return sum(pack // min(pack, max(1, 32 // width)) for width in widths)


def _check_constraints(asm: str, constraints: str, outputs: int, inputs: int) -> None:
    import re

    entries = [entry.strip() for entry in constraints.split(",") if entry.strip()]
    operands = [entry for entry in entries if not re.fullmatch(r"~\{\w+\}", entry)]
    for entry in operands:
        tied = entry.isdigit() and int(entry) < outputs
        if not tied and not re.fullmatch(f"(=&?)?[{_REGISTER_KINDS}]", entry):
            raise CompilationError(
                f"a constraint must name one of the register kinds {', '.join(_REGISTER_KINDS)}, "
                f"with = before it for a result, found {entry!r}"
            )
    if [entry[0] == "=" for entry in operands] != [True] * outputs + [False] * inputs:
        raise CompilationError(
            f"expected constraints for {outputs} result and then {inputs} argument registers, "
            f"found {constraints!r}"
        )
    for match in re.finditer(r"\$(?:\$|\{:uid\}|(\d+)|\{(\d+)\}|(.?))", asm):
        number = match[1] or match[2]
        if match[3] is not None or (number and int(number) >= len(operands)):
            raise CompilationError(
                f"the assembly has the operands $0 to ${len(operands) - 1}, found {match[0]!r}"
            )


def inline_asm_elementwise(
    asm: str, constraints: str, args: Any, dtype: Any, is_pure: bool, pack: int
) -> Any:
    """Runs PTX on `pack` elements of the broadcast `args` at a time.

    `$0`, `$1`, ... name the results' registers and then the arguments', and `constraints` has an
    LLVM constraint for each, such as "=r,r". Elements narrower than 32 bits share a register.
    `dtype` is the result's, or a tuple for several results. Without `is_pure`, the code is never
    dropped or merged, and the sizes must be powers of two.
    """
    if not (isinstance(asm, str) and isinstance(constraints, str)):
        raise CompilationError(
            f"asm and constraints must be strings, found {describe((asm, constraints))}"
        )
    pack, shape = _expect_pack(pack), common_shape(*as_tuple(args))
    if padded_shape(shape) != shape and not is_pure:
        raise CompilationError(
            f"assembly with side effects needs sizes that are powers of two, found {list(shape)}"
        )
    operands = [expand(to_tensor(each), shape) for each in as_tuple(args)]
    results = [tensor("", expect_dtype(each), shape) for each in as_tuple(dtype)]
    if not results:
        raise CompilationError("assembly needs at least one result, which it may leave unwritten")
    _check_constraints(asm, constraints, *(_register_count(x, pack) for x in (results, operands)))
    constraints = ",".join(filter(None, "".join(constraints.split()).split(",")))
    properties = f"text = {ir.quote(asm)}, constraints = {ir.quote(constraints)}"
    properties += f", pack = {pack} : i32{', pure' if is_pure else ''}"
    ir.builder().define("tile.inline_asm", operands, results, properties)
    return tuple(results) if isinstance(dtype, (tuple, list)) else results[0]


def _stack(columns: Sequence[tensor]) -> tensor:
    """The blocks side by side, along new last axes of size 2."""
    if len(columns) == 1:
        return columns[0]
    return join(_stack(columns[0::2]), _stack(columns[1::2]))


def _in_packs(block: tensor, pack: int) -> tensor:
    """One in each row. The last element fills up the last."""
    flat = reshape(block, -1)
    if missing := -flat.numel % pack:
        flat = pick(flat, minimum(positions((flat.numel + missing,), 0), flat.numel - 1), 0)
    return reshape(flat, -1, pack)


def map_elementwise(scalar_fn: Any, *args: Any, pack: int = 1) -> Any:
    """Calls a jit function on each element of the broadcast `args`. It may branch and loop.

    The function returns a scalar or a tuple of them. With `pack`, it takes that many elements of
    the first argument, then of the next, and returns that many of each result.
    """
    pack, shape = _expect_pack(pack), common_shape(*args)
    if not shape and pack == 1:
        return scalar_fn(*map(to_tensor, args))
    blocks = [expand(to_tensor(each), shape) for each in args]
    if not blocks or blocks[0].numel < pack:
        raise CompilationError(f"pack={pack} needs that many elements, found shape {list(shape)}")
    sources = blocks
    if pack > 1:
        packs = [_in_packs(block, pack) for block in blocks]
        sources = [each[:, at] for each in packs for at in range(pack)]

    def body(*scalars: tensor) -> list[tensor]:
        results = [to_tensor(each) for each in as_tuple(scalar_fn(*scalars))]
        if not results or len(results) % pack:
            raise CompilationError(f"expected {pack} scalars for each result, found {len(results)}")
        return results

    parameters = [source.dtype for source in sources]
    results = apply_to_elements("tile.map", sources, body, parameters, sources[0].shape)
    if pack > 1:
        stacked = [_stack(results[at : at + pack]) for at in range(0, len(results), pack)]
        results = [reshape(resize(reshape(x, -1), (blocks[0].numel,)), shape) for x in stacked]
    return results[0] if len(results) == 1 else tuple(results)
