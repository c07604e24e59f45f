"""Triton's handle on cuBLAS, which its tutorials compare with. PyTorch makes the calls."""

from __future__ import annotations

from typing import Any


def _scaled_product(a: Any, b: Any, dtype: Any, out: Any = None) -> Any:
    """Of 8-bit floats, rounded once."""
    import torch

    one = torch.ones((), dtype=torch.float32, device=a.device)
    return torch._scaled_mm(a, b.T, one, one, out_dtype=dtype, out=out)


class CublasLt:
    """Each `b` is transposed: its rows are as long as those of `a`."""

    def __init__(self, workspace: Any = None) -> None:
        pass

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        import torch

        if a.element_size() > 1:
            torch.matmul(a, b.T, out=c)
        else:
            _scaled_product(a, b, c.dtype, c)

    def gemm(self, a: Any, b: Any, c: Any, d: Any, alpha: float, beta: float) -> None:
        import torch

        if a.element_size() > 1:
            torch.addmm(c, a, b.T, alpha=alpha, beta=beta, out=d)
        else:
            d.copy_(alpha * _scaled_product(a, b, torch.float32) + beta * c.float())
