"""Keeps a sidecar from being open to anyone who cannot read the files whose metadata it holds."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_ACL = "system.posix_acl_access"
_GROUP, _OTHERS = stat.S_IRGRP | stat.S_IWGRP, stat.S_IROTH | stat.S_IWOTH
_OWNER = stat.S_IRUSR | stat.S_IWUSR


class Access(NamedTuple):
    """Who may use a file. With an access control list, the mode's group bits are the most that its entries give."""

    owner: int
    group: int
    mode: int
    acl: bytes | None

    @classmethod
    def of(cls, file: Path | int) -> "Access":
        status, acl = os.stat(file), None
        # Only Linux has this call, and not every file system has the attribute.
        with suppress(AttributeError, OSError):
            acl = os.getxattr(file, _ACL)
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), acl)

    @classmethod
    def of_source(cls, path: Path) -> "Access":
        """As ``of``. A link's target is also closed by those folders above it that are not above the link."""
        access = cls.of(path)
        if path.is_symlink():
            for folder in set(path.resolve().parents) - set((path.parent.resolve() / path.name).parents):
                status = folder.stat()
                if not status.st_mode & stat.S_IXOTH:
                    group_enters = status.st_mode & stat.S_IXGRP and status.st_gid == access.group
                    access = access._replace(mode=access.mode & ~(_OTHERS if group_enters else _OTHERS | _GROUP))
        return access

    @property
    def is_public(self) -> bool:
        return bool(self.mode & stat.S_IRGRP and self.mode & stat.S_IROTH) and self.acl is None

    def like_photo(self, photo: "Access") -> "Access":
        """Adapt this access to photo: its owner and group, and no right that it does not give to others."""
        return Access(photo.owner, photo.group, self.mode & (photo.mode | stat.S_IRWXU), photo.acl)

    def limited_to(self, sources: Sequence["Access"]) -> "Access":
        """Take the rights away from the group and from others if some of them cannot read one of ``sources``."""
        mode = self.mode
        for source in sources:
            if source.is_public:
                continue
            same_people = self.group == source.group and _named_in(self.acl) == _named_in(source.acl)
            if not (same_people and source.mode & stat.S_IRGRP):
                mode &= ~_GROUP
            if not (same_people and source.mode & stat.S_IROTH):
                mode &= ~_OTHERS
        return self._replace(mode=mode)

    def is_as(self, other: "Access") -> bool:
        """Compare without the parts of an access control list that only repeat the mode."""
        return self[:3] == other[:3] and _named_in(self.acl) == _named_in(other.acl)


def default_mode() -> int:
    """Return the mode that new files get. The umask can be read only by setting it, so call this before any thread."""
    umask = os.umask(0o077)
    os.umask(umask)
    return 0o666 & ~umask | _OWNER


def grant(descriptor: int, wanted: Access, sources: Sequence[Access]) -> Access:
    """Give an open file as much of ``wanted`` as this user may and ``sources`` allow, and return what it then has."""
    before = Access.of(descriptor)
    if not wanted._replace(mode=before.mode).is_as(before):
        with suppress(OSError):
            os.fchmod(descriptor, before.mode & stat.S_IRWXU)
        # Only root can give a file away, but its owner may still choose the group.
        for owner, group in ((-1, wanted.group), (wanted.owner, -1)):
            with suppress(OSError):
                os.fchown(descriptor, owner, group)
        with suppress(AttributeError, OSError):
            if wanted.acl is None:
                os.removexattr(descriptor, _ACL)
            elif os.fstat(descriptor).st_gid == wanted.group:
                os.setxattr(descriptor, _ACL, wanted.acl)
    with suppress(OSError):
        os.fchmod(descriptor, Access.of(descriptor)._replace(mode=wanted.mode).limited_to(sources).mode)
    return Access.of(descriptor)


def _named_in(acl: bytes | None) -> list[bytes]:
    """Return an access control list's entries for users and groups, without those that only repeat the mode."""
    repeating_mode = (0x01, 0x10, 0x20)  # The owner, the mask and others.
    entries = [acl[start : start + 8] for start in range(4, len(acl), 8)] if acl else []
    return [entry for entry in entries if entry[0] not in repeating_mode]
