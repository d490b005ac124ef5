"""Lists and reads the files inside WebDataset tar shards, which are never unpacked."""

import os
import re
import tarfile
import time
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from gpu_hcp.core.errors import InputError, PassingError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.urls import is_url, without_query
from gpu_hcp.io.store import ABSENT, Stamp, Store, stamp_of_status

SEPARATOR = "::"
_MEMBER_PATH = re.compile(rf"(.*?\.tar(?:\?.*?)??){SEPARATOR}(.+)", re.IGNORECASE | re.DOTALL)
_CHECKSUM = slice(148, 156)
_END = bytes(tarfile.BLOCKSIZE)
_recent_stamps: dict[str, tuple[Stamp, float]] = {}
"""The stamp of the last remote shard that a member was looked up in, and the time until which it is reused."""


class Member(NamedTuple):
    """Where a file lies in its shard: enough for any process to read it with one seek."""

    shard: str  # Absolute.
    name: str  # The second and later files of one name end in #2, #3, ...
    offset: int
    size: int
    version: int  # The shard's. Members' own times are often all zero.
    checksum: int  # Of its header: tar's own, or in a store a hash, since many headers share a checksum.

    def read(self) -> bytes:
        if is_url(self.shard):
            start, end = self.offset - tarfile.BLOCKSIZE, self.offset + self.size
            both = remote_of(self.shard).read_range(self.shard, self.version, start, end, self._has_own_header)
            header, data = both[: tarfile.BLOCKSIZE], both[tarfile.BLOCKSIZE :]
        else:
            with open(self.shard, "rb") as stream:
                stream.seek(self.offset - tarfile.BLOCKSIZE)
                header, data = stream.read(tarfile.BLOCKSIZE), stream.read(self.size)
        if not self._has_own_header(header):
            raise PassingError("the shard was rewritten during the run")
        if len(data) < self.size:
            raise InputError("the file is truncated")
        return data

    def _has_own_header(self, data: bytes) -> bool:
        stated = data[_CHECKSUM].partition(b"\0")[0].strip().lstrip(b"0")
        return stated == b"%o" % self.checksum or _header_hash(data) == self.checksum


class Members(NamedTuple):
    """Many of one shard, without their names."""

    shard: str
    version: int
    places: np.ndarray
    """int64 [n, 3]: offset, size and checksum."""

    def one(self, row: int, name: str) -> Member:
        offset, size, checksum = self.places[row].tolist()
        return Member(self.shard, name, offset, size, self.version, checksum)

    def some(self, rows: slice | np.ndarray) -> "Members":
        return self._replace(places=self.places[rows])

    def stamps(self) -> np.ndarray:
        """int64 [n, 2]."""
        return np.column_stack([self.places[:, 1], np.full(len(self.places), self.version)])


def is_shard(name: str) -> bool:
    if "?" in name and SEPARATOR not in name and without_query(name)[-4:].lower() == ".tar":
        return True
    return name[-4:].lower() == ".tar"


def members(shard: str, stamp: Stamp | None = None) -> Iterator[tuple[str, Member]]:
    """Yields each plain file with its name as stored. Raises InputError where the shard stops being one."""
    repeats: Counter[str] = Counter()
    is_remote = is_url(shard)
    try:
        stream, version = _opened(shard, stamp)
        with stream, tarfile.TarFile(fileobj=stream) as archive:
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                if info.size < 0:
                    raise tarfile.ReadError
                if info.isreg() and not info.issparse():
                    stored = info.name.removeprefix("./")
                    repeats[stored] += 1
                    name = stored if repeats[stored] == 1 else f"{stored}#{repeats[stored]}"
                    checksum = info.chksum
                    if is_remote:
                        stream.seek(info.offset_data - tarfile.BLOCKSIZE)
                        checksum = _header_hash(stream.read(tarfile.BLOCKSIZE))
                    yield stored, Member(shard, name, info.offset_data, info.size, version, checksum)
            # tarfile takes a damaged or missing header for the end.
            stream.seek(archive.offset)
            if stream.read(len(_END)) != _END:
                raise tarfile.ReadError
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read the shard: {error.strerror or error}") from error
    except (tarfile.TarError, ValueError, OverflowError, IndexError, MemoryError, RecursionError) as error:
        if repeats:
            raise InputError(f"the shard is cut short or damaged after {repeats.total()} files") from error
        raise InputError("not a tar file; if it is compressed, decompress it first") from error


def _header_hash(data: bytes) -> int:
    """Hash the tar header that ``data`` starts with to 63 bits."""
    return xxh3_64_intdigest(data[: tarfile.BLOCKSIZE]) >> 1


def _opened(shard: str, stamp: Stamp | None) -> tuple[IO[bytes], int]:
    """With its version. An object's ``stamp`` saves asking for it."""
    if is_url(shard):
        store = remote_of(shard)
        size, version = stamp or store.size_and_version(shard)
        return store.open(shard, size, version), version
    if not os.path.isfile(shard):
        raise InputError("not a regular file" if os.path.exists(shard) else "no such file")
    stream = open(shard, "rb")  # noqa: SIM115
    return stream, stamp_of_status(os.fstat(stream.fileno()))[1]


def split_member_path(path: str) -> tuple[str, str] | None:
    """The shard and the member of ``shard.tar::member.jpg``; None for any other path."""
    match = _MEMBER_PATH.fullmatch(path) if SEPARATOR in path else None
    return (match[1], match[2]) if match else None


def member_key(path: str) -> str | None:
    """The WebDataset key of ``shard.tar::folder/key.any.jpg``: the member up to its name's first dot."""
    parts = split_member_path(path)
    if parts is None:
        return None
    folder, slash, name = parts[1].rpartition("/")
    return folder + slash + name.partition(".")[0]


def find_member(shard: str, name: str) -> Member | None:
    stamp = ABSENT if "\0" in shard else _shard_stamp(shard)
    return _listing(shard, stamp).get(name) if stamp.size >= 0 else None


def forget_stamps() -> None:
    """Make the next lookup of a member ask the store about its shard again."""
    _recent_stamps.clear()


def _shard_stamp(shard: str) -> Stamp:
    """Return a shard's stamp. Where that takes a download, it is not repeated for each of the shard's members."""
    if not is_url(shard):
        return Store.stamp(shard)
    stamp, until = _recent_stamps.get(shard, (ABSENT, 0.0))
    if (started := time.monotonic()) >= until:
        stamp, now = Store.stamp(shard), time.monotonic()
        forget_stamps()
        _recent_stamps[shard] = stamp, now + 10 * (now - started)  # So asking takes under a tenth of the time.
    return stamp


@lru_cache(maxsize=2)
def _listing(shard: str, stamp: Stamp) -> dict[str, Member]:
    """Kept, since a list of members names one shard many times in a row."""
    listing = {}
    try:
        for _, member in members(shard, stamp):
            listing[member.name] = member
    except InputError as error:  # What lies before damage can still be read.
        if is_url(shard) and isinstance(error.__cause__, OSError):
            raise InputError(f"{shard}: {error}") from error  # Or its photos would seem to be gone.
    return listing
