"""The backward kernel that the compiler derives from a forward one."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from tilewright import _compiler
from tilewright.frontend.program import Program
from tilewright.gradients.kernels import FlatKernel
from tilewright.gradients.shadows import Kind, element_of
from tilewright.language import dtypes
from tilewright.runtime import cache, devices
from tilewright.runtime.options import LaunchOptions
from tilewright.runtime.specialization import Specialization

_BYTES = dtypes.pointer_type(dtypes.int8)
_TAPE_ARGUMENTS = [
    ("tape", _BYTES),
    ("scratch", _BYTES),
    *((name, dtypes.int32) for name in ("slots", "grid[0]", "grid[1]", "grid[2]")),
    ("first_program", dtypes.int64),
]


class Request(NamedTuple):
    """`GradientRequest` in Gradient.h. `product` is the type of its gradient, if that is stored."""

    kinds: tuple[Kind, ...]
    stale: tuple[bool, ...]
    iterations: tuple[int, ...]
    always_holds: tuple[bool, ...]
    foldable_axes: tuple[int, ...]
    product: dtypes.dtype | None
    tape_holds_all: bool
    has_saved: bool


class Derived:
    """For any place and settings. `Backward` in Gradient.h describes it."""

    def __init__(self, forward: Specialization, request: Request) -> None:
        plain = (*request[:5], request.product is not None, *request[6:])

        def derive() -> bytes:
            return json.dumps(_compiler.differentiate(forward.ir, *plain)).encode()

        found = cache.cached("backward", cache.digest(forward.ir, json.dumps(plain)), derive)
        ir, self.slot_bytes, self.scratch_bytes, *schedule = json.loads(found)
        self.folded_axis, self.warps, self.registers = schedule
        arguments = [*forward.arguments, *self._added_arguments(forward, request)]
        program = Program(f"{forward.function.__name__}_backward", ir, arguments, ())

        def specialize(given: dict[str, Any], place: int) -> Specialization:
            chosen = LaunchOptions(given, place, debug=False)
            return Specialization(forward.function, program, forward.constants, chosen)

        self.kernel = FlatKernel(program.name, arguments, specialize)
        uses = specialize({}, devices.HOST).uses
        self.does_anything = any(is_written for _, is_written in uses)
        of_shadows = iter(uses[len(request.kinds) :])
        self.uses_shadow = [bool(kind) and any(next(of_shadows)) for kind in request.kinds]
        names = [name for name, _ in arguments]
        self.takes_product = request.product is not None
        self.stores_product = self.takes_product and any(uses[names.index("product.grad")])

    @staticmethod
    def of(forward: Specialization, request: Request) -> Derived:
        if request not in forward.derived:
            forward.derived[request] = Derived(forward, request)
        return forward.derived[request]

    def _added_arguments(self, forward: Specialization, request: Request) -> list[tuple[str, Any]]:
        shadowed = [(*each, kind) for each, kind in zip(forward.arguments, request.kinds) if kind]
        pointers = [(f"{name}.grad", element_of(p.element_ty, kind)) for name, p, kind in shadowed]
        pointers += [
            (f"{x}.picks", dtypes.int64) for x, _, kind in shadowed if kind == Kind.PATCHED
        ]
        if request.product is not None:
            pointers.append(("product.grad", request.product))
        added: list[tuple[str, Any]] = [(name, dtypes.pointer_type(x)) for name, x in pointers]
        added += _TAPE_ARGUMENTS if self.slot_bytes or self.scratch_bytes else []
        return added if self.folded_axis is None else [*added, ("programs", dtypes.int32)]
