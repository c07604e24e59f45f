"""What to change in a kernel that has lost a fast path.

The planner and the pipelining passes know the cause of their refusals best, so those hold their
cure in their own text.
"""

from __future__ import annotations

# A remark's name, words of its text that tell its causes apart, and the cure.
CURES = (
    (
        "vectors",
        "no more are known to follow",
        "let the block's last axis run along memory: a stride of 1 that is passed as it is, with "
        "no // or % on the index; tl.max_contiguous promises it of a loaded index",
    ),
    (
        "vectors",
        "not known to be aligned",
        "make the tensor's address and its strides multiples of 16 bytes; tl.multiple_of promises "
        "that of a loaded offset",
    ),
    (
        "vectors",
        "in this layout",
        "use a block with 16 bytes or more for each thread, or fewer warps",
    ),
    ("dot", "for the full precision", 'use 16-bit operands, or input_precision="tf32" or "tf32x3"'),
    ("dot", "need rows of 32 bytes", "use a larger block along K"),
    ("dot", "needs 4 warps", "use num_warps=4 or more"),
    ("dot", "needs 64 rows", "use a larger tile for the result"),
    ("dot", "contiguous along K", "store the second operand transposed"),
    (
        "no-batch",
        "",
        "move this line out of loops and branches that differ between programs, or give each "
        "program a larger block",
    ),
    (
        "no-stream-k",
        "",
        "use one loop that carries only accumulators, or a grid that is a multiple of the "
        "multiprocessors",
    ),
    ("fewer-stages", "", "use smaller tiles"),
)

UNCOALESCED = "let neighbouring elements of the block be neighbours in memory"
SPILLS = "use smaller blocks, or more warps"
FAILED_CONDITIONS = (
    "This launch's arguments do not suit the fastest code, so the loads above do without TMA.\n"
    "  cure: pass matrices whose addresses and row strides are positive multiples of 16 bytes"
)


def cure_for(name: str, text: str) -> str | None:
    return next((cure for each, words, cure in CURES if each == name and words in text), None)
