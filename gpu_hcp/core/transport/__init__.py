"""Optimal transport between concept distributions, as wrappers that validate the kernels' arguments.

The kernels load on first use, so importing this package waits for neither numba nor torch.
"""

from gpu_hcp.core.transport.entropic import SinkhornResult, sinkhorn
from gpu_hcp.core.transport.exact import emd
from gpu_hcp.core.transport.ground import Ground
from gpu_hcp.core.transport.search import nearest
from gpu_hcp.core.transport.signatures import SIGNATURE_SIZE, Signatures, signatures_of

__all__ = ["SIGNATURE_SIZE", "Ground", "Signatures", "SinkhornResult", "emd", "nearest", "signatures_of", "sinkhorn"]
