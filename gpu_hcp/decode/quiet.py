"""Keeps the decoders' warnings about damaged metadata off the terminal. Failures are reported separately."""

import ctypes
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from PIL import Image


class _Quietly(threading.local):
    """A context in which this thread's warnings are ignored. ``catch_warnings`` would affect every thread."""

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
    """A category that matches every warning inside ``quietly``, and none outside it."""


@contextmanager
def standard_error_muted() -> Iterator[None]:
    """Discard standard error, for a library that cannot be silenced. It affects every thread, so it is for workers."""
    with ExitStack() as stack:
        with suppress(OSError):  # It may be closed.
            stack.callback(os.close, original := os.dup(2))
            stack.callback(os.dup2, original, 2)
            os.dup2(stack.enter_context(open(os.devnull, "wb")).fileno(), 2)
        yield


@cache
def _mute_native_code() -> None:
    # With no handler, Python prints a library's log. A host program's own handlers still get it.
    for library in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(library).addHandler(logging.NullHandler())
    # libtiff prints its errors itself, and Pillow then raises them too.
    with suppress(OSError, AttributeError):
        ctypes.CDLL(Image.core.__file__).TIFFSetErrorHandler(None)
