"""Turns the errors of reading and decoding a photo into reasons that a user can understand."""

import errno
import re
import signal

from gpu_hcp.core.errors import InputError, TransientError
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.subprocesses import cause_of_exit
from gpu_hcp.core.urls import is_http, is_url
from gpu_hcp.readers.batch import Problem
from gpu_hcp.workers import Loss

_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def problem_of(error: Exception, path: str = "") -> Problem:
    """Describe an error. An OSError is transient if it has an errno, which only those from the system do."""
    transient = isinstance(error, TransientError | MemoryError) or (
        isinstance(error, OSError) and error.errno is not None
    )
    if isinstance(error, FileNotFoundError):
        dangling = not is_url(path) and Store.entry(path) is Entry.DANGLING
        return Problem("a link to a file that does not exist" if dangling else "no such file", transient)
    return Problem(_reason(error), transient)


def is_dead_link(error: Exception, url: str) -> bool:
    """Return whether a store has said that an object is gone, or a web server has refused it for good."""
    refused = is_http(url) and isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EIO)
    return refused or (is_url(url) and isinstance(error, FileNotFoundError))


def problem_of_loss(loss: Loss, decoding: bool) -> Problem:
    """Describe a worker's crash or timeout.

    The file is blamed only if it was being decoded, and the worker was not killed from outside, as it is when memory
    runs out.
    """
    if loss.seconds is not None:
        return Problem(
            f"{'the decoder' if decoding else 'reading'} did not finish within {loss.seconds:g} seconds", not decoding
        )
    if decoding and -loss.code not in _EXTERNAL_SIGNALS:
        return Problem(f"the decoder crashed on it ({cause_of_exit(loss.code)})")
    return Problem(f"the worker that read it was ended ({cause_of_exit(loss.code)})", True)


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot read the file: {error.strerror}"
    if isinstance(error, MemoryError):
        return "not enough memory to decode it"
    detail = " ".join(str(error).split()) or type(error).__name__
    if re.search("truncated|unexpected end of file", detail, re.IGNORECASE):
        return "the file is truncated"
    return f"damaged or unsupported image: {detail}"
