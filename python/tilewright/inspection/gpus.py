"""What one multiprocessor of each architecture holds and does.

The figures are those of the CUDA C++ Programming Guide ("Compute Capabilities" and "Arithmetic
Instructions") and of the architectures' white papers.
"""

from __future__ import annotations

from typing import NamedTuple

WARP_SIZE = 32

_SPECIAL_FUNCTIONS = 16
# The register file has four parts, each for its own warps, and is given out in units.
_REGISTER_PARTS, _REGISTERS_IN_A_PART, _REGISTER_UNIT = 4, 16384, 256
_SHARED_UNIT = 128


class Architecture(NamedTuple):
    """`example` is a well-known card, which stands in where there is no GPU to ask.

    The last four fields are multiply-adds in each clock. That of the tensor cores is for 16 bits.
    """

    example: str
    multiprocessors: int
    megahertz: int
    gigabytes_per_second: int
    warps: int
    thread_blocks: int
    reserved_shared_bytes: int
    fp16: int
    fp32: int
    fp64: int
    tensor: int

    def operations_per_clock(self, unit: str) -> int:
        """A multiply-add is two."""
        if unit == "special":
            return _SPECIAL_FUNCTIONS
        if unit.startswith("tensor"):
            return 2 * self.tensor * 16 // int(unit[len("tensor") :])
        return 2 * getattr(self, unit)


_ARCHITECTURES = {
    70: Architecture("V100", 80, 1530, 900, 64, 32, 0, 128, 64, 32, 512),
    75: Architecture("T4", 40, 1590, 320, 32, 16, 0, 128, 64, 2, 512),
    80: Architecture("A100", 108, 1410, 2039, 64, 32, 1024, 256, 64, 32, 1024),
    86: Architecture("A40", 84, 1740, 696, 48, 16, 1024, 128, 128, 2, 512),
    89: Architecture("L40S", 142, 2520, 864, 48, 24, 1024, 128, 128, 2, 512),
    90: Architecture("H100", 132, 1980, 3352, 64, 32, 1024, 256, 128, 64, 2048),
    100: Architecture("B200", 148, 1965, 7680, 64, 32, 1024, 128, 128, 64, 4096),
    120: Architecture("RTX PRO 6000", 188, 2617, 1792, 48, 24, 1024, 128, 128, 2, 512),
}


def architecture_of(capability: int) -> Architecture:
    return _ARCHITECTURES[max(known for known in _ARCHITECTURES if known <= max(capability, 70))]


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def occupancy_limits(
    gpu: Architecture, warps: int, registers: int | None, shared_bytes: int, max_shared_bytes: int
) -> dict[str, int]:
    """The thread blocks that each resource of a multiprocessor has room for."""
    limits = {"warps": gpu.warps // warps, "the hardware's maximum": gpu.thread_blocks}
    if registers:
        of_a_warp = _round_up(registers * WARP_SIZE, _REGISTER_UNIT)
        limits["registers"] = _REGISTERS_IN_A_PART // of_a_warp * _REGISTER_PARTS // warps
    if shared_bytes:
        taken = _round_up(shared_bytes + gpu.reserved_shared_bytes, _SHARED_UNIT)
        limits["shared memory"] = (max_shared_bytes + gpu.reserved_shared_bytes) // taken
    return limits
