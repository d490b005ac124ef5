"""Says where one photo comes from."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from gpu_hcp.core.files import StrPath
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.urls import checked_url, is_url, split_url
from gpu_hcp.io.images.shards import SEPARATOR, Member, find_member, member_key, split_member_path
from gpu_hcp.io.store import Entry, Stamp, Store

Picture = Image.Image | np.ndarray
ImageInput = StrPath | Picture


# Never changed once made. It is not frozen only because that would double the time of a folder walk.
@dataclass(slots=True, unsafe_hash=True)
class Source:
    """A file or tar member (``root`` and ``path``), or an image in memory (``picture``). It pickles."""

    name: str  # As the user spelled it.
    root: str | None = None  # The absolute folder that was named, or a named file's parent.
    path: str | None = None  # Relative to root; ``shard.tar::member.jpg`` for a member.
    picture: Picture | None = field(default=None, compare=False, repr=False)
    error: str | None = None  # Set for a folder or shard that could not be listed. It fails like a photo.
    member: Member | None = None
    content: bytes | None = field(default=None, compare=False, repr=False)  # Of an object that no worker can reach.

    @classmethod
    def of_file(cls, path: StrPath) -> "Source":
        """The source for a path as any output spells it, a member's included."""
        name = os.fspath(path)
        if (parts := split_member_path(name)) and (is_url(name) or Store.entry(name) is Entry.NOTHING):
            shard = cls(parts[0], *_root_and_path(parts[0]))
            if member := find_member(shard.location, parts[1]):
                return shard.inside(member)._with_content()
            return cls(name, shard.root, f"{shard.path}{SEPARATOR}{parts[1]}")
        return cls(name, *_root_and_path(name))._with_content()

    def below(self, root: str) -> "Source":
        return replace(self, root=root, path=self.location[len(root) + 1 :])

    def _with_content(self) -> "Source":
        with suppress(OSError):
            if is_in_memory(self.name):
                return replace(
                    self, content=self.member.read() if self.member else remote_of(self.name).read(self.name)
                )
        return self

    def inside(self, member: Member) -> "Source":
        """The source for one member of this shard."""
        suffix = SEPARATOR + member.name
        return Source(self.name + suffix, self.root, f"{self.path}{suffix}", member=member)

    @property
    def location(self) -> str:
        """The absolute path. An image in memory has only its name."""
        if self.root is None or self.path is None:
            return self.name
        return os.path.join(self.root, "") + self.path if self.path else self.root

    @property
    def key(self) -> str | None:
        """A member's WebDataset key."""
        return member_key(self.path or "") if self.member else None

    def stamp(self) -> Stamp:
        return Stamp(self.member.size, self.member.version) if self.member else Store.stamp(self.location)


def _root_and_path(file: str) -> tuple[str, str]:
    return split_url(file) if is_url(file) else os.path.split(absolute(file))


def is_in_memory(name: str) -> bool:
    """Such a store exists in one process alone."""
    return name.startswith("memory://")


def absolute(path: str) -> str:
    """Keeps links as they are spelled, except before a ``..``, which leads out of a link's target."""
    if is_url(path):
        return checked_url(path)
    before, up, after = f"/{path}/".rpartition("/../")
    if up and "\0" not in path:
        path = os.path.realpath(f"{before}/.."[1:]) + "/" + after
    return os.path.abspath(path)
