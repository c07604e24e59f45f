"""More spellings of the GEMM and attention of `kernels_spellings`, with the same arguments."""

import torch
from kernels_serving import LOG2_E, banded_tile, empty_softmax, softmax_step, tile_count
from kernels_spellings import attend, operands
from subject import tl, tw


@tw.jit
def step(a, b, m, n, start, acc, M, N, K, BK: tl.constexpr):
    x, y = operands(a, b, m, n, start, M, N, K, BK)
    return tl.dot(x, y, acc)


@tw.jit
def by_control(a, b, count, m, n, acc, M, N, K, FORM: tl.constexpr, BK: tl.constexpr):
    if FORM == "break":
        for start in range(0, 1 << 20, BK):
            if start >= K:
                break
            acc = step(a, b, m, n, start, acc, M, N, K, BK)
    elif FORM == "continue":
        for block in range(tl.cdiv(K, BK)):
            if tl.load(count + block) < 0:
                continue
            acc = step(a, b, m, n, block * BK, acc, M, N, K, BK)
    elif FORM == "do-while":
        start = 0
        while True:
            acc = step(a, b, m, n, start, acc, M, N, K, BK)
            start += BK
            if start >= K:
                break
    elif FORM == "down":
        for block in range(tl.cdiv(K, BK) - 1, -1, -1):
            acc = step(a, b, m, n, block * BK, acc, M, N, K, BK)
    elif FORM == "unrolled":
        for start in range(0, K, 2 * BK):
            acc = step(a, b, m, n, start, acc, M, N, K, BK)
            acc = step(a, b, m, n, start + BK, acc, M, N, K, BK)
    elif FORM == "nested":
        for outer in range(0, K, 8 * BK):
            for inner in range(0, 8 * BK, BK):
                acc = step(a, b, m, n, outer + inner, acc, M, N, K, BK)
    else:
        for start in tl.range(0, K, BK, num_stages=1 if FORM == "one-stage" else None):
            acc = step(a, b, m, n, start, acc, M, N, K, BK)
    return acc


@tw.jit
def by_pointers(a, b, m, n, acc, M, N, K, FORM: tl.constexpr, BK: tl.constexpr):
    k = tl.arange(0, BK)
    rows, columns = m[:, None] < M, n[None, :] < N
    a += m[:, None] * K + k[None, :]
    b += k[:, None] * N + n[None, :]
    if FORM == "remaining":
        left = K
        while left > 0:
            x = tl.load(a, rows & (k[None, :] < left), other=0.0)
            acc += tl.dot(x, tl.load(b, columns & (k[:, None] < left), other=0.0))
            a, b, left = a + BK, b + BK * N, left - BK
    else:
        x = tl.load(a, rows & (k[None, :] < K), other=0.0)
        y = tl.load(b, columns & (k[:, None] < K), other=0.0)
        for block in range(1, tl.cdiv(K, BK) + 1):
            acc = tl.dot(x, y, acc)
            a, b, left = a + BK, b + BK * N, K - block * BK
            x = tl.load(a, rows & (k[None, :] < left) & (left > 0), other=0.0)
            y = tl.load(b, columns & (k[:, None] < left) & (left > 0), other=0.0)
    return acc


@tw.jit
def with_three_axes(out, a, b, m, n, M, N, K, BK: tl.constexpr):
    m, n = m[None, :, None], n[None, None, :]
    acc = tl.zeros((1, m.shape[1], n.shape[2]), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, None, :], (m < M) & (k[None, None, :] < K), other=0.0)
        y = tl.load(b + k[None, :, None] * N + n, (k[None, :, None] < K) & (n < N), other=0.0)
        acc += tl.dot(x, y)
    tl.store(out + m * N + n, acc, mask=(m < M) & (n < N))


