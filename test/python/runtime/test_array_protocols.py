"""Every way of passing memory, and what the simulator lets a kernel do with it."""

import array
import importlib
import warnings

import numpy as np
import pytest
import torch
from small_kernels import increment, put, scale
from subject import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime
from tilewright.runtime import arrays, devices, launches, simulator
from tilewright.tools.tensor_descriptor import TensorDescriptor


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


def need_dlpack_1(source):
    """DLPack has had read-only arrays and 8-bit floats only since its version 1."""
    try:
        source.__dlpack__(max_version=(1, 0))
    except TypeError:
        pytest.skip(f"needs a {type(source).__module__} that speaks DLPack 1")


class OnlyPointer:
    def __init__(self, source):
        self.data_ptr, self.dtype = source.data_ptr, source.dtype


class PointerAsItsOwnStorage(OnlyPointer):
    def untyped_storage(self):
        return self


class OnlyInterface:
    def __init__(self, source):
        self.source, self.__array_interface__ = source, source.numpy().__array_interface__


class WithoutExchangeApi(torch.Tensor):
    __dlpack_c_exchange_api__ = None


VIEWS = {
    "torch": lambda x: x,
    "parameter": torch.nn.Parameter,
    "older torch": lambda x: x.as_subclass(WithoutExchangeApi),
    "numpy": lambda x: x.numpy(),
    "dlpack": OnlyDLPack,
    "pointer": OnlyPointer,
    "pointer as its own storage": PointerAsItsOwnStorage,
    "buffer": lambda x: memoryview(x.numpy()),
    "reinterpreted": lambda x: tw.reinterpret(x.view(torch.int8), tl.float32),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_kernel_writes_through(view):
    x = torch.arange(64.0)
    increment[(1,)](view(x[3:]), 40)
    assert x.tolist() == [value + (3 <= value < 43) for value in range(64)]


@pytest.mark.parametrize("name", ["torch", "older torch", "numpy", "dlpack", "buffer"])
def test_the_span_of_a_strided_view(name):
    x = torch.zeros(6, 8)[1:5:2, 2:5].T
    (launch,) = launches.record(lambda: put[(1,)](VIEWS[name](x), 1))
    assert launch.tensors[0].span == range(x.data_ptr(), x.data_ptr() + (16 + 3) * 4)


PARTS = {
    **VIEWS,
    "interface": OnlyInterface,
    "numpy from dlpack": np.from_dlpack,
    "strided numpy": lambda x: np.lib.stride_tricks.as_strided(x.numpy(), (2,), (4,)),
}
SHOWING_STORAGE = ["torch", "parameter", "older torch", "numpy", "buffer", "reinterpreted"]


def facts_of(*args):
    return _runtime.unpack_facts(scale.warmup(*args, 4, 2.0).facts)


@pytest.mark.parametrize("view", PARTS.values(), ids=PARTS)
def test_parts_of_one_storage_may_overlap(view):
    rows = torch.zeros(3, 64)
    assert not facts_of(view(rows[0]), view(rows[2]))["disjoint"]
    assert not facts_of(rows[0], view(rows[2]))["disjoint"]


@pytest.mark.parametrize("view", PARTS.values(), ids=PARTS)
def test_a_part_of_a_huge_storage_is_huge(view):
    short = torch.empty(2**31, dtype=torch.float16)[64:128]
    if view is PARTS["reinterpreted"]:
        view = lambda x: tw.reinterpret(x, tl.uint16)  # noqa: E731
    assert facts_of(view(short), torch.zeros(4))["has_huge_tensor"]


@pytest.mark.parametrize("name", SHOWING_STORAGE)
def test_tensors_with_storages_of_their_own_are_disjoint(name):
    x, out = torch.zeros(64), torch.zeros(64)
    assert facts_of(VIEWS[name](x[4:8]), VIEWS[name](out))["disjoint"]
    (launch,) = launches.record(lambda: put[(1,)](VIEWS[name](x[4:8]), 1))
    assert launch.tensors[0].storage == range(x.data_ptr(), x.data_ptr() + 256)


def test_arrays_of_numpy_and_the_standard_library_are_disjoint():
    for x in (np.zeros(8, np.float32)[2:], array.array("f", [0] * 8), memoryview(bytearray(8))[2:]):
        assert facts_of(x, np.zeros(8, np.float32))["disjoint"]


def test_a_storage_that_is_replaced_is_read_again():
    x, out = torch.zeros(8), torch.zeros(8)
    assert facts_of(x[:4], out)["disjoint"]
    out.set_(x.untyped_storage(), 4, (4,))
    assert not facts_of(x[:4], out)["disjoint"]


def test_pytorchs_storage_is_read_without_python(monkeypatch):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("needs PyTorch 2.11")
    monkeypatch.setattr(arrays, "describe", lambda *_: pytest.fail("asked Python"))
    assert facts_of(torch.zeros(4), torch.nn.Parameter(torch.zeros(4)))["disjoint"]


@pytest.mark.parametrize("kind", ["pointer", "descriptor"])
def test_views_of_first_rows_whose_tensors_overlap(kind, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_80")

    @tw.jit
    def by_pointer(before, after, step, n):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        for t in range(n):
            state = tl.dot(tl.load(before + t * 4096 + at), tl.load(step + at))
            tl.store(after + t * 4096 + at, state.to(tl.float16))

    @tw.jit
    def by_descriptor(before, after, step, n):
        for t in range(n):
            state = tl.dot(before.load([t * 64, 0]), step.load([0, 0]))
            after.store([t * 64, 0], state.to(tl.float16))

    states = torch.zeros(5, 64, 64, dtype=torch.float16, device=DEVICE)
    states[0] = torch.randint(-3, 4, (64, 64))
    tensors = states[0], states[1], torch.eye(64).half().to(DEVICE)
    if kind == "pointer":
        by_pointer[(1,)](*tensors, 4)
    else:
        shapes = zip(tensors, (256, 256, 64))
        by_descriptor[(1,)](
            *(TensorDescriptor(x, [n, 64], [64, 1], [64, 64]) for x, n in shapes), 4
        )
    assert torch.equal(states[4], states[0])


@pytest.mark.parametrize("name", ["torch", "older torch", "dlpack"])
@pytest.mark.parametrize(
    "kinds",
    [
        "bool int8 int16 int32 int64 uint8 float16 bfloat16 float32 float64",
        "float8_e4m3fn float8_e5m2",
    ],
    ids=["common", "float8"],
)
def test_element_types(name, kinds):
    for kind in kinds.split():
        x = torch.zeros(1).to(getattr(torch, kind))
        if name == "dlpack" and kind.startswith("float8"):
            need_dlpack_1(x)
        put[(1,)](VIEWS[name](x), 1.0)
        assert x.float().item() == 1, kind


def test_the_standard_librarys_arrays():
    numbers, raw = array.array("h", [5, 6]), bytearray(b"ab")
    increment[(1,)](numbers, 2)
    increment[(1,)](raw, 2)
    assert (numbers.tolist(), raw) == ([6, 7], b"bc")


@pytest.mark.parametrize("view", [np.asarray, memoryview, OnlyDLPack])
def test_a_read_only_array_is_refused_only_where_it_is_written(view):
    frozen, out = np.ones(8, np.float32), np.zeros(8, np.float32)
    frozen.flags.writeable = False
    if view is OnlyDLPack:
        need_dlpack_1(frozen)
    scale[(1,)](view(frozen), out, 8, 3.0)
    with pytest.raises(ValueError, match="writes to argument 'out', which is read-only"):
        scale[(1,)](out, view(frozen), 8, 3.0)
    assert (out == 3).all() and (frozen == 1).all()


@pytest.mark.parametrize(
    "value, error, message",
    [
        (
            torch.zeros(2, dtype=torch.complex64),
            TypeError,
            "'out' has elements of type .*complex64",
        ),
        (np.zeros(2, ">f4"), TypeError, "'out' has elements of type >f4"),
        (np.zeros(2, ">i4"), TypeError, "'out' has elements of type >i4"),
        (np.zeros(2, object), TypeError, "'out' has elements of type object"),
        (torch.zeros(2, device="meta"), TypeError, "'out' must be a dense tensor .* on meta"),
        (torch.zeros(2).to_sparse(), TypeError, "'out' must be a dense tensor"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), ValueError, "'out' is not aligned"),
    ],
)
def test_unusable_arrays(value, error, message):
    with pytest.raises(error, match=message):
        put[(1,)](value, 1)


def test_bounds_are_those_of_the_storage():
    for x in (torch.zeros(50), np.zeros(50, np.float32), torch.zeros(50)[:20].numpy()):
        increment[(1,)](x[10:12], 40)
        with pytest.raises(tw.KernelFault, match=r"tl.store\(x \+ at") as caught:
            increment[(1,)](x[10:12], 41)
        fault = caught.value
        assert (fault.kind, fault.argument, fault.offset) == ("out-of-bounds", "x", 40)
        assert (fault.program, fault.line) == ((0, 0, 0), 16)


def test_negative_strides_reach_below_the_address():
    x = np.zeros(10, np.float32)
    assert arrays.span_of(arrays.describe(x[::-1])) == (x.ctypes.data, x.ctypes.data + 40)


def test_checks_can_warn_or_be_off(monkeypatch):
    x = np.zeros(8, np.float32)
    with tw.checks(bounds="warn"), pytest.warns(tw.SimulatorWarning, match=r"x\[8\]") as caught:
        increment[(1,)](x, 9)
    assert caught[-1].filename == __file__
    monkeypatch.setenv("TILEWRIGHT_SIMULATOR_CHECKS", "all=off, races=warn")
    increment[(1,)](x, 9)
    assert (x == 2).all()
    with tw.checks(all="off", bounds="error"), pytest.raises(tw.KernelFault):
        increment[(1,)](x, 9)
    with pytest.raises(ValueError, match="the checks are all, bounds"), tw.checks(bound="off"):
        pass


def test_a_warning_names_the_launch_behind_decorators_and_pytorch():
    importlib.import_module("torch._dynamo")
    tuned = tw.autotune([tw.Config({"BLOCK": size}) for size in (32, 64)], key=["n"])(increment)
    with tw.checks(bounds="warn"), pytest.warns(tw.SimulatorWarning, match=r"x\[8\]") as caught:
        tuned[(1,)](np.zeros(8, np.float32), 9)
    assert caught[-1].filename == __file__


def test_a_pointer_table_must_be_declared():
    @tw.jit
    def kernel(table):
        tl.store(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)), 7.0)

    targets = [torch.zeros(1), torch.zeros(1)]
    table = torch.tensor([target.data_ptr() for target in targets])
    with pytest.raises(tw.KernelFault):
        kernel[(2,)](table)
    with tw.reachable(*targets):
        kernel[(2,)](table)
    assert torch.cat(targets).tolist() == [7, 7]


