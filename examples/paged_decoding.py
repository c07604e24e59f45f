"""Attention for one new token of each sequence, whose keys and values lie in pages.

Several query heads share each head of the cache, so one program takes them all as a block of rows.
"""

import torch
import torch.nn.functional as F
from common import DEVICE, check

import tilewright as tw
import tilewright.language as tl


@tw.jit
def decode_kernel(
    out, q, keys, values, table, lengths, table_stride, scale,
    GROUP: tl.constexpr, ROWS: tl.constexpr, PAGE: tl.constexpr, D: tl.constexpr,
):  # fmt: skip
    sequence, head, heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    rows, slots, d = tl.arange(0, ROWS), tl.arange(0, PAGE), tl.arange(0, D)
    own = ((sequence * heads + head) * GROUP + rows[:, None]) * D + d
    queries = tl.load(q + own, mask=rows[:, None] < GROUP, other=0)
    length = tl.load(lengths + sequence)

    top = tl.full((ROWS,), -float("inf"), tl.float32)
    total, acc = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, D), tl.float32)
    for step in range(tl.cdiv(length, PAGE)):
        # A cache may have more than 2^31 elements.
        page = tl.load(table + sequence * table_stride + step).to(tl.int64)
        at = ((page * heads + head) * PAGE + slots[:, None]) * D + d
        # The rest of the last page may hold anything, NaNs too.
        filled = step * PAGE + slots < length
        k = tl.load(keys + at, mask=filled[:, None], other=0)
        v = tl.load(values + at, mask=filled[:, None], other=0)
        scores = tl.where(filled, tl.dot(queries, k.T) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        fade, weights = tl.exp(top - new_top), tl.exp(scores - new_top[:, None])
        total = total * fade + tl.sum(weights, 1)
        acc = tl.dot(weights.to(v.dtype), v, acc * fade[:, None])
        top = new_top
    result = tl.where(length > 0, acc / total[:, None], 0)
    tl.store(out + own, result, mask=rows[:, None] < GROUP)


def decode(q, keys, values, table, lengths):
    """`q` is (sequences, query heads, D), and a cache is (pages, heads, page size, D).

    Row i of `table` lists the pages of sequence i, which has `lengths[i]` tokens.
    """
    q, keys, values, table, lengths = (x.contiguous() for x in (q, keys, values, table, lengths))
    _, heads, page, size = keys.shape
    group, rest = divmod(q.shape[1], heads)
    if rest:
        raise ValueError(f"{q.shape[1]} query heads cannot share {heads} heads evenly")
    out = torch.empty_like(q)
    decode_kernel[len(q), heads](
        out, q, keys, values, table, lengths, table.stride(0), size**-0.5,
        GROUP=group, ROWS=max(16, tw.next_power_of_2(group)), PAGE=page, D=size,
    )  # fmt: skip
    return out


def reference(q, keys, values, table, lengths):
    def gather(cache, pages, length):
        tokens = cache[pages].transpose(0, 1).flatten(1, 2)[:, :length]
        return tokens.repeat_interleave(q.shape[1] // cache.shape[1], 0).float()

    results = [
        F.scaled_dot_product_attention(
            query[:, None].float(), gather(keys, pages, length), gather(values, pages, length)
        )
        for query, pages, length in zip(q, table.long(), lengths.tolist())
    ]
    return torch.stack(results)[:, :, 0]


def main():
    half = {"device": DEVICE, "dtype": torch.float16}
    q, (keys, values) = torch.randn(3, 8, 64, **half), torch.randn(2, 12, 2, 32, 64, **half)
    table = torch.randperm(12, device=DEVICE).int().view(3, 4)
    lengths = torch.tensor([100, 1, 128], device=DEVICE).int()
    inputs = q, keys, values, table, lengths
    check("paged decoding", decode(*inputs), reference(*inputs), 3e-3)


if __name__ == "__main__":
    main()