@tw.jit
def gemm_kernel(
    out, a, b, count, table, locks, M, N, K,
    FORM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    tile_m, tile_n = banded_tile(tl.program_id(0), M, N, BM, BN)
    m, n = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN)
    if FORM == "shifted":
        m = (tile_m << (BM.bit_length() - 1)) + tl.arange(0, BM)
    if FORM == "unsigned":
        m, n = m.to(tl.uint32), n.to(tl.uint32)
    if FORM == "output-table":
        out = tl.load(table).to(tl.pointer_type(tl.bfloat16))
    acc = tl.zeros((BM, BN), tl.float32)
    if FORM == "axes":
        with_three_axes(out, a, b, m, n, M, N, K, BK)
    else:
        if FORM == "remaining" or FORM == "bumped-ahead":
            acc = by_pointers(a, b, m, n, acc, M, N, K, FORM, BK)
        else:
            acc = by_control(a, b, count, m, n, acc, M, N, K, FORM, BK)
        lock = locks + tl.program_id(0)
        if FORM == "locked":
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
        tl.store(out + m[:, None] * N + n[None, :], acc, mask=(m[:, None] < M) & (n[None, :] < N))
        if FORM == "locked":
            tl.atomic_xchg(lock, 0)


_BUFFERS = {}


def gemm(out, a, b, count, *_, **config):
    (M, K), N = a.shape, b.shape[1]
    programs = tile_count(M, N, config)
    key = out.data_ptr(), out.device, programs
    if key not in _BUFFERS:
        table = torch.tensor([out.data_ptr()], device=out.device)
        _BUFFERS[key] = table, count.new_zeros(programs)
    return gemm_kernel[(programs,)](out, a, b, count, *_BUFFERS[key], M, N, K, **config)


@tw.jit
def attend_otherwise(
    acc, top, total, k, v, m, start, length, query, FORM: tl.constexpr, BN: tl.constexpr
):
    D: tl.constexpr = query.shape[1]
    n, d = start + tl.arange(0, BN), tl.arange(0, D)
    inside = n[:, None] < length
    keys = tl.load(k + n[:, None] * D + d[None, :], mask=inside, other=0.0)
    score = tl.dot(query, keys.T) * (D**-0.5 * LOG2_E)
    if FORM == "penalty":
        score += tl.where(n[None, :] > m[:, None], -1e6, 0.0)
    else:
        distance = m[:, None] - n[None, :]
        score = tl.where((distance >= 0) & (distance < length), score, -float("inf"))
    values = tl.load(v + n[:, None] * D + d[None, :], mask=inside, other=0.0)
    return softmax_step(acc, top, total, score, values)


@tw.jit
def attention_kernel(
    out, q, k, v, count, bias, length,
    FORM: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    block = tl.program_id(1 if FORM == "heads-first" else 0)
    head = tl.program_id(0 if FORM == "heads-first" else 1) * length * D
    m = block * BM + tl.arange(0, BM)
    at = head + m[:, None] * D + tl.arange(0, D)[None, :]
    query = tl.load(q + at, mask=m[:, None] < length, other=0.0)
    k, v, end = k + head, v + head, tl.minimum(block * BM + BM, length)
    state = empty_softmax(BM, D)
    if FORM == "guarded":
        for start in range(0, length, BN):
            if start < end:
                state = attend(*state, query, k, v, count, bias, m, start, length, FORM, D, BN)
    elif FORM == "break":
        for start in range(0, length, BN):
            if start >= end:
                break
            state = attend(*state, query, k, v, count, bias, m, start, length, FORM, D, BN)
    elif FORM == "down":
        for start in range((end - 1) // BN * BN, -1, -BN):
            state = attend(*state, query, k, v, count, bias, m, start, length, FORM, D, BN)
    else:
        for start in range(0, end, BN):
            state = attend_otherwise(*state, k, v, m, start, length, query, FORM, BN)
    acc, _, total = state
    tl.store(out + at, acc / total[:, None], mask=m[:, None] < length)


def attention(out, q, k, v, count, bias, **config):
    batch, heads, length, d = q.shape
    grid = (tw.cdiv(length, config["BM"]), batch * heads)
    grid = grid[::-1] if config["FORM"] == "heads-first" else grid
    return attention_kernel[grid](out, q, k, v, count, bias, length, D=d, **config)
