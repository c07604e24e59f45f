"""The transformer example under `torchrun`. test_examples.py runs it as one process."""

import os
import re
import subprocess
import sys

import pytest
from processes import HERE

EXAMPLE = HERE.parents[2] / "examples" / "transformer.py"


def torchrun(ranks, **env):
    """The first and the last loss of each rank, which the example has compared with PyTorch's."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **env}
    done = subprocess.run([*command, EXAMPLE], env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    found = re.findall(r"rank \d, loss from (\S+) to (\S+): matches PyTorch", done.stdout)
    return [(float(first), float(last)) for first, last in found]


def test_two_ranks_on_the_simulator():
    one, other = torchrun(2, CUDA_VISIBLE_DEVICES="")
    assert one != other and all(last < first / 2 for first, last in (one, other))


@pytest.mark.gpu
def test_one_rank_with_nccl():
    ((first, last),) = torchrun(1)
    assert last < first / 2
