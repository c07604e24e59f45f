"""The `tilewright` command."""

from __future__ import annotations

import argparse
import os
import platform
import runpy
import sys
from pathlib import Path
from typing import Any, Sequence

import tilewright
from tilewright import _runtime
from tilewright.cli import c_launcher, signature, simulate
from tilewright.inspection import listing, ptxas
from tilewright.runtime import CompiledKernel, cache, devices, settings
from tilewright.runtime.interface import innermost

_MIB = 1 << 20
_CLUSTER_SIZES = (1, 2, 4, 8, 16)


def _load(file: str, name: str) -> tilewright.JITFunction:
    """Runs the file as a module that is imported, not as the main program."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    found = {n: innermost(v) for n, v in runpy.run_path(file, run_name=Path(file).stem).items()}
    kernels = {n: v for n, v in found.items() if isinstance(v, tilewright.JITFunction)}
    if name not in kernels:
        raise ValueError(f"{file} has no kernel {name!r}; it has: {', '.join(kernels) or 'none'}")
    return kernels[name]


def _request(arguments: argparse.Namespace) -> signature.Request:
    options = {name: getattr(arguments, name) for name in ("target", "num_warps", "num_stages")}
    return signature.Request(_load(arguments.file, arguments.kernel), arguments.signature, options)


def _variant(arguments: argparse.Namespace) -> CompiledKernel:
    disjoint = arguments.disjoint is not False
    return _request(arguments).compile(disjoint, cluster_limit=arguments.cluster_limit)


def _explain(arguments: argparse.Namespace) -> None:
    _variant(arguments).explain()


def _passes(arguments: argparse.Namespace) -> None:
    compiled = _variant(arguments)
    steps = compiled.specialization.trace(compiled.facts, arguments.print_after)
    names = dict.fromkeys(name for name, _, _ in steps)
    for name in arguments.print_after:
        if name not in names:
            raise ValueError(f"expected one of {', '.join(names)}, found {name!r}")
    for name, seconds, code in steps:
        print(f"// {1000 * seconds:8.2f} ms  {name}")
        if code:
            print(code)


def _compile(arguments: argparse.Namespace) -> None:
    if arguments.emit == "c":
        stem = Path(arguments.output or arguments.kernel)
        stem = stem.with_suffix("") if stem.suffix in (".c", ".h") else stem
        header, source = c_launcher.write(
            _request(arguments), stem.name, bool(arguments.disjoint), arguments.cluster_limit
        )
        Path(f"{stem}.h").write_text(header, encoding="utf-8")
        Path(f"{stem}.c").write_text(source, encoding="utf-8")
        return
    compiled = _variant(arguments)
    data = compiled._cubin() if arguments.emit == "cubin" else compiled.asm[arguments.emit].encode()
    if arguments.output:
        Path(arguments.output).write_bytes(data)
    else:
        sys.stdout.buffer.write(data)


def _cache(arguments: argparse.Namespace) -> None:
    disk = cache.disk_cache()
    if arguments.action == "clear":
        disk.trim(0)
    entries, size = disk.usage()
    print(f"directory: {settings.cache_directory()}")
    print(f"entries: {entries}")
    print(f"size: {size / _MIB:.1f} of {settings.cache_capacity() / _MIB:.0f} MiB")


def _info(_: argparse.Namespace) -> None:
    print(f"tilewright: {tilewright.__version__}, compiler {cache.compiler_identity().hex()}")
    print(f"python: {platform.python_version()} on {platform.machine()}")
    print(f"cache: {settings.cache_directory()}")
    print(f"ptxas (optional): {ptxas.find() or 'not found'}")
    print(f"simulator: {devices.target_for(devices.HOST, None).name}")
    try:
        for place in range(_runtime.CudaDevice.count()):
            gpu, target = devices.device_at(place), devices.target_for(place, None)
            if place == 0:
                print(
                    f"driver: CUDA {gpu.driver_version // 1000}.{gpu.driver_version % 1000 // 10}"
                )
            print(
                f"GPU {place}: {gpu.name}, {gpu.multiprocessors} multiprocessors, "
                f"target {target.name} with PTX {target.ptx_version / 10:.1f}"
            )
    except tilewright.DriverError as error:
        print(f"GPU: {error}")


def _selftest(arguments: argparse.Namespace) -> None:
    from tilewright.cli import selftest

    _info(arguments)
    if not selftest.run(arguments.size):
        raise ValueError("the self-test failed. Please report it, with the lines above")


def _add_kernel_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=signature.SYNTAX,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", help="a Python file, which is run to define the kernel")
    parser.add_argument("kernel", help="the kernel's name in it")
    parser.add_argument("signature", help='its arguments, as in "*fp32, i32, BLOCK=1024"')
    parser.add_argument("--target", help="such as sm_80; the default is sm_90")
    parser.add_argument("--num-warps", type=int)
    parser.add_argument("--num-stages", type=int)
    parser.add_argument(
        "--cluster-limit",
        type=int,
        choices=_CLUSTER_SIZES,
        default=max(_CLUSTER_SIZES),
        help="the most thread blocks in a cluster",
    )
    overlap = parser.add_mutually_exclusive_group()
    overlap.add_argument(
        "--disjoint",
        action="store_true",
        default=None,
        help="written tensors overlap no others (the default, except for C)",
    )
    overlap.add_argument(
        "--overlapping", dest="disjoint", action="store_false", help="they may overlap"
    )
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tilewright", description=tilewright.__doc__)
    parser.add_argument("--version", action="version", version=tilewright.__version__)
    commands = parser.add_subparsers(required=True, dest="command")

    commands.add_parser("simulate", help="run a program for Triton and a GPU, without either")

    explain = _add_kernel_command(commands, "explain", "show what the compiler does with each line")
    explain.set_defaults(run=_explain)

    emit = _add_kernel_command(commands, "compile", "write a kernel's IR, PTX, cubin or C launcher")
    levels = ("source", *listing.PHASES, "ptx", "cubin", "c")
    emit.add_argument("--emit", choices=levels, default="ptx")
    emit.add_argument("-o", "--output", help="a file; for C, the path without .h and .c")
    emit.set_defaults(run=_compile)

    passes = _add_kernel_command(commands, "passes", "time each pass, and show the IR after any")
    passes.add_argument("--print-after", action="append", default=[], metavar="PASS")
    passes.set_defaults(run=_passes)

    disk = commands.add_parser("cache", help="show or clear the disk cache")
    disk.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    disk.set_defaults(run=_cache)

    info = commands.add_parser("info", help="show the versions, the driver and the GPUs")
    info.set_defaults(run=_info)

    test = commands.add_parser("selftest", help="check and time each kind of code on this GPU")
    sizes = [128 << power for power in range(6)]
    test.add_argument("--size", type=int, choices=sizes, help="of the matrices (4096 on a GPU)")
    test.set_defaults(run=_selftest)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    # What follows is the program's, and is not for argparse to read.
    if argv and argv[0] == "simulate":
        return simulate.main(argv[1:])
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
    except (tilewright.TilewrightError, TypeError, ValueError, OSError) as error:
        print(f"tilewright: {error}", file=sys.stderr)
        return 1
    return 0
