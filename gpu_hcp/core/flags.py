"""The names of the quality flags. This module imports nothing, as ``--help`` lists them."""

FLAGS = "blurry", "dark", "overexposed", "blank", "screenshot", "document", "drawing"
"""A row's column ``flags`` has one bit for each, from the lowest on."""
NON_PHOTO_FLAGS = "screenshot", "document", "drawing"
"""The flags that come from a preset's embedding, so that an index with any other model never has them."""


def bits_of(*names: str) -> int:
    """Return the value of the column ``flags`` for a row that has just those flags."""
    return sum(1 << FLAGS.index(name) for name in set(names))


def names_of(bits: int) -> list[str]:
    """Return the names of the flags in a value of the column ``flags``."""
    return [name for position, name in enumerate(FLAGS) if bits >> position & 1]
