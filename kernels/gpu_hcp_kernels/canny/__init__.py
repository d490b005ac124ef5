"""Canny edge detection, with the gradient at each edge pixel.

``edges(pixels)`` takes uint8 [n, SIDE, SIDE, 3] and returns each image's edge pixels as the points that ``pooling``
takes: the word is the gradient's direction, and the weight is its Sobel magnitude. The steps are those of
``kornia.filters.canny``: a 5 x 5 Gaussian, Sobel, non-maximum suppression, and hysteresis over 8 neighbours.
"""

SIGMA, RADIUS = 1.0, 2
LOW, HIGH = 0.1, 0.2

DIRECTIONS = 40
"""The number of bins over 360 degrees. They are centred on the axes, so that a level horizon falls in one bin."""
