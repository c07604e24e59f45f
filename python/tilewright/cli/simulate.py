"""`tilewright simulate`: runs a program that was written for Triton and a GPU, without either."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
from typing import Sequence

from tilewright import compat

USAGE = """\
usage: tilewright simulate SCRIPT [ARGUMENT ...]
       tilewright simulate -m MODULE [ARGUMENT ...]

Runs Python with tilewright as Triton, the simulator as the GPU, and CPU tensors as CUDA tensors.
"""


def main(arguments: Sequence[str]) -> int:
    if list(arguments) in (["-h"], ["--help"]):
        print(USAGE, end="")
        return 0
    is_module = list(arguments[:1]) == ["-m"]
    arguments = arguments[is_module:]
    if not arguments or arguments[0].startswith("-"):
        print(USAGE, end="", file=sys.stderr)
        return 2
    if not is_module and not os.path.exists(arguments[0]):
        print(f"tilewright: there is no file {arguments[0]!r}", file=sys.stderr)
        return 2

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    compat.install()
    if importlib.util.find_spec("torch"):
        # PyTorch's own compilers would not know the imitation, so their functions run as they are.
        os.environ.update(TORCHDYNAMO_DISABLE="1", PYTORCH_JIT="0")
        from tilewright.cli import cuda_imitation

        cuda_imitation.install()

    sys.argv = list(arguments)
    try:
        if is_module:
            sys.path.insert(0, os.getcwd())
            runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, os.path.dirname(os.path.realpath(arguments[0])))
            runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
    except Exception as error:
        # The traceback starts in the program, as it does under `python`.
        step = error.__traceback__
        while step and step.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            step = step.tb_next
        sys.excepthook(type(error), error.with_traceback(step), step)
        return 1
    return 0
