"""Turns Triton's launch options and knobs into tilewright's launch options."""

from __future__ import annotations

from typing import Any, Mapping

from tilewright.compat import knobs
from tilewright.compat.driver import WARP_SIZE
from tilewright.errors import OutOfResources
from tilewright.runtime import options

_MAX_THREADS = 1024

# Each of these may be None or have this value. Any other would ask for different code.
_FIXED = {"warp_size": 32, "backend_name": "cuda", "instrumentation_mode": ""}
_FIXED.update(ir_override=None, ptx_version=None, default_dot_input_precision="tf32")
# These only schedule, or only narrow what Triton accepts.
_WITHOUT_EFFECT = (
    "sched4reg", "clc", "min_shared_mem", "fpsan_homomorphic_casts", "supported_fp8_dtypes",
    "deprecated_fp8_dot_operand_dtypes", "allowed_dot_input_precisions",
    "max_num_imprecise_acc_default",
)  # fmt: skip

NAMES = (*options.OPTION_NAMES, *_FIXED, *_WITHOUT_EFFECT)


def translate(given: Mapping[str, Any], debug: bool | None) -> dict[str, Any]:
    """`debug` is the kernel's own setting."""
    if knobs.compilation.override:
        raise NotImplementedError(
            "tilewright cannot compile Triton's IR: unset TRITON_KERNEL_OVERRIDE"
        )
    chosen = {
        "arch": knobs.runtime.override_arch,
        "ptx_options": knobs.nvidia.ptxas_options,
        "instrumentation_mode": knobs.compilation.instrumentation_mode,
        **{name: value for name, value in given.items() if value is not None},
    }
    for name, legal in _FIXED.items():
        if chosen.get(name, legal) != legal:
            raise ValueError(f"on tilewright, {name} must be {legal!r}, found {chosen[name]!r}")
    # An autotuner skips what does not fit, and lists of configs count on that.
    if isinstance(warps := chosen.get("num_warps"), int) and warps * WARP_SIZE > _MAX_THREADS:
        raise OutOfResources(warps * WARP_SIZE, _MAX_THREADS, "threads")
    chosen["debug"] = bool(chosen.get("debug", debug) or knobs.runtime.debug)
    chosen["enable_fp_fusion"] = knobs.language.fp_fusion_enabled(chosen.get("enable_fp_fusion"))
    if path := knobs.nvidia.libdevice_path:
        named = {name: own for name, own in dict(chosen.get("extern_libs", {})).items() if own}
        chosen["extern_libs"] = {"libdevice": path, **named}
    return {name: chosen[name] for name in options.OPTION_NAMES if name in chosen}
