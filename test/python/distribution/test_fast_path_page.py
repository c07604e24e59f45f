"""The tables of docs/guide/fast-path.md, row by row.

`compiler/test_remarks.py` has the other spellings of a loop.
"""

import pytest
import torch

import tilewright as tw
import tilewright.language as tl


@tw.jit
def copy_row(out, x, table, stride, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK)
    at = row * n + col * stride
    if HOW == "loaded start":
        at = tl.load(table + row) + col
    if HOW == "promised start":
        at = tl.multiple_of(tl.load(table + row), 8) + col
    if HOW == "remainder":
        at = (row * BLOCK + col) % n
    values = tl.load(x + at, mask=col < n)
    if HOW == "uneven loop":
        for i in range(tl.load(table + row)):
            values += tl.load(x + at + i * n, mask=col < n)
    tl.store(out + row * n + col, values / tl.sum(values), mask=col < n)


def row_remarks(how="plain", x=tl.float16, stride=1, n=4096):
    arguments = tl.float16, x, tl.int32, stride, n, how, tw.next_power_of_2(n)
    return copy_row.warmup(*arguments, grid=(100_000,), target="sm_90").remarks


@pytest.mark.parametrize(
    ("case", "width"),
    [
        ({}, 16),
        ({"n": 4001}, 16),
        ({"stride": 2}, 2),
        ({"how": "loaded start"}, 2),
        ({"how": "promised start"}, 16),
        ({"how": "remainder", "n": 4001}, 2),
        ({"x": torch.zeros(9).half()[1:]}, 2),
    ],
)
def test_width_of_a_load(case, width):
    (text,) = (x.text for x in row_remarks(**case) if x.text.startswith("loaded"))
    assert text.startswith(f"loaded {width} bytes")


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ({"n": 4001}, "rotated-row"),
        ({"n": 64}, "batch"),
        ({"n": 64, "how": "uneven loop"}, "no-batch"),
        ({"n": 131072}, "cluster"),
    ],
)
def test_size_of_a_row(case, name):
    assert name in {remark.name for remark in row_remarks(**case)}


@tw.jit
def product(
    out, a, b, table, M, N, K, HOW: tl.constexpr,
    BM: tl.constexpr = 128, BN: tl.constexpr = 128, BK: tl.constexpr = 64,
):  # fmt: skip
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    rows, stride, end = m, K, K
    if HOW == "picked rows":
        rows = tl.load(table + m)
    if HOW == "wrapped rows":
        rows = m % M
    if HOW == "loaded stride":
        stride = tl.load(table)
    if HOW == "loaded offset":
        a += tl.load(table) * K
    if HOW == "loaded pointer":
        a = tl.load(table.to(tl.pointer_type(tl.int64))).to(a.dtype)
    if HOW == "loaded height":
        M = tl.load(table + tl.program_id(0))
    if HOW == "loaded length":
        end = tl.load(table + tl.program_id(0))
    if HOW == "assembly":
        tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r", [], tl.int32, False, 1)
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, end, BK):
        k = start + tl.arange(0, BK)
        inside = k[None, :] < K
        if HOW != "wrapped rows":
            inside &= m < M
        if HOW == "holes":
            inside &= k[None, :] % 3 > 0
        x = tl.load(a + rows * stride + k[None, :], mask=inside)
        at = k[:, None] + n * K if HOW == "linear" else k[:, None] * N + n
        y = tl.load(b + at, mask=(k[:, None] < K) & (n < N))
        acc = tl.dot(x, y, acc, input_precision="ieee" if HOW == "ieee" else "tf32")
        if HOW == "writes":
            tl.store(a + m * K + k[None, :] + BK, x, mask=inside)
        if HOW == "early end":
            if tl.max(acc) > 5:
                break
    tl.store(out + m * N + n, acc, mask=(m < M) & (n < N))


def product_remarks(how="plain", tensors=(tl.float16,) * 3, K=4096, **options):
    options = {"grid": (32, 32), "target": "sm_90", "num_warps": 8, **options}
    return product.warmup(*tensors, tl.int32, 4096, 4096, K, how, **options).remarks


FLOATS = {"tensors": (tl.float32,) * 3, "BK": 32}
BYTES = {"tensors": (tl.float16, tl.float8e4nv, tl.float8e4nv)}


@pytest.mark.parametrize(
    ("case", "instruction"),
    [
        ({"BM": 64, "BN": 16, "num_warps": 4, "grid": (8, 8)}, "wgmma"),
        ({"BM": 64, "BN": 64, "num_warps": 2}, "mma.sync"),
        ({"BM": 16, "num_warps": 4}, "mma.sync"),
        ({"BK": 16}, "wgmma"),
        ({"BK": 8}, "FMA"),
        (FLOATS, "wgmma"),
        ({**FLOATS, "how": "ieee"}, "FMA"),
    ],
)
def test_instruction(case, instruction):
    (text,) = (remark.text for remark in product_remarks(**case) if remark.name == "dot")
    assert text.startswith(f"dot: {instruction}")


@pytest.mark.parametrize(
    ("case", "present", "absent"),
    [
        (BYTES, "transposed-dot", ""),
        (FLOATS, "transposed-dot", ""),
        ({**BYTES, "how": "linear"}, "", "transposed-dot"),
        *(
            ({**case, "target": target}, "no-pipeline", "")
            for case in [{"K": 4095}, {"how": "early end"}, {"how": "writes"}, {"how": "holes"}]
            for target in ["sm_80", "sm_90"]
        ),
        *(
            ({"how": how}, "tma-load tma-store stream-k", "no-tma")
            for how in ["plain", "loaded offset", "loaded height", "wrapped rows"]
        ),
        ({"K": 4100}, "no-tma gathered-load", "no-pipeline"),
        *(
            ({"how": how}, "no-tma gathered-load no-stream-k", "no-pipeline")
            for how in ["picked rows", "loaded pointer", "loaded stride"]
        ),
        ({"tensors": torch.zeros(3, 64).half()}, "tma-load no-tma", "tma-store"),
        ({"num_warps": 16}, "tma-load", "no-producer"),
        ({"num_warps": 32}, "no-producer", ""),
        ({"BN": 256, "BK": 256}, "no-producer", ""),
        ({"how": "loaded length"}, "no-persistence", "stream-k"),
        ({"how": "assembly"}, "no-persistence", "stream-k"),
    ],
)
def test_schedule(case, present, absent):
    names = {remark.name for remark in product_remarks(**case)}
    assert names >= set(present.split()) and not names & set(absent.split())