def test_the_simulator_checks_assertions_unless_told_to_run_the_gpus_build(monkeypatch):
    @tw.jit
    def kernel(x):
        tl.device_assert(tl.load(x) > 0, "not positive")

    with pytest.raises(tw.KernelFault, match="not positive"):
        kernel[(1,)](np.zeros(1))
    monkeypatch.setenv("TILEWRIGHT_CHECKED", "0")
    assert kernel[(1,)](np.zeros(1)).hash == kernel.warmup(tl.float64, target="sm_90").hash
    with pytest.raises(tw.KernelFault, match="not positive"):
        kernel[(1,)](np.zeros(1), debug=True)


def test_the_first_launch_beside_a_gpu_warns(monkeypatch):
    monkeypatch.setattr(devices, "seems_to_have_gpu", lambda: True)
    simulator._warn_once_beside_a_gpu.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        put[(1,)](np.zeros(1), 1)
        put[(1,)](np.zeros(1), 1)
    assert [(each.category, each.filename) for each in caught] == [(tw.SimulatorWarning, __file__)]


@pytest.mark.parametrize("view", [torch.clone, torch.Tensor.numpy])
def test_descriptors(view):
    @tw.jit
    def kernel(source, target):
        target.store([0, 0], source.load([2, 4]))

    x, out = torch.arange(32.0).reshape(4, 8), torch.ones(4, 8)
    source, target = (TensorDescriptor.from_tensor(each, [4, 8]) for each in (view(x), out))
    kernel[(1,)](source, target)
    assert torch.equal(out, torch.nn.functional.pad(x[2:, 4:], (0, 4, 0, 2)))
    source.block_shape = target.block_shape = [1, 4]
    kernel[(1,)](source, TensorDescriptor.from_tensor(out.fill_(1), [1, 4]))
    assert out.sum() == x[2, 4:].sum() + 28


@pytest.mark.parametrize(
    "view, rule",
    [
        (lambda x: x.T, "a last stride of 1"),
        (lambda x: x[:, 1:], "a base that is aligned"),
        (lambda x: x[:, :3].contiguous(), "strides that are multiples of 16 bytes"),
        (lambda x: x[:0], "a positive shape"),
        (lambda x: x[0], "a stride and a size per axis"),
    ],
)
def test_bad_descriptors(view, rule):
    with pytest.raises(ValueError, match=f"a tensor descriptor needs {rule}"):
        TensorDescriptor.from_tensor(view(torch.zeros(4, 8)), [4, 4])
