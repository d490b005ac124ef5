"""Mean-shift segmentation in the joint space of position and colour.

All of it is arithmetic on whole numbers, so every implementation gives the same segments from the
same colours.

``colours(pixels)``: uint8 [n, SIDE, SIDE, 3] -> float32 [n, 3, GRID, GRID], the rounded CIELAB value of
each block's mean.

``modes(colours)``: the same shape. Each pixel moves, up to STEPS times, to the rounded mean position
and colour of the pixels within SPATIAL_RADIUS (a square) and COLOUR_RADIUS of it, and reports the colour
where it ends.

``segments(modes)``: joins 4-connected neighbours whose modes are within JOIN_RADIUS. Then, in rounds, every
segment smaller than MIN_AREA joins the neighbour whose rounded mean mode is nearest. A segment's label is the
index of its first pixel, and the lower label wins ties. It returns

- ``masks``: uint8 [n, GRID, GRID], the rank by area of each pixel's segment, or KEPT past the last rank;
- ``boxes``: int64 [n, KEPT, 4], left, top, right, bottom on the grid, zeros where there is no segment.
"""

import numpy as np

from gpu_hcp_kernels.planes import SIDE

GRID = 64
BLOCK = SIDE // GRID
SPATIAL_RADIUS = 3
COLOUR_RADIUS = 9
STEPS = 5
JOIN_RADIUS = 3
MIN_AREA = 64
KEPT = 8

XYZ = (
    np.array([[0.412453, 0.35758, 0.180423], [0.212671, 0.71516, 0.072169], [0.019334, 0.119193, 0.950227]])
    / [[0.95047], [1.0], [1.08883]]
).astype(np.float32)
"""The matrix from linear sRGB to CIE XYZ, relative to D65 white."""
