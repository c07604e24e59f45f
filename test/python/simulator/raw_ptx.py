"""Runs PTX text on the simulator, with no part of the compiler in between."""

import struct

import numpy as np
import torch

from tilewright import _runtime


def region_of(name, tensor):
    storage = tensor.untyped_storage()
    size = tensor.element_size()
    return _runtime.Region(name, storage.data_ptr(), storage.nbytes(), tensor.data_ptr(), size)


def simulate(
    ptx, entry, blocks, threads, arguments, *, shared=0, cluster=1, reachable=(), **checks
):
    """An argument is a CPU tensor, an array, an integer, a float32 or its own bytes."""
    parameters = []
    regions = [region_of("reachable", tensor) for tensor in reachable]
    for index, value in enumerate(arguments):
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(value)
        if torch.is_tensor(value):
            regions.append(region_of(f"arg{index}", value))
            value = value.data_ptr()
        if isinstance(value, int):
            value = struct.pack("<Q", value % 2**64)
        parameters.append(struct.pack("<f", value) if isinstance(value, float) else value)
    return _runtime.simulate(
        ptx, entry, list(blocks), threads, shared, parameters, regions, cluster, checks
    )
