"""Limits the libraries' thread pools to gpu-hcp's thread count, as each would size itself for the whole machine."""

import os

from gpu_hcp_kernels.threads import cpu_quotas, thread_count

_POOL_SIZES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1", "OPENBLAS_THREAD_TIMEOUT": "16"}
"""By default an idle thread spins for milliseconds, which on a busy machine delays threads that have work."""


def limit_library_threads() -> None:
    """Set the variables that libraries read as they load, unless the user has. Only for gpu-hcp's own processes."""
    settings: dict[str, str] = {}
    if "OMP_NUM_THREADS" not in os.environ:
        settings |= dict.fromkeys(_POOL_SIZES, str(thread_count()))
    if "OMP_WAIT_POLICY" not in os.environ:
        settings |= _BRIEF_SPINNING
    for name, value in settings.items():
        os.environ.setdefault(name, value)


def limit_torch_to_quota() -> None:
    """Limit torch to the container's CPU quota, which it does not detect. A host program gets no other limit."""
    import torch

    if torch.get_num_threads() > (limit := min(cpu_quotas(), default=torch.get_num_threads())):
        torch.set_num_threads(limit)
