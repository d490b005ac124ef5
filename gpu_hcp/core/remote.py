"""Lists, reads and writes remote objects, and checks that a store's reply holds the bytes that were requested.

Transient failures are retried. Any failure that remains is raised as an OSError.
"""

import errno
import hashlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache, lru_cache, partial
from tempfile import TemporaryFile
from typing import IO, Any, TypeVar

from gpu_hcp.core.errors import InputError, cause_of
from gpu_hcp.core.stores.client import Client, objects_in
from gpu_hcp.core.stores.copies import LocalCopy
from gpu_hcp.core.stores.http import HttpClient
from gpu_hcp.core.stores.replies import IncompleteReplyError, Object, Status, version_of
from gpu_hcp.core.stores.s3 import S3Client
from gpu_hcp.core.urls import checked_url, is_http, origin_of, split_url, without_secrets

AT_ONCE = 64
"""The largest number of concurrent requests in one process."""
PATIENCE = 60.0
"""Seconds for which a request is retried. Once a store has failed for that long, each request gets one try."""
_BLOCK_BYTES = 8 << 20
_COPIES_KEPT = 4
_PERMANENT_ERRORS = (ValueError, TypeError, ImportError, NotImplementedError, IsADirectoryError, NotADirectoryError)
_Result = TypeVar("_Result")


class Remote:
    """The objects of one bucket or host."""

    def __init__(self, origin: str) -> None:
        self._client, self._failing_since = _client_for(origin), float("inf")
        # A plain connection, as of FTP, carries one request at a time.
        self._request_lock: AbstractContextManager[Any] = (
            nullcontext() if self._client.files.async_impl else threading.Lock()
        )
        self._copies = lru_cache(_COPIES_KEPT)(lambda *key: LocalCopy(partial(self._download_version, *key)))
        self._copies_lock = threading.Lock()

    def info(self, url: str) -> Object | None:
        """Return an object's size and version, or None for a folder."""
        status = self._call(lambda: self._client.status(url))
        # An HTML page can be read as a file too.
        return None if status.is_folder and not is_http(url) else status.object_at(url)

    def size_and_version(self, url: str) -> tuple[int, int]:
        """Return an object's size and version. If the store reports no version, it is a hash of the content."""
        info = self._file_info(url)
        if info.version is not None:
            return info.size, info.version
        with self._download(url)[0] as file:
            return os.fstat(file.fileno()).st_size, _content_version(file)

    def is_folder(self, url: str) -> bool:
        return self._call(lambda: self._client.is_folder(url))

    def entries(self, folder: str, prefix: str = "") -> dict[str, Status]:
        """Return the objects and folders directly in a folder. Those that lack ``prefix`` may be left out."""
        return {name: status for page in self._list(folder, prefix) for name, status in page.items()}

    def pages(self, folder: str) -> Iterator[list[Object]]:
        """Yield all objects below a folder. The next page is requested while the caller handles this one."""
        pages = self._pages(folder)
        with ThreadPoolExecutor(1) as prefetcher:
            next_page = prefetcher.submit(next, pages, None)
            while (page := next_page.result()) is not None:
                next_page = prefetcher.submit(next, pages, None)
                yield page

    def read(self, url: str, listed_size: int = 0) -> bytes:
        """Return a whole object. If it is shorter than it was listed, the store must confirm the new size."""

        def request() -> bytes:
            data = self._client.read(url)
            if len(data) < listed_size:
                _check_size(len(data), self._client.status(url))
            return data

        return self._call(request)

    def read_range(
        self, url: str, version: int, start: int, end: int, is_expected: Callable[[bytes], bool] = lambda _: True
    ) -> bytes:
        """Return the bytes ``start:end`` of one version of an object, or fewer if it ends before that.

        If the store does not answer with exactly that range of that version, or ``is_expected`` rejects the bytes, the
        object is downloaded whole, and this and later ranges are read from the copy. Raises OSError if the object has
        been replaced.
        """
        with self._copies_lock:
            copy = self._copies(url, version)
        if not copy.is_downloaded:
            request = partial(self._client.read_range, url, start, end)
            # One bad reply may be a dropped connection, which is not worth a download.
            reply = self._call(request) or self._call(request)
            if reply and version in reply.versions and is_expected(reply.data):
                return reply.data
        try:
            data = copy.read(start, end)
        except FileNotFoundError:
            raise
        except OSError as error:
            reason = f"the store does not answer range requests properly, and a download failed: {error.strerror}"
            raise OSError(error.errno, reason) from None
        if data is None:
            raise _replaced()
        return data

    def open(self, url: str, size: int = 0, version: int | None = None, block_bytes: int | None = None) -> IO[bytes]:
        """Open an object for reading in blocks, all of one version, each of which is retried separately."""
        from fsspec.spec import AbstractBufferedFile

        if version is None:
            _, size, version = self._file_info(url)
        if version is None:
            return self._download(url)[0]
        if not size:
            if (file := self._download_version(url, version)) is None:
                raise _replaced()
            return file
        read_range = partial(self.read_range, url, version)

        class Blocks(AbstractBufferedFile):
            def _fetch_range(self, start: int, end: int) -> bytes:
                data = read_range(start, end) if start < end else b""
                if len(data) < min(end, size) - start:
                    raise _replaced()
                return data

        return Blocks(None, url, block_size=block_bytes or _BLOCK_BYTES, size=size)

    def put(self, path: str, url: str) -> None:
        """Upload the local file ``path``."""
        self._call(lambda: self._client.put(path, url))

    def _file_info(self, url: str) -> Object:
        if (info := self.info(url)) is None:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        return info

    def _download(self, url: str) -> tuple[IO[bytes], Status]:
        """Return a temporary file with the object's content, and the status that the store reported afterwards."""

        def request() -> tuple[IO[bytes], Status]:
            with ExitStack() as on_error:
                file = on_error.enter_context(TemporaryFile(prefix="gpu-hcp-"))
                self._client.download(url, file)
                _check_size(file.tell(), status := self._client.status(url))
                file.seek(0)
                on_error.pop_all()
            return file, status

        return self._call(request)

    def _download_version(self, url: str, version: int) -> IO[bytes] | None:
        """Return a temporary file with that version of the object, or None if the store now has another."""
        file, status = self._download(url)
        if version in status.versions or version == _content_version(file) or version in self._listed_versions(url):
            return file
        file.close()
        return None

    def _listed_versions(self, url: str) -> tuple[int, ...]:
        """Return the versions that a listing gives, which some stores write in a form of its own."""
        folder, name = split_url(url)
        try:
            return () if is_http(url) else self.entries(folder, name)[name].versions
        except (OSError, KeyError):
            return ()

    def _list(self, folder: str, prefix: str = "", recursive: bool = False) -> Iterator[dict[str, Status]]:
        token: object = None
        while True:
            entries, token = self._call(partial(self._client.list_page, folder, token, prefix, recursive))
            yield entries
            if token is None:
                return

    def _pages(self, top: str) -> Iterator[list[Object]]:
        if self._client.lists_recursively:
            yield from (objects_in(top, entries) for entries in self._list(top, recursive=True))
            return
        waiting = [top]
        while waiting:
            entries = self.entries(folder := waiting.pop())
            waiting += [f"{folder}/{name}" for name in sorted(entries, reverse=True) if entries[name].is_folder]
            yield objects_in(folder, entries)

    def _call(self, request: Callable[[], _Result]) -> _Result:
        """Run a request, and retry transient failures with exponential backoff."""
        started, pause = time.monotonic(), 0.05
        while True:
            try:
                with self._request_lock:
                    result = request()
            except Exception as error:  # Each store's library has errors of its own.
                fault, now = _as_os_error(error), time.monotonic()
                if fault.errno != errno.EAGAIN:
                    raise fault from None
                self._failing_since = min(self._failing_since, now)
                if now - min(started, self._failing_since) >= _patience():
                    raise fault from None
                time.sleep(random.uniform(pause, pause := min(2 * pause, 2.0)))
            else:
                self._failing_since = float("inf")
                return result


