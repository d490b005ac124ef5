"""What a reader is: it lists and reads the photos inside one kind of container file, such as a tar shard."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import IO, NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.store import Stamp, stamp_of_status
from gpu_hcp.core.urls import is_url


class Item(NamedTuple):
    """One file, row or frame inside a container. The three numbers are the reader's own, and each fits in 63 bits."""

    name: str
    """The photo is known as ``CONTAINER::name``. If a name repeats, the later ones get ``#2``, ``#3`` and so on."""
    offset: int
    size: int
    """In bytes, and above 0."""
    checksum: int = 0


class Reader(ABC):
    """Lists and reads the items of a container. CONTRIBUTING.md has an example.

    A photo is keyed by the container's path or URL and the item's name. All else is done for a reader: finding
    containers in folders, lists and stores; noticing that one has changed; and reading in worker processes.
    """

    extensions: tuple[str, ...]
    """In lower case, each with its dot."""
    has_file_names = True
    """Whether items are named like files, so that hidden ones and those with no photo's extension are ignored."""

    @abstractmethod
    def list_items(self, stream: IO[bytes], is_remote: bool) -> Iterator[Item]:
        """Yield the items of an open container. Raise InputError where it is damaged; earlier items still count."""

    @abstractmethod
    def read_item(self, container: str, version: int, item: Item) -> bytes:
        """Return the bytes of an image file. ``open_container`` opens a ``container``, on a disk or in a store."""


def open_container(container: str, stamp: Stamp | None = None) -> tuple[IO[bytes], int]:
    """Return a seekable stream, and the container's version. An object's ``stamp`` saves asking the store for it."""
    if is_url(container):
        store = remote_of(container)
        size, version = stamp or store.size_and_version(container)
        return store.open(container, size, version), version
    if not os.path.isfile(container):
        raise InputError("not a regular file" if os.path.exists(container) else "no such file")
    stream = open(container, "rb")  # noqa: SIM115
    return stream, stamp_of_status(os.fstat(stream.fileno()))[1]
