"""Small cases whose verdict is known."""

from fuzz.case import Buffer, Case


def case_of(*lines, dtype="float32", data="small", grid=(1,), **numbers):
    """A kernel of two buffers `x` and `y` and these numbers, in which `i` counts to 64."""
    body = "".join(f"    {line}\n" for line in ("i = tl.arange(0, 64)", *lines))
    arguments = {"x": ("x", 0), "y": ("y", 0), **numbers}
    buffers = {"x": Buffer(dtype, data), "y": Buffer(dtype, data)}
    return Case(f"@tw.jit\ndef kernel({', '.join(arguments)}):\n{body}", grid, buffers, arguments)
