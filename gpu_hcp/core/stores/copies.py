"""Temporary local copies of objects whose ranges cannot be read from their store."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import IO


class LocalCopy:
    """One version of an object. The first read downloads it, while any others wait."""

    def __init__(self, download: Callable[[], IO[bytes] | None]) -> None:
        """``download`` returns a temporary file, or None if the store no longer has this version."""
        self._download, self._lock = download, threading.Lock()
        self._file: IO[bytes] | None = None
        self._failure: OSError | None = None
        self._retry_after = 0.0
        self.is_downloaded = False

    def read(self, start: int, end: int) -> bytes | None:
        """Return the bytes ``start:end``, or None if the store no longer has this version."""
        with self._lock:
            if not self.is_downloaded:
                self._fetch()
        return os.pread(self._file.fileno(), end - start, start) if self._file else None

    def _fetch(self) -> None:
        """Download it. A failure is remembered for as long as it took, so that those who waited do not repeat it."""
        started = time.monotonic()
        if self._failure and started < self._retry_after:
            raise self._failure
        try:
            self._file, self.is_downloaded = self._download(), True
        except OSError as error:
            self._failure, self._retry_after = error, 2 * time.monotonic() - started
            raise
        if self._file:
            weakref.finalize(self, self._file.close)
