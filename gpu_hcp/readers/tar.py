"""Reads WebDataset tar shards, which are never unpacked."""

import tarfile
from collections.abc import Iterator
from functools import partial

from xxhash import xxh3_64_intdigest

from gpu_hcp.core.errors import InputError, TransientError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.urls import is_url
from gpu_hcp.readers.reader import Container, Item, Reader

_CHECKSUM = slice(148, 156)
_END = bytes(tarfile.BLOCKSIZE)


class TarReader(Reader):
    """Lists and reads the members of an uncompressed tar file.

    An item's ``detail`` identifies its header. It is tar's own checksum on a disk, and a hash in a remote store,
    because many headers have the same tar checksum.
    """

    extensions = (".tar",)

    def list_items(self, container: Container) -> Iterator[Item]:
        stream, is_remote, count = container.stream, is_url(container.location), 0
        try:
            with tarfile.TarFile(fileobj=stream) as archive:
                while info := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                    if info.size < 0:
                        raise tarfile.ReadError
                    if info.isreg() and not info.issparse():
                        checksum, count = info.chksum, count + 1
                        if is_remote:
                            stream.seek(info.offset_data - tarfile.BLOCKSIZE)
                            checksum = _header_hash(stream.read(tarfile.BLOCKSIZE))
                        yield Item(info.name.removeprefix("./"), info.offset_data, info.size, checksum)
                # tarfile takes a damaged or missing header for the end.
                stream.seek(archive.offset)
                if stream.read(len(_END)) != _END:
                    raise tarfile.ReadError
        except (InputError, OSError):
            raise
        except (tarfile.TarError, ValueError, OverflowError, IndexError, MemoryError, RecursionError) as error:
            if count:
                raise InputError(f"the shard is cut short or damaged after {count} files") from error
            raise InputError("not a tar file; if it is compressed, decompress it first") from error

    def read_item(self, container: str, version: int, item: Item) -> bytes:
        """Read a member with one seek or range request. Its header is read too, to detect a rewritten shard."""
        start = item.offset - tarfile.BLOCKSIZE
        if is_url(container):
            check = partial(_starts_with_header, item)
            both = remote_of(container).read_range(container, version, start, item.offset + item.size, check)
            header, data = both[: tarfile.BLOCKSIZE], both[tarfile.BLOCKSIZE :]
        else:
            with open(container, "rb") as stream:
                stream.seek(start)
                header, data = stream.read(tarfile.BLOCKSIZE), stream.read(item.size)
        if not _starts_with_header(item, header):
            raise TransientError("the shard was rewritten during the run")
        if len(data) < item.size:
            raise InputError("the file is truncated")
        return data


def _starts_with_header(item: Item, data: bytes) -> bool:
    stated = data[_CHECKSUM].partition(b"\0")[0].strip().lstrip(b"0")
    return stated == b"%o" % item.detail or _header_hash(data) == item.detail


def _header_hash(data: bytes) -> int:
    """Hash the tar header that ``data`` starts with to 63 bits."""
    return xxh3_64_intdigest(data[: tarfile.BLOCKSIZE]) >> 1
