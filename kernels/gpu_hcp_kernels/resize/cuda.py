"""Resizing on a GPU."""

import numpy as np
import PIL
import torch
from torch import Tensor

from gpu_hcp_kernels.raw import Program
from gpu_hcp_kernels.resize import BICUBIC, REDUCING_GAP, Pictures

_TILE = 16
_AXIS = np.dtype([("pixels", "<i4"), ("block", "<i4"), ("extent", "<f4")])
_JOB = np.dtype(
    [("start", "<i8"), ("row", "<i4"), ("orientation", "<i4"), ("axes", _AXIS, 2), ("is_vertical_first", "<i4")],
    align=True,
)
_CHOOSES_ORDER = int(PIL.__version__.partition(".")[0]) >= 13
"""From version 13 on, Pillow filters vertically first if a picture loses over twice as many rows as columns."""
# An output pixel covers fewer than twice REDUCING_GAP cells, and the cubic filter is four output pixels wide.
PROGRAM = Program(__file__, BICUBIC=BICUBIC, TILE=_TILE, THREADS=_TILE**2, MAX_TAPS=int(8 * REDUCING_GAP) + 1)


def squares(pictures: Pictures, orientations: np.ndarray, rows: np.ndarray, out: Tensor, resample: int) -> None:
    """Resize each of the ``pictures`` into its row of ``out``, uint8 [n, side, side, 3].

    ``orientations`` [p] are their EXIF orientations, and ``rows`` [p] their indices in ``out``. ``resample`` is one of
    ``FILTERS``.
    """
    jobs, side = np.zeros(len(rows), _JOB), out.shape[1]
    jobs["start"], jobs["row"], jobs["orientation"] = pictures.starts, rows, orientations
    axes = jobs["axes"]
    axes["pixels"], axes["block"] = np.ceil(pictures.extents), np.maximum(pictures.extents / side / REDUCING_GAP, 1)
    axes["extent"] = pictures.extents / axes["block"]
    columns_lost, rows_lost = (np.ceil(axes["pixels"] / axes["block"]) - side).T
    jobs["is_vertical_first"] = _CHOOSES_ORDER & (rows_lost > np.maximum(2 * columns_lost, 0))
    on_device, tiles = torch.from_numpy(jobs.view(np.uint8)).to(out.device, non_blocking=True), -(-side // _TILE)
    PROGRAM.launch("squares", (len(jobs), tiles * tiles), on_device, pictures.pixels, out, side, resample)
