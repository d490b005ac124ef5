"""A transformer block's layer norm and the addition of its bias, in one pass over the residual stream.

``norm_and_add(stream, bias, epsilon)`` takes bfloat16 [n, width] and [width]. It returns the layer norm of ``stream``,
with no scale or shift, and then adds ``bias`` to ``stream`` in place. The width must satisfy ``fits``.
"""

MAX_WIDTH = 1536


def fits(width: int) -> bool:
    return width % 8 == 0 and width <= MAX_WIDTH
