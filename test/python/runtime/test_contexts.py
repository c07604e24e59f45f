"""Green contexts, a program's own, and those that are destroyed, on a mock of the driver."""

import gc

import numpy as np
import pytest
from processes import Context, GpuArray, current_context, mock, on_mock_gpu, run_on_mock
from small_kernels import fresh, gemm, increment, scale

import tilewright as tw


def ones(**where):
    return GpuArray(np.ones(64, np.float32), **where)


class Product:
    """A GEMM of one more program than the mock has multiprocessors, so it gets stream-K."""

    M, N, K = 640, 128, 2048

    def __init__(self, **where):
        random = np.random.default_rng(0)
        self.a, self.b = (
            GpuArray(random.integers(-1, 2, shape).astype(np.float16), **where)
            for shape in ((self.M, self.K), (self.K, self.N))
        )
        self.out = GpuArray(np.zeros((self.M, self.N), np.float32), **where)

    def __call__(self, **options):
        """Gives the number of allocations that the launch made."""
        self.out.zero_()
        before, sizes = mock.allocations, (self.M, self.N, self.K)
        gemm[(5,)](self.out, self.a, self.b, *sizes, 1.0, BN=128, num_warps=8, **options)
        expected = self.a.host.astype(np.float32) @ self.b.host.astype(np.float32)
        assert mock.dry or np.array_equal(self.out.host, expected)
        return mock.allocations - before


@on_mock_gpu
def test_a_launch_leaves_the_threads_context_as_it_was():
    for device in (0, 1):
        increment[(1,)](ones(device=device), 64)
        assert current_context() is None and tw._runtime.CudaDevice.current() is None
    for context in (Context.primary(0), Context.own(0), Context.green()):
        with context:
            increment[(1,)](ones(device=1), 64)
            assert (mock.context, current_context()) == (Context.primary(1).handle, context.handle)
    assert current_context() is None


@on_mock_gpu
def test_a_default_stream_is_that_of_the_current_context():
    primary, green, own = Context.primary(), Context.green(), Context.own()
    for context, owner in [(green, primary), (primary, primary), (own, own)] * 2:
        x = ones(context=owner)
        with context:
            for stream in (0, 1, 2):
                increment[(1,)](x, 64, stream=stream)
                assert mock.context == context.handle
        assert (x.host == 4).all()
    assert mock.modules == 2


def launch_on_each_contexts_stream():
    primary, green, own = Context.primary(), Context.green(), Context.own()
    for context, owner in [(green, primary), (own, own), (primary, primary)]:
        x = ones(context=owner, stream=context.stream())
        increment[(1,)](x, 64)
        assert (mock.context, current_context()) == (context.handle, None)
        for current in (primary, green, own, Context.primary(1)):
            with current:
                increment[(1,)](x, 64)
                assert mock.context == context.handle
        assert (x.host == 6).all()


@pytest.mark.parametrize("version", ["11040", "12050", "13000"])
def test_a_stream_takes_the_launch_to_its_context(version):
    run_on_mock(launch_on_each_contexts_stream, MOCK_CUDA_VERSION=version)


@on_mock_gpu
def test_a_stream_of_another_device_is_refused():
    with pytest.raises(tw.DriverError, match="belongs to GPU 1, but the tensors are on GPU 0"):
        increment[(1,)](ones(), 64, stream=Context.primary(1).stream())
    assert mock.launches == 0


@on_mock_gpu
def test_streams_of_two_contexts_are_ordered():
    own = Context.own()
    x, out = ones(context=own, stream=own.stream()), ones(context=own)
    scale[(1,)](x, out, 64, 2.0)
    assert (mock.context, mock.waits, mock.events) == (own.handle, 2, 0) and (out.host == 2).all()


def launch_in_contexts_that_come_and_go():
    for make in (Context.own, Context.primary):
        handles = set()
        for _ in range(3):
            dropped = fresh(increment)
            with make() as context:
                x = ones(context=context)
                increment[(1,)](x, 64)
                dropped[(1,)](x, 64)
                assert (x.host == 3).all() and mock.context == context.handle
            context.destroy()
            handles.add(context.handle)
            # Its module went with the context, and must not be unloaded.
            del dropped
            gc.collect()
        assert len(handles) == 1


@pytest.mark.parametrize("version", ["11040", "12080"])
def test_a_destroyed_contexts_handle_may_come_again(version):
    run_on_mock(launch_in_contexts_that_come_and_go, MOCK_CUDA_VERSION=version)


@on_mock_gpu
def test_a_launch_starts_a_primary_context_that_was_reset():
    x, mock.dry = ones(context=Context.own()), 1
    increment[(1,)](x, 64)
    with Context.primary() as primary:
        primary.destroy()
        increment[(1,)](x, 64)
    assert (mock.launches, mock.context) == (2, primary.handle)


@on_mock_gpu
def test_resident_thread_blocks_fit_a_partition():
    product = Product()
    assert product() == 1 and mock.blocks == 4
    with Context.green(multiprocessors=2) as green:
        assert product() == 1 and mock.blocks == 2
    mock.dry = 1
    green.destroy()
    product(stream=Context.green(multiprocessors=3).stream())
    assert (mock.context, mock.blocks) == (green.handle, 3)
    assert product() == 0 and mock.blocks == 4


@on_mock_gpu
def test_a_workspace_goes_with_its_context():
    for _ in range(2):
        with Context.own() as context:
            assert Product(context=context)() == 1
        context.destroy()


@on_mock_gpu
def test_a_green_contexts_default_stream_may_be_captured():
    product, mock.dry, mock.capturing_green_default = Product(), 1, 1
    with Context.green():
        assert product() == 0
        increment[(1,)](ones(), 64)
        assert tw._runtime.CudaDevice.get(0).is_capturing(0)
    assert (mock.launches, mock.early) == (2, 0)


@on_mock_gpu
def test_nothing_spoils_the_capture_of_another_stream():
    product, x, mock.dry = Product(), ones(), 1
    before = mock.unsafe_calls
    assert product(stream=4096) == 1
    fresh(increment)[(1,)](x, 64, stream=4096)
    gc.collect()
    configs = [tw.Config({"BLOCK": size}) for size in (32, 64)]
    tw.autotune(configs, key=[])(increment)[(1,)](x, 64, stream=4096)
    assert mock.unsafe_calls == before and mock.modules == 3


@on_mock_gpu
def test_tuning_happens_in_the_streams_context():
    configs = [tw.Config({"BLOCK": size}) for size in (32, 64)]
    own = Context.own()
    for context, owner in [(own, own), (Context.green(), Context.primary())]:
        x, allocations = ones(context=owner, stream=context.stream()), mock.allocations
        kernel = tw.autotune(configs, key=[], cache_results=False)(increment)
        launches = mock.launches
        kernel[(2,)](x, 64)
        assert (x.host == 2).all() and mock.launches > launches + 2
        assert (mock.context, mock.events, mock.allocations) == (context.handle, 0, allocations)
