"""What a reader is: it lists and reads the photos inside one kind of container file, such as a tar shard."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.store import Stamp, stamp_of_status
from gpu_hcp.core.urls import is_url

OF_CONTAINER = -1
"""The ``version`` of an item that changes whenever its container does."""


class ContainerOptions(NamedTuple):
    """The user's options for reading videos and tables, which an index remembers."""

    videos: bool = False
    image_column: str | None = None
    key_column: str | None = None

    def joined(self, other: "ContainerOptions") -> "ContainerOptions":
        """Return the options that either sets. Raise UsageError if they name different columns."""
        for name in ("image_column", "key_column"):
            if (first := getattr(self, name)) and (second := getattr(other, name)) and first != second:
                raise UsageError(
                    f"an index reads all its tables with one --{name.replace('_', '-')}, and this one's is {first!r}, "
                    f"not {second!r}. Leave out the option, or make another index"
                )
        return ContainerOptions(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]


@dataclass
class Container:
    """An open container file, as a reader gets it for listing."""

    location: str
    """Its absolute path or URL."""
    stream: IO[bytes]
    stamp: Stamp
    options: ContainerOptions = ContainerOptions()  # noqa: RUF009
    required_columns: tuple[str, ...] = ()
    """The columns that the user named in this run. A table may lack those that an index only remembers."""
    is_named: bool = True
    """Whether the user named the file, and not just a folder above it. A folder ``NAME.parquet`` names its parts."""
    keep_alive: Callable[[], None] = lambda: None
    """A reader that ``is_costly_to_list`` calls this as it makes progress, so as not to be taken for hung."""
    refers_to_files: bool = False
    """A reader sets this if the items are other files. They can change by themselves, so the listing is not cached."""


class Item(NamedTuple):
    """One file, row or shot inside a container. The numbers are the reader's own, and each fits in 63 bits."""

    name: str
    """The photo is known as ``CONTAINER::name``. If a name repeats, the later ones get ``#2``, ``#3`` and so on."""
    offset: int
    size: int
    """With ``version``, it tells an index whether the photo may have changed. See ``Reader.holds_files``."""
    detail: int = 0
    """Anything else that is needed to read it, such as a checksum."""
    version: int = OF_CONTAINER


class NoPhotosError(InputError):
    """A container is intact, but is not one to read photos from. It is ignored, with this message as the reason."""


class Reader(ABC):
    """Lists and reads the items of a container. CONTRIBUTING.md has an example.

    A photo is keyed by the container's path or URL and the item's name. All else is done for a reader: finding
    containers in folders, lists and stores; noticing that one has changed; and reading in worker processes.
    """

    extensions: tuple[str, ...]
    """In lower case, each with its dot."""
    holds_files = True
    """Whether items are files, with names and sizes. Hidden ones and those with no photo's extension are ignored.

    Otherwise an item's ``size`` may be any number that stays the same while the item does, such as its container's.
    """
    is_costly_to_list = False
    """If true, containers are listed in worker processes, where a crash or a hang fails only that container, and an
    index caches the listings."""
    read_ahead_bytes: int | None = None
    """How much a request to a store fetches beyond what is needed. The default suits reading from start to end."""

    @abstractmethod
    def list_items(self, container: Container) -> Iterator[Item]:
        """Yield the items of an open container. Raise InputError where it is damaged; earlier items still count."""

    @abstractmethod
    def read_item(self, container: str, version: int, item: Item) -> bytes:
        """Return the bytes of an image file. ``open`` opens the ``container``, on a disk or in a store."""

    def key_of(self, name: str) -> str | None:
        """Return the key that joins an item's results to other data. This one is WebDataset's: up to the first dot."""
        folder, slash, file = name.rpartition("/")
        return folder + slash + file.partition(".")[0]

    def cache_key(self, container: str, options: ContainerOptions) -> list[object]:
        """Return whatever a listing depends on other than the container's content, as values of JSON."""
        return []

    def open(self, container: str, stamp: Stamp | None = None) -> tuple[IO[bytes], Stamp]:
        """Return a seekable stream, and the container's stamp. Giving an object's ``stamp`` saves a request."""
        if is_url(container):
            store = remote_of(container)
            stamp = stamp or Stamp(*store.size_and_version(container))
            return store.open(container, *stamp, self.read_ahead_bytes), stamp
        if not os.path.isfile(container):
            raise InputError("not a regular file" if os.path.exists(container) else "no such file")
        stream = open(container, "rb")  # noqa: SIM115
        return stream, Stamp(*stamp_of_status(os.fstat(stream.fileno())))
