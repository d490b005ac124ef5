"""Lists, reads and writes objects through fsspec. Every fault that may pass is tried again, and ends as an OSError."""

import errno
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import IO, Any, NamedTuple, TypeVar

from xxhash import xxh3_64_intdigest

from gpu_hcp.core.errors import InputError, cause_of
from gpu_hcp.core.urls import checked_url, without_secrets

AT_ONCE = 64
"""Requests of one process."""
PATIENCE = 60.0
"""Seconds for which a request is tried. Once a store has failed for so long, each gets one try until it is back."""
_BLOCK_BYTES = 8 << 20
_VERSIONS = (
    "ETag",
    "etag",
    "md5Hash",
    "generation",
    "blob_id",
    "LastModified",
    "last_modified",
    "updated",
    "mtime",
    "modify",
    "created",
)
_LASTING = (ValueError, TypeError, ImportError, NotImplementedError, IsADirectoryError, NotADirectoryError)
_Result = TypeVar("_Result")


class Object(NamedTuple):
    url: str
    size: int
    version: int
    """A hash of its ETag or, with none, of its time."""


class Remote:
    """One bucket or host."""

    def __init__(self, origin: str) -> None:
        import fsspec

        scheme = origin.partition("://")[0]
        self._is_s3, self._failing_since = scheme in ("s3", "s3a"), float("inf")
        settings: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
        if self._is_s3:
            own = {"max_pool_connections": AT_ONCE, "retries": {"total_max_attempts": 1}}
            settings["config_kwargs"] = own | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            settings["max_concurrency"] = 1  # Or every read would first ask for the size.
        try:
            self._files = fsspec.core.url_to_fs(origin, **settings)[0]
        except (ImportError, ValueError) as error:
            advice = "Install gpu-hcp[s3]" if self._is_s3 else "Check its spelling, or install what fsspec needs for it"
            raise InputError(f"cannot use {origin}: {without_secrets(cause_of(error))}. {advice}") from None
        if self._is_s3:
            self._files.retries = 1
        # A plain connection, as of FTP, carries one request at a time.
        self._turn: AbstractContextManager[Any] = nullcontext() if self._files.async_impl else threading.Lock()

    def info(self, url: str) -> Object | None:
        """None for a folder."""
        if self._is_s3:
            bucket, key = _bucket_and_key(url)
            head = self._call(lambda: self._files.call_s3("head_object", Bucket=bucket, Key=key))
            return _object(url, head["ContentLength"], head)
        found = self._call(lambda: self._files.info(url))
        return None if found["type"] == "directory" else _object(url, found["size"], found)

    def is_folder(self, url: str) -> bool:
        if not self._is_s3:
            return self.info(url) is None or (url.startswith("http") and "text/html" in str(self._files.info(url)))
        bucket, key = _bucket_and_key(url)
        asked = {"Bucket": bucket, "Prefix": key + "/" * bool(key), "MaxKeys": 1}
        return bool(self._call(lambda: self._files.call_s3("list_objects_v2", **asked)).get("Contents") or not key)

    def pages(self, folder: str) -> Iterator[list[Object]]:
        """All objects below it. The next page is asked for while the caller has this one."""
        pages = self._s3_pages(folder) if self._is_s3 else self._folder_pages(folder)
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(next, pages, None)
            while (page := coming.result()) is not None:
                coming = ahead.submit(next, pages, None)
                yield page

    def read(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        return self._call(lambda: self._files.cat_file(url, start=start, end=end))

    def put(self, path: str, url: str) -> None:
        self._call(lambda: self._files.put_file(path, url))

    def _s3_pages(self, folder: str) -> Iterator[list[Object]]:
        """Flat, a thousand keys a request, however many folders they lie in. fsspec's own would hold them all."""
        bucket, key = _bucket_and_key(folder)
        asked, origin = {"Bucket": bucket, "Prefix": key + "/" * bool(key)}, folder.removesuffix("/" + key)
        while True:
            page = self._call(lambda: self._files.call_s3("list_objects_v2", **asked))
            found = (each for each in page.get("Contents", ()) if not each["Key"].endswith("/"))
            yield [_object(f"{origin}/{each['Key']}", each["Size"], each) for each in found]
            if not page.get("IsTruncated"):
                return
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def _folder_pages(self, top: str) -> Iterator[list[Object]]:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            inside = self._files._strip_protocol(folder).rstrip("/") + "/"
            listed = self._call(lambda: self._files.ls(folder + "/", detail=True))  # noqa: B023
            found = {
                each["name"].removeprefix(inside).strip("/"): each for each in listed if each["name"].startswith(inside)
            }
            names = sorted(name for name in found if name and "/" not in name and not name.startswith(("?", "..")))
            waiting += [f"{folder}/{name}" for name in names[::-1] if found[name]["type"] == "directory"]
            files = {f"{folder}/{name}": found[name] for name in names if found[name]["type"] != "directory"}
            # A web server's list has no sizes.
            known = pool().map(lambda url: files[url]["size"] is None and self.info(url), files)  # noqa: B023
            yield [
                own or _object(url, each["size"], each) for (url, each), own in zip(files.items(), known, strict=True)
            ]

    def _call(self, request: Callable[[], _Result]) -> _Result:
        started, pause = time.monotonic(), 0.05
        while True:
            try:
                with self._turn:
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
    scheme, _, rest = checked_url(url.partition(".tar::")[0]).partition("://")
    settings = tuple(os.environ[name] for name in os.environ if name.startswith("AWS_"))
    return _remote(f"{scheme}://{rest.partition('/')[0]}", os.getpid(), settings)


@cache
def _remote(origin: str, process: int, settings: tuple[str, ...]) -> Remote:
    """A program may fork, or set other credentials."""
    return Remote(origin)


def pool() -> ThreadPoolExecutor:
    """For requests that wait side by side."""
    return _pool(os.getpid())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(AT_ONCE, thread_name_prefix="gpu-hcp-request")


def opened(url: str, size: int | None = None) -> IO[bytes]:
    """For reading, in large blocks, each of which is tried again by itself."""
    from fsspec.spec import AbstractBufferedFile

    remote = remote_of(url)
    if size is None:
        if (found := remote.info(url)) is None:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        size = found.size

    class Blocks(AbstractBufferedFile):
        def _fetch_range(self, start: int, end: int) -> bytes:
            return remote.read(url, start, end)

    return Blocks(None, url, block_size=_BLOCK_BYTES, size=size)


def _patience() -> float:
    setting = os.environ.get("GPU_HCP_PATIENCE", "")
    return min(float(setting), 90.0) if setting.isdecimal() else PATIENCE


def _bucket_and_key(url: str) -> tuple[str, str]:
    return url.partition("://")[2].partition("/")[::2]


def _object(url: str, size: int | None, facts: dict[str, Any]) -> Object:
    """Where a store tells no version, the size alone must show a change."""
    version = next((facts[name] for name in _VERSIONS if facts.get(name)), "")
    return Object(url, size or 0, xxh3_64_intdigest(str(version).encode()) >> 1)


def _as_os_error(error: BaseException) -> OSError:
    """EAGAIN for what is worth trying again."""
    cause = error.__cause__ or error
    # fsspec's HTTP says that a file is not found, whatever has gone wrong.
    status = getattr(cause, "status", None)
    if isinstance(response := getattr(cause, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    message = without_secrets(cause_of(error if response else cause))  # type: ignore[arg-type]
    if status in (404, 410) or (status is None and isinstance(cause, FileNotFoundError)):
        return FileNotFoundError(
            errno.ENOENT, "there is no such bucket" if "NoSuchBucket" in str(cause) else "No such file"
        )
    if status in (401, 403) or isinstance(error, PermissionError) or "Credential" in type(error).__name__:
        return PermissionError(errno.EACCES, f"access is denied ({message})")
    if status is None:
        passes = not isinstance(error, _LASTING) and type(error).__name__ not in (
            "ParamValidationError",
            "ProfileNotFound",
        )
    else:
        passes = status in (408, 429) or status >= 500 or "RequestTimeout" in str(cause)
    return OSError(errno.EAGAIN if passes else errno.EIO, message)
