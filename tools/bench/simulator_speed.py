"""The simulator, with its default checks, against Triton's interpreter.

    python simulator_speed.py [--subjects tilewright,triton] [--scale 10]

Each subject runs in a process of its own. Triton's interpreter needs NumPy below 2.3. Times are
processor seconds, the best of three, and leave out compiling.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time


def measure(scale):
    import kernels_matrix as matrix
    import kernels_memory as memory
    import torch

    torch.set_num_threads(1)
    x, y = torch.randn(2, 1024 * scale, 1024)
    a, b = torch.randn(512 * scale, 512).half(), torch.randn(512, 512).half()
    out, product = torch.empty_like(x), torch.empty_like(a)
    tile = {"BM": 128, "BN": 128, "BK": 64}
    workloads = {
        "add": (lambda: memory.add(out, x, y, BLOCK=1024), out, x + y),
        "softmax": (lambda: memory.softmax(out, x), out, x.softmax(1)),
        "gemm": (lambda: matrix.gemm(product, a, b, **tile), product, a.float() @ b.float()),
    }
    seconds = {}
    for name, (launch, result, expected) in workloads.items():
        times = []
        for _ in range(3):
            start = time.process_time()
            launch()
            times.append(time.process_time() - start)
        assert (result - expected).norm() < 1e-3 * expected.norm(), name
        seconds[name] = min(times)
    return {"seconds": seconds, "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", default="tilewright,triton")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the rows of each input")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(options.scale)))
        return

    results = []
    for subject in options.subjects.split(","):
        settings = {"SUBJECT": subject, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, __file__, "--child", f"--scale={options.scale}"]
        result = json.loads(subprocess.check_output(command, env={**os.environ, **settings}))
        times = (f"{name} {1e3 * seconds:.1f} ms" for name, seconds in result["seconds"].items())
        print(f"{subject}: {', '.join(times)}; peak memory {result['peak']} MiB")
        results.append(result["seconds"])
    if len(results) == 2:
        ours, theirs = results
        ratio = statistics.geometric_mean(theirs[name] / ours[name] for name in ours)
        print(f"geometric mean of the ratios: {ratio:.1f}")


if __name__ == "__main__":
    main()
