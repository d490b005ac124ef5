"""Keeps the decoders' complaints about damaged metadata off the terminal. A failure has its own reason."""

import ctypes
import logging
import threading
import warnings
from contextlib import suppress
from functools import cache

from PIL import Image


class _Quietly(threading.local):
    """A block in which this thread's warnings are ignored. ``catch_warnings`` would hit every thread."""

    depth = 0

    def __enter__(self) -> None:
        if not warnings.filters or warnings.filters[0][2] is not _WhileQuiet:
            warnings.simplefilter("ignore", _WhileQuiet)
        _mute_native_code()
        self.depth += 1

    def __exit__(self, *error: object) -> None:
        self.depth -= 1


quietly = _Quietly()


class _MatchesWhileQuiet(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return quietly.depth > 0


class _WhileQuiet(Warning, metaclass=_MatchesWhileQuiet):
    """The category of every warning inside ``quietly``, and of none outside it."""


@cache
def _mute_native_code() -> None:
    # With no handler, Python prints Pillow's log. A host program's own handlers still get it.
    logging.getLogger("PIL").addHandler(logging.NullHandler())
    # libtiff prints its errors itself, and Pillow then raises them too.
    with suppress(OSError, AttributeError):
        ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)
