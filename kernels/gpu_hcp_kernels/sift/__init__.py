"""RootSIFT descriptors at Hessian-affine points.

``describe(halves)`` takes float32 [n, HALF, HALF] grey images and returns

- ``frames``: float32 [n, POINTS, 6], strongest first: x, y, level, and the shape a, c, d. The matrix
  [[a, 0], [c, d]] has determinant 1, maps the patch onto the image, and keeps vertical lines vertical.
- ``descriptors``: float32 [n, POINTS, 128], by direction, then cell row, then cell column.
- ``count``: int64 [n], how many of the POINTS are real. The others hold zeros or meaningless values.

Points are the maxima, over position and scale, of the scale-normalised determinant of the Hessian.
Baumberg's iteration then reshapes each patch until its gradients are about isotropic.
"""

import math

import numpy as np

from gpu_hcp_kernels.planes import SIDE, gaussian_taps

HALF = SIDE // 2
SIGMAS = tuple(math.sqrt(2) ** level for level in range(6))
STEPS = tuple(math.sqrt(b * b - a * a) for a, b in zip((0, *SIGMAS), SIGMAS, strict=False))
"""The sigma of the blur that makes each level of the scale space from the one before it."""

THRESHOLD = 1e-5
BORDER = 2
POINTS = 256

PATCH = 16
SPACING = 0.75
"""The distance between a patch's samples, in units of the point's scale. They are taken from the next finer level."""

ADAPTATIONS = 2
MAX_ELONGATION = 6.0
"""An adaptation step is skipped if it would stretch the patch beyond this ratio of its axes."""

CLIP = 0.2


def _window(sigma: float) -> np.ndarray:
    return np.exp(-0.5 * ((np.arange(PATCH) - (PATCH - 1) / 2) / sigma) ** 2).astype(np.float32)


MOMENT_WINDOW = _window(PATCH / 5)
CELL_WINDOWS = _window(PATCH / math.sqrt(2)) * np.maximum(
    1 - np.abs(np.arange(PATCH) - np.arange(1.5, PATCH, 4)[:, None]) / 3, 0
).astype(np.float32)
"""[4, PATCH]: each cell's weights along one axis, as in kornia's ``SIFTDescriptor``."""

RADII = (3, 4, 5, 7, 9, 13)
"""The blurs' radii, at least three times each of ``STEPS``. They are listed because rounding could change a ceiling."""

BLURS = tuple(gaussian_taps(step, radius) for step, radius in zip(STEPS, RADII, strict=True))
