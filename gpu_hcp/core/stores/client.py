"""The client for any store that fsspec knows, and the base of those for S3 and HTTP."""

import shutil
from collections.abc import Iterator
from typing import IO, Any

from gpu_hcp.core.stores.replies import Object, RangeReply, Status, versions_of

CHUNK_BYTES = 1 << 20
_VERSION_FIELDS = (
    *("ETag", "etag", "md5Hash", "generation", "blob_id"),
    *("LastModified", "last_modified", "updated", "mtime", "modify", "created"),
)

Page = tuple[dict[str, Status], object]
"""A part of a listing, by name, and the token that asks for the next part, which is None after the last."""


class Client:
    """Makes each request once, and raises the errors of the store's own library."""

    lists_recursively = False
    """Whether ``list_page`` can give the objects of all subfolders too."""

    def __init__(self, origin: str, **settings: Any) -> None:
        import fsspec

        self.files = fsspec.core.url_to_fs(origin, use_listings_cache=False, skip_instance_cache=True, **settings)[0]

    def status(self, url: str) -> Status:
        return _status_of(self.files.info(url))

    def is_folder(self, url: str) -> bool:
        return self.status(url).is_folder

    def list_page(self, folder: str, token: object = None, prefix: str = "", recursive: bool = False) -> Page:
        """List a folder. Names that do not start with ``prefix`` may be left out."""
        return {name: _status_of(details) for name, details in self._entries(folder)}, None

    def read(self, url: str) -> bytes:
        return self.files.cat_file(url)

    def download(self, url: str, target: IO[bytes]) -> None:
        with self.files.open(url, "rb") as stream:
            shutil.copyfileobj(stream, target, CHUNK_BYTES)

    def read_range(self, url: str, start: int, end: int) -> RangeReply | None:
        """Ask for the bytes ``start:end``. Return None if the store answers with anything else."""
        data, status = self.files.cat_file(url, start=start, end=end), self.status(url)
        return RangeReply(data, status.versions) if len(data) == min(end, status.size) - start else None

    def put(self, path: str, url: str) -> None:
        self.files.put_file(path, url)

    def _entries(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the names directly in a folder, with fsspec's details of each."""
        inside = self.files._strip_protocol(folder).rstrip("/") + "/"
        for details in self.files.ls(folder + "/", detail=True):
            name = details["name"].removeprefix(inside).strip("/")
            if details["name"].startswith(inside) and name not in ("", ".", "..") and "/" not in name:
                yield name, details


def objects_in(folder: str, entries: dict[str, Status]) -> list[Object]:
    """Return a listing's objects, without its folders, in the order of their names."""
    return [entries[name].object_at(f"{folder}/{name}") for name in sorted(entries) if not entries[name].is_folder]


def _status_of(details: dict[str, Any]) -> Status:
    tags = [details[name] for name in _VERSION_FIELDS if details.get(name)]
    if "ino" in details and "created" in details:
        # A local file, whose "created" is its change time. That shows an edit which restored the modification time.
        tags = [(details.get("mtime"), details["created"])]
    versions = versions_of(tags[0]) if tags else ()
    return Status(details.get("size") or 0, versions, details["type"] == "directory")
