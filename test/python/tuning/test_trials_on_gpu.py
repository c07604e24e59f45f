"""Tuning loses no data with PyTorch's tensors. test_trials.py has more, on a mock driver."""

import importlib.util

import pytest
import torch

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """A choice that is on disk already would leave out the trials."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))


def tuned(kernel, hook=None, **settings):
    configs = [tw.Config({"BLOCK": size}, pre_hook=hook) for size in (4, 8)]
    return tw.autotune(configs, ["n"], **settings)(kernel)


def zeros(*shape):
    return torch.zeros(shape, device="cuda")


class BarePointer:
    def __init__(self, tensor):
        self.dtype, self.data_ptr = tensor.dtype, tensor.data_ptr


@tw.jit
def add_one(out, x, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)


@tw.jit
def in_place(x, n, BLOCK: tl.constexpr):
    add_one(x, x, n, BLOCK)


def test_a_table_of_pointers_is_tuned_across_launches():
    @tuned
    @tw.jit
    def kernel(table, n, BLOCK: tl.constexpr):
        in_place(tl.load(table).to(tl.pointer_type(tl.float32)), n, BLOCK)

    x = zeros(4)
    table = torch.tensor([x.data_ptr()], device="cuda")
    for count in range(1, 80):
        kernel[(1,)](table, 4)
        assert x.tolist() == [count] * 4
    assert kernel.cache


def test_one_bare_pointer_as_input_and_output():
    x, kernel = zeros(4), tuned(add_one)
    kernel[(1,)](BarePointer(x), BarePointer(x), 4)
    assert x.tolist() == [1] * 4


def test_restore_value_of_a_bare_pointer():
    x = zeros(4)
    tuned(in_place, restore_value=["x"])[(1,)](BarePointer(x), 4)
    assert x.tolist() == [1] * 4


def test_a_view_of_the_first_element():
    x, kernel = zeros(4), tuned(in_place)
    kernel[(1,)](x[:1], 4)
    assert x.tolist() == [1] * 4 and kernel.cache


def test_assembly():
    @tw.jit
    def kernel(x, n, BLOCK: tl.constexpr):
        text = "red.global.add.f32 [$1], 0f3F800000; mov.b32 $0, 0;"
        tl.inline_asm_elementwise(text, "=r,l", [x + tl.arange(0, 128)], tl.int32, False, 1)

    x = zeros(128)
    tuned(kernel)[(1,)](x, 4)
    assert x.tolist() == [1] * 128


@pytest.mark.parametrize("restored", [[], ["column"]])
def test_what_another_stream_writes_between_the_rows_stays(restored):
    @tw.jit
    def kernel(column, n, BLOCK: tl.constexpr):
        tl.store(column + 2 * tl.arange(0, 2), 1.0)

    x, other = zeros(2, 2), torch.cuda.Stream()

    def measure(launch, quantiles):
        """Stands for another thread, which fills the second column during the search."""
        launch()
        torch.cuda.synchronize()
        with torch.cuda.stream(other):
            x[:, 1] = 7
        other.synchronize()
        return [1.0] * len(quantiles)

    tuned(kernel, do_bench=measure, restore_value=restored)[(1,)](x[:, 0], 4)
    assert x.tolist() == [[1, 7], [1, 7]]


def test_hooks_get_tensors_over_the_copies():
    def undo(named, exception):
        tensor = named["x"]
        seen.add((tensor.shape, tensor.stride(), tensor.dtype, tensor[0, 0].item()))
        tensor.sub_(1)

    seen, x = set(), torch.zeros(3, 8, dtype=torch.bfloat16, device="cuda")
    kernel = tuned(in_place, hook=lambda named: named["x"].add_(10), post_hook=undo)
    kernel[(1,)](x[1:, :4], 4)
    assert x[:, 0].tolist() == [0, 11, 10] and not x[:, 4:].any()
    assert seen == {((2, 4), (8, 1), torch.bfloat16, 11)}


def test_a_hook_that_shapes_a_descriptor():
    @tw.jit
    def kernel(target, n, BLOCK: tl.constexpr):
        for start in range(0, n, BLOCK):
            target.store([start], target.load([start]) + 1)

    x = zeros(16)
    kernel = tuned(kernel, lambda named: setattr(named["target"], "block_shape", [named["BLOCK"]]))
    kernel[(1,)](tw.tools.TensorDescriptor.from_tensor(x, [4]), 16)
    assert x.tolist() == [1] * 16 and kernel.cache


def test_tensors_of_one_pool_are_disjoint_and_bare_pointers_into_one_tensor_are_not():
    def are_disjoint(out, x):
        return _runtime.unpack_facts(add_one.warmup(out, x, 4, 4).facts)["disjoint"]

    x, y = zeros(64), zeros(64)
    assert are_disjoint(x, y) and not are_disjoint(x[:4], x[32:])
    assert not are_disjoint(BarePointer(x[:4]), BarePointer(x[32:]))


LIMITED = """
import tilewright as tw
import tilewright.language as tl

LIMIT: tl.constexpr = {limit}

@tw.autotune([tw.Config({{"BLOCK": 4}}), tw.Config({{"BLOCK": 1024}})], key=["n"])
@tw.jit
def kernel(out, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= LIMIT)
    for start in range(0, n, BLOCK):
        tl.store(out + start + tl.arange(0, BLOCK), 1.0)
"""


def test_a_remembered_choice_after_an_annotated_global_is_edited(tmp_path):
    for limit in (1024, 16):
        path = tmp_path / f"limit_{limit}.py"
        path.write_text(LIMITED.format(limit=limit))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        out = zeros(2**18)
        module.kernel[(1,)](out, len(out))
        assert out.all()
