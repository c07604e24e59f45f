"""A dot's result is stored without its mask only in the tiles that the mask leaves whole."""

import pytest
import torch
from harness import DEVICE
from schedules import remarks_of

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")


@tw.jit
def product(out, a, b, limits, FORM: tl.constexpr):
    first, rows, columns = tl.load(limits), tl.load(limits + 1), tl.load(limits + 2)
    i, k = tl.arange(0, 64), tl.arange(0, 32)
    m, n = tl.program_id(0) * 64 + i[:, None], tl.program_id(1) * 64 + i[None, :]
    total = tl.dot(tl.load(a + m * 32 + k[None, :]), tl.load(b + k[:, None] * 128 + n))
    if FORM == "two-sided":
        inside = (m < rows) & (n >= first) & (n < columns)
    elif FORM == "negated":
        inside = ~((m >= rows) | (n < first) | (columns <= n))
    else:
        inside = (n - first + 2147483583 >= 0) & (m < rows) & (n < columns)
    tl.store(out + m * 128 + n, total, mask=inside)


@pytest.mark.parametrize("form", ["two-sided", "negated", "wrapping"])
@pytest.mark.parametrize("limits", [(0, 128, 128), (0, 127, 65), (1, 64, 127), (64, 65, 128)])
def test_only_what_the_mask_allows_is_stored(limits, form):
    a, b = (torch.randint(1, 4, size, device=DEVICE).half() for size in ((128, 32), (32, 128)))
    out, n = torch.zeros(128, 128, device=DEVICE), torch.arange(128, device=DEVICE)
    kernel = product[(2, 2)](out, a, b, torch.tensor(limits, device=DEVICE).int(), form)
    first, rows, columns = limits
    starts = n - first <= 64 if form == "wrapping" else n >= first
    inside = (n[:, None] < rows) & starts & (n < columns)
    assert torch.equal(out, a.float() @ b.float() * inside)
    assert "skipped-mask" in remarks_of(kernel)
