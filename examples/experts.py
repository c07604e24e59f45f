"""A mixture of experts' projection: each token is multiplied by the weights of its own experts.

The pairs of a token and an expert are sorted by expert, so a tile gathers rows that share weights.
"""

import torch
from common import DEVICE, check

import tilewright as tw
import tilewright.language as tl


@tw.jit
def experts_kernel(
    out, x, weights, order, starts, N, K,
    CHOSEN: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    expert = tl.program_id(1)
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    weights += expert.to(tl.int64) * N * K
    end = tl.load(starts + expert + 1)
    for first in range(tl.load(starts + expert), end, BM):
        m = first + tl.arange(0, BM)
        pairs = tl.load(order + m, mask=m < end, other=0)
        tokens = pairs // CHOSEN
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(0, K, BK):
            k = step + tl.arange(0, BK)
            a = tl.load(x + tokens[:, None] * K + k, mask=k < K, other=0)
            b = tl.load(weights + n[:, None] * K + k, mask=(n[:, None] < N) & (k < K), other=0)
            acc = tl.dot(a, b.T, acc)
        tl.store(out + pairs[:, None] * N + n, acc, mask=(m[:, None] < end) & (n < N))


def project(x, weights, choices):
    """`x` is (tokens, K) and `weights` (experts, N, K). A row of `choices` has a token's experts.

    The result is (tokens, chosen, N).
    """
    experts, N, K = weights.shape
    # The counts stay on the GPU, so the host does not wait for the router.
    ranked, order = choices.flatten().sort()
    starts = torch.searchsorted(ranked, torch.arange(experts + 1, device=x.device), out_int32=True)
    out = x.new_empty(*choices.shape, N)
    experts_kernel[tw.cdiv(N, 128), experts](
        out, x.contiguous(), weights.contiguous(), order, starts, N, K,
        CHOSEN=choices.shape[1], BM=64, BN=128, BK=64,
    )  # fmt: skip
    return out


def reference(x, weights, choices):
    return torch.einsum("tk,tcnk->tcn", x.float(), weights.float()[choices])


def main():
    half = {"device": DEVICE, "dtype": torch.float16}
    x, weights = torch.randn(150, 136, **half), torch.randn(4, 200, 136, **half) / 12
    gates, choices = torch.randn(150, 4, device=DEVICE).softmax(1).topk(2)
    ours, theirs = (
        (f(x, weights, choices) * gates[..., None]).sum(1) for f in (project, reference)
    )
    check("mixture of experts", ours, theirs, 3e-3)


if __name__ == "__main__":
    main()
