"""What a launch returns."""

from __future__ import annotations

import functools
from types import SimpleNamespace

from tilewright import _runtime
from tilewright.errors import CompilationError, DriverError
from tilewright.runtime import cache, devices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Mapping, Protocol, Sequence

    from tilewright.inspection.explanation import Remark
    from tilewright.language.dtypes import dtype
    from tilewright.runtime.options import LaunchOptions

    class Family(Protocol):
        """What a variant knows of the `Specialization` that made it."""

        function: Any
        constants: dict[str, Any]
        options: LaunchOptions
        ir: str
        arguments: list[tuple[str, dtype]]

        @property
        def interface(self) -> bytes: ...
        @property
        def as_for_gpu(self) -> Family: ...
        @property
        def counts_waves(self) -> bool: ...
        def variant(self, facts: bytes) -> CompiledKernel: ...
        def trace(self, facts: bytes, listed: Sequence[str]) -> list[tuple[str, float, str]]: ...


_WORD_BYTES = 4
_ELF_MAGIC = b"\x7fELF"


class CompiledKernel:
    """One variant of a kernel, compiled for one device.

    `name` is its entry in the PTX, and `hash` its key in the disk cache. `metadata` has `shared`
    (bytes), `threads`, `cluster_size`, `target`, `num_warps`, `num_stages` and `num_ctas`.
    `statistics` has the memory traffic of each line in its last simulated launch.
    """

    def __init__(
        self, specialization: Family, facts: bytes, key: str, kernel: _runtime.Kernel
    ) -> None:
        self.specialization, self.facts, self._kernel = specialization, facts, kernel
        self.name, self.hash = kernel.entry, key
        self.statistics: list[dict[str, Any]] = []
        self._last_grid: tuple[int, int, int] | None = None
        options, plan = specialization.options, kernel.plan
        self.metadata = SimpleNamespace(
            name=self.name,
            hash=key,
            target=options.target.name,
            shared=plan["shared_bytes"],
            threads=plan["threads"],
            cluster_size=plan["cluster_size"],
            num_warps=options.num_warps,
            num_stages=options.num_stages,
            num_ctas=options.num_ctas,
        )

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.name} for {self.metadata.target}>"

    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        """Launches with this kernel's options, and with its constexprs unless they are given.

        Arguments for which this variant would be wrong get the variant that is right for them.
        """
        specialization = self.specialization
        function, constants = specialization.function, specialization.constants
        run_time = [name for name in function.arg_names if name not in constants]

        def launch(*args: Any, **kwargs: Any) -> CompiledKernel:
            names = run_time if len(args) <= len(run_time) else function.arg_names
            if len(args) > len(names):
                raise TypeError(f"{self.name} takes {len(names)} arguments, but got {len(args)}")
            named = {
                **specialization.options.given,
                **constants,
                **dict(zip(names, args)),
                **kwargs,
            }
            return function[grid](**named)

        return launch

    @functools.cached_property
    def asm(self) -> Mapping[str, Any]:
        """The code at each level: "source" (the frontend's IR), the phases, "ptx" and "cubin"."""
        from tilewright.inspection.listing import Listings

        source, ptx = self.specialization.ir, self._kernel.ptx
        trace = functools.partial(self.specialization.trace, self.facts)
        return Listings(source, ptx, trace, self._cubin, lambda: self._can_assemble)

    @property
    def remarks(self) -> list[Remark]:
        """What `explain` shows beside the source."""
        from tilewright.inspection.explanation import remarks_of

        return remarks_of(self._kernel)

    @property
    def n_regs(self) -> int:
        """Each thread's registers. With neither a GPU nor `ptxas`, the most that it may have."""
        return self._resource_use[0]

    @property
    def n_spills(self) -> int:
        """The 32-bit words that each thread keeps in local memory."""
        return self._resource_use[1] // _WORD_BYTES

    def explain(self) -> None:
        """Prints the kernel's source with, beside each line, what the compiler did with it.

        For a kernel on the simulator, that is what it does for a GPU.
        """
        from tilewright.inspection import resources
        from tilewright.inspection.explanation import explain

        shown = self._as_for_gpu()
        family, grid = shown.specialization, self._last_grid
        target, schedule = family.options.target, resources.schedule_in(shown.asm["planned"])
        registers = (lambda: (shown.n_regs, shown.n_spills)) if shown._can_assemble else None
        last = list(resources.describe_resources(target, shown._kernel.plan, schedule, registers))
        if grid:
            last.append(resources.describe_grid(target, schedule, grid[0] * grid[1] * grid[2]))
        text = explain(
            family.function,
            shown._kernel,
            target=target.name,
            is_checked=family.options.checked,
            names=[name for name, _ in family.arguments],
            facts=shown.facts,
            statistics=self.statistics,
            resources=last,
        )
        print(text)

    def _as_for_gpu(self) -> CompiledKernel:
        from tilewright.inspection.gpus import architecture_of

        if self.specialization.options.place != devices.HOST:
            return self
        try:
            family = self.specialization.as_for_gpu
        except CompilationError:
            # With a breakpoint in it, there is only the simulator's build.
            return self
        if self._last_grid is None:
            return family.variant(self.facts)
        count = architecture_of(family.options.target.capability).multiprocessors
        grid = self._last_grid, count, family.counts_waves
        facts = _runtime.facts_on_device(self.facts, family.interface, *grid)
        return family.variant(facts)

    def load(self) -> None:
        """Makes the kernel ready to run, which its first launch would otherwise do."""
        if self._kernel.is_loaded:
            return
        self._kernel.load(self._image())

    _init_handles = load

    @functools.cached_property
    def _with_smaller_clusters(self) -> CompiledKernel:
        """What a launch takes where the driver refuses this variant's clusters."""
        return self._fallback("clusters", cluster_limit=self.metadata.cluster_size // 2)

    @functools.cached_property
    def _without_tensor_maps(self) -> CompiledKernel:
        """What a launch takes where the driver refuses to encode one of this variant's maps."""
        return self._fallback("tensor maps", allows_conditions=False)

    def _fallback(self, refused: str, **restriction: Any) -> CompiledKernel:
        variant = self.specialization.variant(_runtime.restrict_facts(self.facts, **restriction))
        if variant is self:
            raise DriverError(
                f"The driver refused the {refused} of {self.name}, and the compiler has no "
                "variant without them. Please report this."
            )
        variant.load()
        return variant

    @property
    def _is_on_gpu(self) -> bool:
        return self.specialization.options.place >= 0

    @property
    def _can_assemble(self) -> bool:
        from tilewright.inspection import ptxas

        return self._is_on_gpu or ptxas.find() is not None

    def _image(self) -> bytes:
        """What the device loads: a cubin if its driver hands one out, and otherwise the PTX."""
        ptx = self._kernel.ptx
        if not self._is_on_gpu:
            return ptx
        device = devices.device_at(self.specialization.options.place)
        key = cache.digest(
            ptx, f"sm_{device.capability} {device.driver_version}", devices.driver_build()
        )
        return cache.cached("image", key, lambda: device.assemble(ptx))

    def _cubin(self) -> bytes:
        from tilewright.inspection import ptxas

        image = self._image()
        is_cubin = image.startswith(_ELF_MAGIC)
        return image if is_cubin else ptxas.assemble(image, self.metadata.target).cubin

    @functools.cached_property
    def _resource_use(self) -> tuple[int, int]:
        from tilewright.inspection import ptxas
        from tilewright.runtime import options

        if self._is_on_gpu:
            self.load()
            return self._kernel.resource_use()
        if not self._can_assemble:
            return self.specialization.options.max_registers or options.MAX_REGISTERS, 0
        assembled = ptxas.assemble(self._kernel.ptx, self.metadata.target)
        return assembled.registers, assembled.local_bytes
