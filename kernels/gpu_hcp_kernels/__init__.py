"""The compiled CPU (numba) and CUDA kernels of gpu-hcp.

They take and return arrays and do not validate them, because their callers in ``gpu_hcp`` do. The package is private to
gpu-hcp. Each subpackage's docstring specifies its operation, and its ``cpu`` and ``cuda`` modules implement it.
"""
