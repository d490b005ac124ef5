"""Spatial pyramids of word histograms, for many boxes over the same points.

``pyramids((x, y, word, weight, count), boxes, owner, levels, words)``

- ``x``, ``y`` (uint8), ``word`` (int16), ``weight`` (float32): [n, p], of which image ``i`` uses the
  first ``count[i]``. Words are below ``2 * words`` and count modulo ``words``.
- ``boxes``: int64 [r, 4], left, top, right, bottom, the last two exclusive. ``owner`` [r]: each box's image.
- Result: float32 [r, pyramid_size]. Levels run from 1 x 1 cell to the finest, with cells in row-major order
  and words last. Each level is scaled to sum 1 and square-rooted, so that the dot product of two is
  their Hellinger kernel. A box without points gives zeros.
"""


def pyramid_size(levels: int, words: int) -> int:
    """Return the number of values in a pyramid: ``words`` for each cell of each level."""
    return words * (4**levels - 1) // 3
