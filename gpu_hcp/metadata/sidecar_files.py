"""Reads a sidecar's bytes, without blocking on a pipe or filling the memory."""

import errno
import os
import stat

MAX_SIDECAR_BYTES = 64 << 20
_NO_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def read_sidecar(path: str, limit: int = MAX_SIDECAR_BYTES) -> bytes:
    """Return a file's content, or no bytes if it is gone, not regular or over the ``limit``. Raises other OSErrors."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            return b""
        with open(path, "rb", buffering=0) as stream:
            return stream.readall()
    except OSError as error:
        if error.errno in _NO_FILE:
            return b""
        raise
