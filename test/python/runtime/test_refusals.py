"""Clusters and tensor maps that a driver refuses, on a mock of it."""

import numpy as np
import pytest
from processes import Context, GpuArray, mock, on_mock_gpu, run_on_mock
from small_kernels import gemm, softmax
from xla_frames import Handler

from tilewright.runtime import launches


def row(columns):
    return GpuArray(np.random.default_rng(0).standard_normal(columns, np.float32))


def assert_is_softmax(out, x):
    powers = np.exp(x.host - x.host.max())
    np.testing.assert_allclose(out.host, powers / powers.sum(), rtol=1e-4)


def print_cluster(columns):
    out, x = row(columns), row(columns)
    compiled = softmax[(1,)](out, x, columns)
    assert_is_softmax(out, x)
    assert compiled.metadata.cluster_size == mock.cluster and mock.launches == 1
    print(mock.cluster)


@pytest.mark.parametrize("largest, columns", [(8, 131072), (2, 32768), (1, 32768)])
def test_a_long_row_runs_where_large_clusters_do_not_fit(largest, columns):
    assert (
        int(run_on_mock(print_cluster, columns, MOCK_CUDA_LARGEST_CLUSTER=str(largest))) == largest
    )


@on_mock_gpu
def test_a_refusal_holds_for_its_context_alone_and_is_remembered():
    out, x, mock.dry = row(32768), row(32768), 1
    small = Context.green(largest_cluster=2)
    stream = small.stream()
    for chosen, cluster in [(stream, 2), (0, 4)] * 2:
        softmax[(1,)](out, x, 32768, stream=chosen)
        assert (mock.cluster, mock.refusals) == (cluster, 1)
    small.destroy()
    with Context.green() as large:
        softmax[(1,)](out, x, 32768)
    assert (large.handle, mock.cluster) == (small.handle, 4)


@on_mock_gpu
def test_a_refusal_does_not_spoil_a_capture():
    mock.capturing = stream = Context.green(largest_cluster=2).stream()
    softmax[(1,)](row(32768), row(32768), 32768, stream=stream)
    assert (mock.launches, mock.cluster, mock.spoilt_captures) == (1, 2, 0)


@on_mock_gpu(MOCK_CUDA_LARGEST_CLUSTER="2")
def test_xla_repeats_a_launch_with_clusters_that_fit():
    out, x, runs = row(32768), row(32768), []

    def run(*_):
        softmax[(1,)](out, x, 32768)
        [made] = launches.record(lambda: softmax[(1,)](out, x, 32768))
        runs.append(made)
        return [(made.compiled, made.values, [], made.grid, False, False)]

    handler = Handler(run, "CUDA")
    handler.call()
    for _ in range(2):
        out.zero_()
        handler.call()
        assert_is_softmax(out, x)
    assert (len(runs), mock.launches, mock.cluster, mock.refusals) == (1, 3, 2, 1)


def multiply(depth):
    """Gives the kernel that ran, and the one that would have on a driver that refuses nothing."""
    random = np.random.default_rng(0)
    a, b = (
        GpuArray(random.integers(-2, 3, s).astype(np.float16)) for s in ((256, depth), (depth, 64))
    )
    out = GpuArray(np.zeros((256, 64), np.float32))
    arguments = out, a, b, 256, 64, depth, 1.0
    ran = gemm[(2,)](*arguments)
    np.testing.assert_array_equal(out.host, a.host.astype(np.float32) @ b.host.astype(np.float32))
    return ran, gemm.warmup(*arguments, grid=(2,))


@on_mock_gpu(MOCK_CUDA_LARGEST_CLUSTER="1")
def test_thread_blocks_do_not_multicast_where_there_are_no_clusters():
    ran, wanted = multiply(136)
    assert (ran.metadata.cluster_size, wanted.metadata.cluster_size) == (1, 2)


@on_mock_gpu(MOCK_CUDA_REFUSES_MAPS="1")
def test_a_refused_tensor_map_is_done_without():
    ran, wanted = multiply(128)
    assert "cp.async.bulk.tensor" in wanted.asm["ptx"]
    assert "cp.async.bulk.tensor" not in ran.asm["ptx"] and mock.launches == 1


@on_mock_gpu(MOCK_CUDA_CAPABILITY="120")
def test_blackwell_gets_tensor_maps_that_never_read_past_a_small_tensor():
    ran, _ = multiply(128)
    assert "cp.async.bulk.tensor" in ran.asm["ptx"] and "setmaxnreg" not in ran.asm["ptx"]


@on_mock_gpu(MOCK_CUDA_CAPABILITY="130")
def test_a_gpu_whose_tensor_maps_are_unknown_does_without():
    ran, _ = multiply(128)
    assert "cp.async.bulk.tensor" not in ran.asm["ptx"]
