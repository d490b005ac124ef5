"""Launches a numba CUDA kernel on a one-dimensional grid. Only the ``cuda`` modules import this."""

import warnings
from typing import Any

import numpy as np
from numba import cuda

THREADS_PER_BLOCK = 64


def launch(kernel: Any, threads: int, gpu: int, inputs: tuple, outputs: tuple, scratch: tuple = ()) -> None:
    """Call ``kernel(*inputs, *outputs, *scratch)`` with ``threads`` threads on GPU ``gpu``, and fill ``outputs``.

    Inputs that are NumPy arrays are copied to the GPU. Numbers and device arrays are passed as they are. ``scratch``
    gives the shapes of float64 working arrays. The kernel must ignore surplus threads.
    """
    with cuda.gpus[gpu], warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # numba warns of low occupancy for a small batch.
        arguments = [cuda.to_device(value) if isinstance(value, np.ndarray) else value for value in inputs]
        results = [cuda.device_array(output.shape, output.dtype) for output in outputs]
        working = [cuda.device_array(shape, np.float64) for shape in scratch]
        kernel[-(-threads // THREADS_PER_BLOCK), THREADS_PER_BLOCK](*arguments, *results, *working)
        for result, output in zip(results, outputs, strict=True):
            result.copy_to_host(output)
