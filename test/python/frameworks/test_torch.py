"""Kernels as PyTorch operators, in compiled models, on streams and in CUDA graphs."""

from typing import List

import pytest
import torch
from small_kernels import fresh, increment, over, scale, slow_increment
from subject import DEVICE
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend

import tilewright as tw
import tilewright.language as tl

# Inductor needs a C++ compiler for the CPU, and takes long. The other traces just as it does.
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"
tuned_scale = tw.autotune([tw.Config({"BLOCK": size}) for size in (32, 128)], key=["n"])(scale)


@pytest.fixture(autouse=True)
def forget_compiled_models():
    torch.compiler.reset()


@tw.torch.op("tests::scaled")
def scaled(x: Tensor, factor: float) -> Tensor:
    x = x.contiguous()
    out = torch.empty_like(x)
    tuned_scale[over(x.numel())](x, out, x.numel(), factor)
    return out


scaled.register_autograd(
    lambda ctx, gradient: (scaled(gradient, ctx.factor), None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
)


@tw.torch.op("tests::scale_into")
def scale_into(x: Tensor, out: Tensor, in_place: bool = False) -> None:
    target = x if in_place else out
    scale[over(x.numel())](x, target.view(-1), x.numel(), 2.0)


def written_by(operator):
    arguments = operator._opoverload._schema.arguments
    return [each.name for each in arguments if each.alias_info and each.alias_info.is_write]


def ramp(size=100, **settings):
    return torch.arange(size, dtype=torch.float32, device=DEVICE, **settings)


def test_an_operator_has_a_gradient():
    x = ramp(requires_grad=True)
    scaled(x, 3.0).square().sum().backward()
    assert torch.equal(x.grad, 18 * x)
    assert torch.equal(torch.ops.tests.scaled(x, 2.0), 2 * x)


def test_the_compiler_finds_what_is_written():
    x, out = ramp(), ramp()
    assert written_by(scaled.operator_for(x, 2.0)) == []
    assert written_by(scale_into.operator_for(x, out)) == ["out"]
    assert written_by(scale_into.operator_for(x, out, in_place=True)) == ["x"]
    assert torch.equal(x, ramp()) and torch.equal(out, ramp())


def test_finding_them_leaves_no_stand_in_for_a_missing_gpu(monkeypatch):
    stand_ins = []
    monkeypatch.setattr(
        torch._C, "_ensureCUDADeviceGuardSet", lambda: stand_ins.append(1), raising=False
    )

    @tw.torch.op("tests::doubled")
    def doubled(x: Tensor) -> Tensor:
        return 2 * x

    assert written_by(doubled.operator_for(ramp())) == [] and not stand_ins


def test_writes_by_pytorch_and_into_lists_are_found():
    @tw.torch.op("tests::mixed")
    def mixed(tensors: List[Tensor], count: Tensor, untouched: Tensor) -> None:
        increment[(1,)](tensors[1], untouched.numel())
        count.add_(1)

    tensors, count = [ramp(4), ramp(4)], ramp(1)
    assert written_by(mixed.operator_for(tensors, count, ramp(3))) == ["tensors", "count"]
    mixed(tensors, count, ramp(3))
    assert tensors[1].tolist() == [1, 2, 3, 3] and count.item() == 1


def test_a_write_that_the_operator_does_not_know_of_is_refused():
    def either(first: Tensor, second: Tensor, which: int) -> None:
        increment[(1,)]((first, second)[which], 4)

    first, second, found = ramp(4), ramp(4), tw.torch.op("tests::either")(either)
    found(first, second, 0)
    found(first, first, 1)
    with pytest.raises(ValueError, match="'x' is an input .* in mutates_args"):
        found(first, second, 1)
    tw.torch.op("tests::both", mutates_args=["first", "second"])(either)(first, second, 1)
    assert (first[0].item(), second[0].item()) == (2, 1)


def test_autograd_notices_a_write():
    x, saved = ramp(requires_grad=True), ramp()
    product = x * saved
    scale_into(ramp(), saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_function_that_reads_values_names_what_it_writes():
    def count_up(x: Tensor, n: Tensor) -> None:
        increment[(1,)](x, int(n.item()))

    x, n = ramp(4), torch.tensor(2)
    with pytest.raises(TypeError, match="mutates_args"):
        tw.torch.op("tests::unnamed")(count_up)(x, n)
    tw.torch.op("tests::named", mutates_args=["x"])(count_up)(x, n)
    assert x.tolist() == [1, 2, 2, 3]


def test_opcheck():
    cases = [(scaled, (ramp(requires_grad=True), 2.0)), (scale_into, (ramp(), ramp()))]
    for function, args in cases:
        results = torch.library.opcheck(function.operator_for(*args), args)
        assert set(results.values()) == {"SUCCESS"}


def test_one_graph_for_every_size():
    backend = CompileCounterWithBackend(BACKEND)

    @torch.compile(backend=backend, fullgraph=True, dynamic=True)
    def model(x, out):
        scale_into(x.detach() + 1, out)
        return scaled(x.sin(), 3.0) + out

    for size in (100, 37):
        x, out = ramp(size, requires_grad=True), ramp(size)
        result = model(x, out)
        result.sum().backward()
        torch.testing.assert_close(result, 3 * x.sin() + 2 * (x + 1))
        torch.testing.assert_close((out, x.grad), (2 * (x + 1), 3 * x.cos()))
    assert backend.frame_count == 1


def compiled(model, fullgraph=True, backend=BACKEND):
    return torch.compile(model, fullgraph=fullgraph, backend=backend)


def test_an_operator_may_be_compiled_by_itself():
    x, out = ramp(requires_grad=True), ramp()
    compiled(scaled)(x, 3.0).sum().backward()
    compiled(scale_into)(ramp(), out=out)
    assert (x.grad == 3).all() and torch.equal(out, 2 * ramp())


def test_any_number_of_operators_may_be_compiled_by_themselves():
    def shifted(x: Tensor) -> Tensor:
        return x + 1

    for number in range(10):
        operator = tw.torch.op(f"tests::shifted_{number}")(shifted)
        assert torch.equal(compiled(operator, backend="aot_eager")(ramp()), ramp() + 1)


@tw.jit
def increment_rows(table):
    increment(tl.load(table).to(tl.pointer_type(tl.float32)), 4, 4)


@tw.jit
def increment_at(address):
    increment(address.to(tl.pointer_type(tl.float32)), 4, 4)


@tw.jit
def increment_pointer(x: tl.pointer_type(tl.float32)):
    increment(x, 4, 4)


@tw.jit
def increment_by_assembly(x):
    text = "red.global.add.f32 [$1], 0f3F800000; mov.b32 $0, 0;"
    tl.inline_asm_elementwise(text, "=r,l", [x + tl.arange(0, 128)], tl.int32, False, 1)


class BarePointer:
    def __init__(self, tensor):
        self.dtype, self.data_ptr = tensor.dtype, tensor.data_ptr


# Each adds 1 to the first four elements.
TRACEABLE = {
    "assembly": lambda x: increment_by_assembly[(1,)](x),
    "bare_pointer": lambda x: increment[(1,)](BarePointer(x), 4),
    "annotated_address": lambda x: increment_pointer[(1,)](x.data_ptr()),
    "short_view": lambda x: increment[(1,)](x[:1], 4),
}
UNTRACEABLE = {
    "table": lambda x: increment_rows[(1,)](torch.tensor([x.data_ptr()], device=x.device)),
    "address": lambda x: increment_at[(1,)](x.data_ptr()),
}


def model_around(name, way, **settings):
    @tw.torch.op(f"tests::{name}", **settings)
    def update(x: Tensor) -> None:
        with tw.reachable(x):
            way(x)

    def model(x):
        y = x + 1
        update(x)
        update(y)
        return x + y

    return model


def assert_updates(model):
    x = ramp(128)
    assert model(x)[:4].tolist() == [3, 5, 7, 9] and x[:4].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("way", TRACEABLE)
def test_a_write_that_can_be_traced_to_its_tensor_stays_in_the_graph(way):
    assert_updates(compiled(model_around(way, TRACEABLE[way])))


@pytest.mark.parametrize("way", UNTRACEABLE)
def test_any_other_write_breaks_the_graph_unless_its_tensor_is_named(way):
    model = model_around(way, UNTRACEABLE[way])
    assert_updates(model)
    with pytest.raises(Exception, match="name in mutates_args"):
        compiled(model)(ramp(128))
    torch.compiler.reset()
    assert_updates(compiled(model, fullgraph=False))
    assert_updates(compiled(model_around(f"named_{way}", UNTRACEABLE[way], mutates_args=["x"])))


@pytest.mark.parametrize("named", [None, ["rows"], []], ids=["found", "named", "none"])
def test_a_table_that_was_made_outside_the_operator_breaks_the_graph(named, request):
    @tw.torch.op(f"tests::outside_{request.node.callspec.id}", mutates_args=named)
    def update(table: Tensor, rows: List[Tensor]) -> None:
        with tw.reachable(*rows):
            increment_rows[(1,)](table)

    def model(table, x):
        update(table, [x])
        return 2 * x

    x = ramp(4)
    table = torch.tensor([x.data_ptr()], device=DEVICE)
    with pytest.raises(Exception, match="mutates_args"):
        compiled(model)(table, x)
    torch.compiler.reset()
    assert compiled(model, fullgraph=False)(table, x).tolist() == [2, 4, 6, 8]


def test_an_operator_that_writes_only_a_global_is_not_dropped():
    count = ramp(4)

    @tw.torch.op("tests::counted")
    def counted(x: Tensor) -> None:
        increment[(1,)](count, x.numel())

    compiled(lambda x: (counted(x), x + 1)[1], fullgraph=False)(ramp(2))
    assert count.tolist() == [1, 2, 2, 3]


@tw.torch.op("tests::increment_from")
def increment_from(first: Tensor, n: int) -> None:
    increment[(1,)](first, n)


@pytest.mark.parametrize("backend", sorted({BACKEND, "aot_eager"}))
def test_a_short_view_leads_on_into_its_storage(backend):
    def viewing(x):
        increment_from(x[4:5], 3)
        return 2 * x

    def given_a_view(first):
        before = first + 0
        increment_from(first, 3)
        return before, 2 * first

    x = ramp(8)
    assert compiled(viewing, backend=backend)(x).tolist() == [0, 2, 4, 6, 10, 12, 14, 14]
    before, after = compiled(given_a_view, backend=backend)(x[4:5])
    assert (before.item(), after.item(), x.tolist()) == (5, 12, [0, 1, 2, 3, 6, 7, 8, 7])


def test_a_view_that_a_graph_is_given_may_have_any_size_and_place():
    model, x = (
        torch.compile(increment_from, backend=BACKEND, fullgraph=True, dynamic=True),
        ramp(16),
    )
    model(x[4:6], 3)
    model(x[8:11], 4)
    assert (x - ramp(16)).nonzero().flatten().tolist() == [4, 5, 6, 8, 9, 10, 11]


def test_what_any_config_writes_is_found():
    @tw.autotune([tw.Config({"SPLIT": split}) for split in (False, True)], key=[])
    @tw.jit
    def kernel(out, spare, SPLIT: tl.constexpr):
        tl.store(spare if SPLIT else out, 1.0)

    @tw.torch.op("tests::split")
    def split(out: Tensor, spare: Tensor) -> None:
        kernel[(1,)](out, spare)

    assert written_by(split.operator_for(ramp(), ramp())) == ["out", "spare"]


def test_export():
    class Model(torch.nn.Module):
        def forward(self, x):
            return scaled(x + 1, 3.0)

    exported = torch.export.export(Model(), (ramp(),))
    assert "tests.scaled" in str(exported.graph)
    assert torch.equal(exported.module()(ramp()), 3 * (ramp() + 1))


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
@pytest.mark.parametrize("how", ["subscript", "run"])
def test_a_bare_launch_breaks_the_graph_and_is_not_traced(how):
    is_traced = []

    def choose(named):
        is_traced.append(torch.compiler.is_compiling())
        return 64

    plain = fresh(scale)
    kernel = tw.heuristics({"BLOCK": choose})(plain)
    backend = CompileCounterWithBackend(BACKEND)

    @torch.compile(backend=backend)
    def model(x):
        x, out = x + 1, torch.empty_like(x)
        if how == "run":
            plain.run(x, out, 100, 3.0, grid=lambda named: (choose(named),), warmup=False)
        else:
            kernel[over(100)](x, out, 100, 3.0)
        return out - 1

    for _ in range(2):
        assert torch.equal(model(ramp()), 3 * ramp() + 2)
    assert is_traced == [False, False] and backend.frame_count == 2


@pytest.mark.gpu
def test_a_launch_joins_the_current_stream():
    x, side = ramp(1), torch.cuda.Stream()
    slow_increment[(1,)](x, 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        slow_increment[(1,)](x, 200_000)
        assert not side.query() and torch.cuda.default_stream().query()
        assert (x * 10).item() == 20


@pytest.mark.gpu
@pytest.mark.parametrize("programs", [1, 100, 20_000])
def test_a_kernel_that_starts_early_sees_all_that_came_before(programs):
    @tw.jit
    def mirror(out, x):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(out + at, tl.load(x + tl.num_programs(0) * 256 - 1 - at) + 1)

    x, y = torch.zeros(2, programs * 256, dtype=torch.int32, device="cuda")
    for _ in range(10):
        # The launches queue up behind this one, and so run back to back.
        slow_increment[(1,)](ramp(1), 20_000)
        for _ in range(100):
            mirror[(programs,)](y, x)
            mirror[(programs,)](x, y)
            y.copy_(x)
            mirror[(programs,)](x, y)
            x += 1
    assert (x == 4000).all()


@pytest.mark.gpu
def test_a_cuda_graph_may_compile_while_it_is_captured():
    kernel = tw.autotune(tuned_scale.configs, key=["n"])(fresh(scale))
    x, out, graph = ramp(), ramp(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[over(100)](x, out, 100, 2.0)
        result = scaled(out, 5.0)
    assert not kernel.cache and torch.equal(out, ramp())
    del kernel
    for step in range(3):
        x.fill_(step)
        graph.replay()
        assert (result == 10 * step).all()


@pytest.mark.gpu
def test_a_compiled_model_in_cuda_graphs():
    model = torch.compile(lambda x: scaled(x + 1, 3.0) - 1, mode="reduce-overhead", fullgraph=True)
    for step in range(4):
        assert torch.equal(model(ramp() + step), 3 * (ramp() + step) + 2)
