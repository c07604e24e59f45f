"""Triton's handle on cuBLAS, which its tutorials compare with. PyTorch makes the calls."""

from __future__ import annotations

from typing import Any


def _product(a: Any, b: Any) -> Any:
    import torch

    if a.element_size() > 1:
        return torch.matmul(a, b.T)
    one = torch.ones((), device=a.device)
    return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.float16)


class CublasLt:
    """Each `b` is transposed: its rows are as long as those of `a`."""

    def __init__(self, workspace: Any = None) -> None:
        pass

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        import torch

        if a.element_size() > 1 and c.dtype == a.dtype:
            torch.matmul(a, b.T, out=c)
        else:
            c.copy_(_product(a, b))

    def gemm(self, a: Any, b: Any, c: Any, d: Any, alpha: float, beta: float) -> None:
        d.copy_(alpha * _product(a, b).float() + beta * c.float())
