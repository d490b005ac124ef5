"""Holds the libraries' own thread pools to the one budget, as each would size itself by the whole machine."""

import os

from gpu_hcp_kernels.threads import cpu_quotas, thread_count

_POOL_SIZES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1", "OPENBLAS_THREAD_TIMEOUT": "16"}
"""By default an idle thread spins for milliseconds, which on a busy machine keeps out those with work."""


def hold_libraries_to_budget() -> None:
    """For a process of our own. What the user has set stays; a library reads these as it loads."""
    sizes = {} if "OMP_NUM_THREADS" in os.environ else dict.fromkeys(_POOL_SIZES, str(thread_count()))
    for name, value in (sizes | ({} if "OMP_WAIT_POLICY" in os.environ else _BRIEF_SPINNING)).items():
        os.environ.setdefault(name, value)


def hold_torch_to_quota() -> None:
    """Inside another program only a container's limit is imposed, which torch does not see."""
    import torch

    if torch.get_num_threads() > (limit := min(cpu_quotas(), default=torch.get_num_threads())):
        torch.set_num_threads(limit)
