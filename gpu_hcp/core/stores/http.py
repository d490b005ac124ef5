"""The client for web servers. It uses fsspec's session and settings, but reads each reply's status and headers itself.

fsspec takes any successful reply for the range that it asked for, and rewrites the escapes in a URL.
"""

import io
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import IO, Any
from urllib.parse import quote

from gpu_hcp.core.stores.client import CHUNK_BYTES, Client, Page
from gpu_hcp.core.stores.replies import IncompleteReplyError, RangeReply, Status, range_length, version_of
from gpu_hcp.core.urls import holds_secret, origin_of, without_query

_IDLE_SECONDS = 60
_KEPT_IN_PATHS = "%/#[]@:!$&'()*+,;="
_KEPT_IN_QUERIES = _KEPT_IN_PATHS + "?{}|^`"  # As browsers do.
_CHECKED_RANGES = "checked ranges:"
"""Prefixes a shard's version. Rows stored without it may hold another member's picture, so they are compared again."""


class HttpClient(Client):
    def __init__(self, origin: str) -> None:
        super().__init__(origin, encoded=True)

    def status(self, url: str) -> Status:
        return self._run(self._status, url)

    def is_folder(self, url: str) -> bool:
        """Return whether the server gives an HTML page there, with or without a slash at the end."""
        from aiohttp import ClientResponseError

        if "?" in url:
            return False
        try:
            return self.status(url).is_folder
        except ClientResponseError as error:
            if error.status == 404:
                with suppress(ClientResponseError):
                    if self.status(url.rstrip("/") if url.endswith("/") else url + "/").is_folder:
                        return True
            raise

    def list_page(self, folder: str, token: object = None, prefix: str = "", recursive: bool = False) -> Page:
        """List the links of a folder's page. They tell no sizes or versions."""
        entries = {
            name.replace("&amp;", "&"): Status(0, (), details["type"] == "directory")
            for name, details in self._entries(_escaped(folder))
            if not name.startswith(("?", "#", "..")) and not holds_secret(name)
        }
        return entries, None

    def read(self, url: str) -> bytes:
        self.download(url, content := io.BytesIO())
        return content.getvalue()

    def download(self, url: str, target: IO[bytes]) -> None:
        self._run(self._download, url, target)

    def read_range(self, url: str, start: int, end: int) -> RangeReply | None:
        return self._run(self._read_range, url, start, end)

    def put(self, path: str, url: str) -> None:
        super().put(path, _escaped(url))

    def _run(self, request: Any, *arguments: object) -> Any:
        from fsspec.asyn import sync

        return sync(self.files.loop, request, *arguments)

    @asynccontextmanager
    async def _request(self, method: str, url: str, byte_range: str | None = None) -> AsyncIterator[Any]:
        from aiohttp import ClientTimeout

        options = {"allow_redirects": True} | self.files.kwargs
        options["headers"] = options.get("headers", {}) | {"Accept-Encoding": "identity"}
        if byte_range:
            options["headers"]["Range"] = byte_range
            options["auto_decompress"] = False  # A part of a compressed stream cannot be decompressed.
        if "timeout" not in self.files.client_kwargs:  # aiohttp's limit is on the whole of a download, however large.
            options.setdefault("timeout", ClientTimeout(sock_connect=_IDLE_SECONDS, sock_read=_IDLE_SECONDS))
        session = await self.files.set_session()
        async with session.request(method, self.files.encode_url(_escaped(url)), **options) as reply:
            yield reply

    async def _status(self, url: str) -> Status:
        """Ask with HEAD. Some servers refuse that, or tell less than they do for GET."""
        from aiohttp import ServerDisconnectedError

        with suppress(ServerDisconnectedError):
            async with self._request("HEAD", url) as reply:
                head = _status_of(url, reply.headers) if reply.ok else None
            if head and (head.is_folder or head.size):
                return head
        async with self._request("GET", url) as reply:
            reply.raise_for_status()
            return _status_of(url, reply.headers)

    async def _download(self, url: str, target: IO[bytes]) -> None:
        received = 0
        async with self._request("GET", url) as reply:
            reply.raise_for_status()
            async for chunk in reply.content.iter_chunked(CHUNK_BYTES):
                received += target.write(chunk)
        if reply.status == 206 and reply.headers.get("Content-Range") != f"bytes 0-{received - 1}/{received}":
            raise IncompleteReplyError("the server sent a range where the whole file was asked for")
        # aiohttp notices a cut only in a reply that has a length or is sent in chunks.
        if "Content-Length" not in reply.headers and "Transfer-Encoding" not in reply.headers:
            size = (await self._status(url)).size
            if received < size:
                raise IncompleteReplyError(f"the server sent {received} of {size} bytes")

    async def _read_range(self, url: str, start: int, end: int) -> RangeReply | None:
        from aiohttp import ClientPayloadError

        async with self._request("GET", url, f"bytes={start}-{end - 1}") as reply:
            if reply.status in (400, 416, 501):  # The ways of refusing a range.
                return None
            reply.raise_for_status()
            if reply.status == 206:
                length = range_length(reply.headers.get("Content-Range"), start, end)
            else:
                length = end if start == 0 and reply.content_length == end else None
            if length is None or _is_compressed(reply.headers):
                return None
            try:
                data = await reply.read()
            except ClientPayloadError:
                return None
        return RangeReply(data, _versions(url, reply.headers)) if len(data) == length else None


def _escaped(url: str) -> str:
    """Escape what a request cannot hold, such as spaces, and leave everything else as it was written."""
    from yarl import URL

    origin = origin_of(url)
    path, mark, query = re.sub("%(?![0-9A-Fa-f]{2})", "%25", url[len(origin) :]).partition("?")
    path = quote(path, safe=_KEPT_IN_PATHS, errors="surrogateescape")
    return str(URL(origin)) + path + mark + quote(query, safe=_KEPT_IN_QUERIES, errors="surrogateescape")


def _status_of(url: str, headers: Mapping[str, str]) -> Status:
    length = headers.get("Content-Length", "")
    size = int(length) if length.isdecimal() and not _is_compressed(headers) else 0
    return Status(size, _versions(url, headers), headers.get("Content-Type", "").lower().startswith("text/html"))


def _is_compressed(headers: Mapping[str, str]) -> bool:
    return headers.get("Content-Encoding", "").lower() not in ("", "identity")


def _versions(url: str, headers: Mapping[str, str]) -> tuple[int, ...]:
    """Return the version that the headers tell, if any. A weak ETag may outlast an edit, so the time counts too."""
    etag, modified = headers.get("ETag", ""), headers.get("Last-Modified", "")
    if etag and not etag.startswith("W/"):
        tag = etag
    elif (etag or modified) and not _is_this_second(modified, headers.get("Date", "")):
        tag = etag + modified
    else:
        return ()
    is_shard = without_query(url).lower().endswith(".tar")
    return (version_of(_CHECKED_RANGES + tag if is_shard else tag),)


def _is_this_second(modified: str, now: str) -> bool:
    """Return whether the file could change again and keep its time, as HTTP's times are whole seconds."""
    try:
        # A server's Date may lag behind by a second.
        return 0 <= (parsedate_to_datetime(modified) - parsedate_to_datetime(now)).total_seconds() <= 1
    except (TypeError, ValueError):
        return False
