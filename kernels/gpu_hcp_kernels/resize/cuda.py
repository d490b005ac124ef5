"""Resizing on a GPU."""

import numpy as np
import torch
from torch import Tensor

from gpu_hcp_kernels.raw import Program
from gpu_hcp_kernels.resize import BICUBIC, blocks

_THREADS = 256
PROGRAM = Program(__file__, BICUBIC=BICUBIC, THREADS=_THREADS, FIELDS=7)


def squares(
    pictures: list[Tensor], sizes: np.ndarray, orientations: np.ndarray, rows: np.ndarray, out: Tensor, resample: int
) -> None:
    """Resize each of ``pictures``, uint8 [3, height, width], into its row of ``out``, uint8 [n, side, side, 3].

    ``sizes`` [p, 2] are their widths and heights, ``orientations`` [p] their EXIF orientations, and ``rows`` [p] their
    indices in ``out``. ``resample`` is one of ``FILTERS``.
    """
    pictures, sizes, side = list(map(Tensor.contiguous, pictures)), sizes.astype(np.int64), out.shape[1]
    if list(map(Tensor.numel, pictures)) != (3 * sizes.prod(1)).tolist():
        raise RuntimeError("a picture has another size than its header states")
    table = np.column_stack([list(map(Tensor.data_ptr, pictures)), sizes, blocks(sizes, side), orientations, rows])
    device_table = torch.tensor(table, dtype=torch.int64, device=out.device)
    PROGRAM.launch("squares", (len(table), -(-side * side // _THREADS)), device_table, out, side, resample)
