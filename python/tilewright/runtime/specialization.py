"""A kernel for one set of types, constants and options, and its variants."""

from __future__ import annotations

import functools

from tilewright import _runtime
from tilewright.errors import OutOfResources
from tilewright.runtime import cache, devices
from tilewright.runtime.compiled import CompiledKernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from tilewright.frontend.program import Program
    from tilewright.ir.function import KernelFunction
    from tilewright.runtime.options import LaunchOptions


def _compiler() -> Any:
    """Loaded only when the disk cache lacks something, since it is large."""
    from tilewright import _compiler

    return _compiler


class Specialization:
    """Holds the tile IR, and compiles a variant of it for each set of facts about the arguments.

    `signature` has the name of each parameter's type, and `constants` each constexpr's value.
    No lock is taken: threads that race each do the work, and all keep the first result.
    """

    frontend_arguments: Sequence[Any] | None = None
    _variant_type: type[CompiledKernel] = CompiledKernel

    def __init__(
        self,
        function: KernelFunction,
        program: Program,
        constants: dict[str, Any],
        options: LaunchOptions,
        signature: dict[str, Any] | None = None,
    ) -> None:
        self.function, self.constants, self.options = function, constants, options
        self.ir, self.arguments, self.signature = (
            program.ir_text,
            program.arguments,
            signature or {},
        )
        self.is_cooperative, self.may_start_early = options.is_cooperative, options.may_start_early
        self._ir_hash = cache.digest(self.ir, options.libdevice_contents())
        self._packed_options = options.for_compiler('"tile.inline_asm"' in self.ir)
        self._interface = b""
        self._narrower: dict[str, bytes] = {}
        self._variants: dict[bytes, CompiledKernel] = {}
        self._refusals: dict[bytes, tuple[int, int, str]] = {}
        self.derived: dict[Any, Any] = {}
        """What `gradients` has made of it."""

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for specialisations that make the same code and launch it in the same way."""
        how = self.options.place, self.is_cooperative, self.may_start_early
        what = repr((self.arguments, self.constants)), self.options.num_stages
        return self._ir_hash, self._packed_options, how, what, tuple(self.options.host_calls or ())

    @property
    def interface(self) -> bytes:
        """What the kernel does with its arguments, and which facts the compiler asks about."""
        # Before Python 3.12, `cached_property` would let only one thread inspect at a time.
        self._interface = self._interface or cache.cached(
            "interface", self._ir_hash, lambda: _compiler().inspect(self.ir)
        )
        return self._interface

    @functools.cached_property
    def uses(self) -> list[tuple[bool, bool]]:
        """For each run-time argument, whether the kernel reads it and whether it writes it."""
        return _runtime.unpack_interface(self.interface)

    @property
    def multiprocessors(self) -> int:
        """Where the code is made for no device, those of a well-known card."""
        if self.options.place >= devices.HOST:
            return devices.device_at(self.options.place).multiprocessors
        from tilewright.inspection.gpus import architecture_of

        return architecture_of(self.options.target.capability).multiprocessors

    @property
    def counts_waves(self) -> bool:
        """Only persistent kernels gain from knowing of one wave, and they must be sure of it."""
        return self.options.place >= devices.HOST and self.options.target.has_tensor_maps

    def variant(self, facts: bytes) -> CompiledKernel:
        """Compiles one only if the facts are new in a way that can change the code."""
        facts = _runtime.narrow_facts(facts, self._interface_given(facts))
        if facts in self._refusals:
            raise OutOfResources(*self._refusals[facts])
        return self._ready_variant(facts) or self._add_variant(facts)

    @functools.cached_property
    def as_for_gpu(self) -> Specialization:
        """The same kernel as a GPU gets it, without the checks, but loaded on the simulator."""
        import copy

        from tilewright.frontend.kernel import generate
        from tilewright.frontend.program import Program

        chosen = copy.copy(self.options)
        chosen.place, chosen.host_calls = devices.HOST, None
        chosen.checked, chosen.debug = False, chosen.asks_for_debug
        program = Program(self.function.__name__, self.ir, self.arguments, ())
        if self.frontend_arguments is not None:
            program = generate(self.function, self.frontend_arguments, chosen.for_frontend())
        return Specialization(self.function, program, self.constants, chosen, self.signature)

    def trace(self, facts: bytes, listed: Sequence[str]) -> list[tuple[str, float, str]]:
        """Compiles a variant again. Gives each step's name, its time and, if listed, its code."""
        return _compiler().trace(self.ir, facts, self._packed_options, list(listed))

    def _interface_given(self, facts: bytes) -> bytes:
        """The compiler asks for fewer divisors once it knows which axes are contiguous."""
        if not _runtime.asks_for_ones(self.interface):
            return self.interface
        ones = [is_one for _, is_one, *_ in _runtime.unpack_facts(facts)["arguments"]]
        key = cache.digest(self._ir_hash, bytes(ones))
        if key not in self._narrower:
            self._narrower[key] = cache.cached(
                "interface", key, lambda: _compiler().inspect(self.ir, ones)
            )
        return self._narrower[key]

    def _ready_variant(self, facts: bytes) -> CompiledKernel | None:
        return self._variants.get(facts)

    def _add_variant(self, facts: bytes) -> CompiledKernel:
        try:
            return self._variants.setdefault(facts, self._load_or_compile(facts))
        except OutOfResources as error:
            self._refusals[facts] = error.required, error.limit, error.name
            raise

    def _key(self, facts: bytes) -> str:
        return cache.digest(self._ir_hash, facts, self._packed_options)

    def _compile(self, facts: bytes) -> bytes:
        return _compiler().compile(self.ir, facts, self._packed_options)

    def _load_or_compile(self, facts: bytes) -> CompiledKernel:
        key = self._key(facts)
        code = cache.cached("kernel", key, functools.partial(self._compile, facts))
        device = devices.device_at(self.options.place)
        compiled = self._variant_type(self, facts, key, _runtime.Kernel(code, device))
        # The target may be one with more shared memory than the GPU that runs its code.
        if self.options.place >= 0 and compiled.metadata.shared > device.max_shared_bytes:
            raise OutOfResources(compiled.metadata.shared, device.max_shared_bytes, "shared memory")
        return compiled
