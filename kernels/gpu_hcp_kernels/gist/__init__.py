"""The expensive steps of the GIST descriptor.

``crops(pixels, boxes, owner)`` takes uint8 [n, SIDE, SIDE, 3] and boxes as ``pooling`` does, and returns
float32 [r, 3, CROP, CROP] between 0 and 1: the mean of the pixels that each cell of the box touches.

``opponent_colours(crops)``, on the CPU only, turns their RGB into intensity, red minus green, and yellow minus blue.

``energies(planes, filters)`` takes float32 [p, CROP, CROP] and real transfer functions [f, CROP, CROP],
and returns [p, f, CELLS, CELLS]: the mean of ``abs(ifft2(fft2(plane) * filter))`` in each cell.
"""

CROP = 32
CELLS = 4
