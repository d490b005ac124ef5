"""Projection of features onto their principal axes.

``project(rows, mean, axes)`` takes float32 [n, d], [d] and [d, AXES], and returns ``(rows - mean) @ axes``. It skips
the zeros in ``rows``, which are over nine tenths of a bag of words and about half of a PHOG.
"""

AXES = 64
"""The number of axes that the kernel is written for."""