def remote_of(url: str) -> Remote:
    """Return the store that holds a URL. Raises InputError if its scheme is unknown, or its library is missing."""
    settings = tuple(os.environ[name] for name in os.environ if name.startswith("AWS_"))
    return _remote(origin_of(url), os.getpid(), settings)


@cache
def _remote(origin: str, process: int, settings: tuple[str, ...]) -> Remote:
    """Return a cached store. The extra keys give a new one after a fork, or after the credentials change."""
    checked_url(origin)
    return Remote(origin)


def _client_for(origin: str) -> Client:
    scheme = origin.partition("://")[0]
    is_s3 = scheme in ("s3", "s3a")
    try:
        if is_s3:
            return S3Client(origin, AT_ONCE)
        return HttpClient(origin) if is_http(origin) else Client(origin)
    except (ImportError, ValueError, TypeError) as error:
        advice = "Install gpu-hcp[s3]" if is_s3 else "Check its spelling, or install what fsspec needs for it"
        raise InputError(f"cannot use {scheme}:// URLs: {without_secrets(cause_of(error))}. {advice}") from None
    except Exception as error:  # Some libraries connect at once.
        raise _as_os_error(error) from None


def pool() -> ThreadPoolExecutor:
    """Return this process's thread pool for concurrent requests."""
    return _pool(os.getpid())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(AT_ONCE, thread_name_prefix="gpu-hcp-request")


def _patience() -> float:
    setting = os.environ.get("GPU_HCP_PATIENCE", "")
    return min(float(setting), 90.0) if setting.isdecimal() else PATIENCE


def _content_version(file: Any) -> int:
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    file.seek(0)
    return version_of(digest)


def _check_size(received: int, status: Status) -> None:
    if received < status.size:
        raise IncompleteReplyError(f"the store sent {received} of {status.size} bytes")


def _replaced() -> OSError:
    return OSError(errno.ESTALE, "it was replaced while it was being read")


def _as_os_error(error: BaseException) -> OSError:
    """Convert a store library's error to an OSError with no secrets in it. EAGAIN marks a transient one."""
    cause = error.__cause__ or error
    status = getattr(cause, "status", None)
    if isinstance(response := getattr(cause, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    message = without_secrets(cause_of(error if response else cause))  # type: ignore[arg-type]
    if status and not response:  # aiohttp's text has the URL that it was redirected to, which may be signed.
        message = f"the server answered {status} {getattr(cause, 'message', '')}".strip()
    if status in (404, 410) or (status is None and isinstance(cause, FileNotFoundError)):
        return FileNotFoundError(
            errno.ENOENT, "there is no such bucket" if "NoSuchBucket" in str(cause) else "No such file"
        )
    if status in (401, 403) or isinstance(error, PermissionError) or "Credential" in type(error).__name__:
        return PermissionError(errno.EACCES, f"access is denied ({message})")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return error
    if status is None:
        is_transient = not isinstance(error, _PERMANENT_ERRORS) and type(error).__name__ not in (
            "ParamValidationError",
            "ProfileNotFound",
        )
    else:
        is_transient = status in (408, 429) or status >= 500 or "RequestTimeout" in str(cause)
    return OSError(errno.EAGAIN if is_transient else errno.EIO, message)
