"""Reads one sidecar file, and replaces it atomically."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp

from gpu_hcp.core.errors import InputError, StorageError
from gpu_hcp.core.files import TEMPORARY_SUFFIX, check_writable, sync_folder
from gpu_hcp.export.sidecars.permissions import Access, grant
from gpu_hcp.metadata.copied_keywords import tags_in
from gpu_hcp.metadata.packet import EMPTY_PACKET, NAMESPACES, TOOLKIT, Packet
from gpu_hcp.metadata.record import Record
from gpu_hcp.metadata.sidecar_files import MAX_SIDECAR_BYTES


def mentions_gpu_hcp(path: Path) -> bool:
    """Tell quickly whether an export may have written to this sidecar. True if it cannot be opened."""
    try:
        return path.is_file() and TOOLKIT.encode() in _content(path)
    except (OSError, InputError):
        return True


class SidecarFile:
    """The sidecar at ``path``, or an empty one if there is none. Raises InputError if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.exists = os.path.lexists(path)
        try:
            self._content = _content(path) if self.exists else EMPTY_PACKET
            self.packet = Packet(self._content)
        except (OSError, InputError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"left {path} alone: {reason}. Repair or remove it") from error
        self._original_bytes = self.packet.to_bytes()
        self.record = Record.read(self.packet)
        self.was_exported = self.exists and bool(self.record or tags_in(self.packet) or self.packet.toolkit == TOOLKIT)

    def is_unrecorded_export_before(self, photo: Path) -> bool:
        """Tell whether a release that kept no record was the last to write this sidecar, and ``photo`` is newer."""
        if not self.exists or self.packet.toolkit != TOOLKIT or NAMESPACES["gpuhcp"].encode() in self._content:
            return False
        return os.stat(photo).st_ctime_ns > os.stat(self.path).st_ctime_ns

    def save(self, sources: Sequence[Access], new_mode: int, dry_run: bool) -> bool:
        """Write the packet if it has changed, and return whether the file's content or permissions had to change.

        ``sources`` are the permissions of the files whose metadata it holds, with the photo's first. ``new_mode`` is
        the mode of a new file. If the sidecar is a symbolic link, its target is written.
        """
        target = Path(os.path.realpath(self.path))
        content = self.packet.to_bytes()
        if not self.exists:
            with suppress(FileNotFoundError):
                os.stat(target)  # Raises for a name that is too long.
            check_writable(target)
            if not dry_run:
                self._replace(target, content, sources[0]._replace(mode=new_mode).like_photo(sources[0]), sources)
            return True
        restricted = self._restrict(target, sources, dry_run)
        if content == self._original_bytes:
            return restricted
        access = Access.of(target)
        if not access.mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
            raise InputError(f"left {self.path} alone: it is read-only. Make it writable")
        check_writable(target)
        if not dry_run:
            self._replace(target, content, access, sources)
        return True

    def _restrict(self, target: Path, sources: Sequence[Access], dry_run: bool) -> bool:
        """Remove, in place, the access of those who cannot read the file's sources. Return whether that was needed."""
        photo, before = sources[0], Access.of(target)
        wanted = before
        if self.record and self.record.created and not self.path.is_symlink():
            wanted = before.like_photo(photo)
            # If everyone can read the photo, an owner or group that the user chose for the sidecar leaks nothing.
            chosen_by_user = photo.is_public and (before.owner != 0 or photo.owner == 0)
            if chosen_by_user or os.geteuid() != 0:
                wanted = before._replace(mode=wanted.mode)
        if wanted.limited_to(sources).is_equivalent(before):
            return False
        if dry_run:
            return True
        with target.open("rb") as stream:
            after = grant(stream.fileno(), wanted, sources)
        if after.limited_to(sources) != after:
            raise InputError(f"{self.path} is open to users who cannot read its photo. Run the export as its owner")
        return after != before

    def _replace(self, target: Path, content: bytes, access: Access, sources: Sequence[Access]) -> None:
        """Replace the file atomically, unless another program has changed it.

        Unlike ``core.files.replacing``, this never gives the temporary file wider permissions than the result.
        """
        try:
            descriptor, temporary = mkstemp(TEMPORARY_SUFFIX, ".", target.parent)
            try:
                with open(descriptor, "wb") as stream:
                    if self.exists:
                        _copy_attributes(target, descriptor)
                    granted = grant(descriptor, access, sources)
                    if self.exists and (granted.owner, granted.group) != (access.owner, access.group):
                        raise InputError(
                            f"left {self.path} alone: its owner or group would change. Run the export as its owner"
                        )
                    stream.write(content)
                    stream.flush()
                    os.fsync(descriptor)
                if _content(target) != self._content if self.exists else os.path.lexists(target):
                    raise InputError(f"left {self.path} alone: another program has just written to it")
                os.replace(temporary, target)
            finally:
                Path(temporary).unlink(missing_ok=True)
            sync_folder(target.parent)
        except OSError as error:
            raise StorageError(f"cannot write {target}: {error.strerror or error}") from error


def _content(path: Path) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SIDECAR_BYTES:
        raise InputError(f"it is not a regular file of at most {MAX_SIDECAR_BYTES >> 20} MiB")
    return path.read_bytes()


def _copy_attributes(old: Path, descriptor: int) -> None:
    """Copy the extended attributes, except for the access control list. Only Linux has these calls."""
    with suppress(AttributeError, OSError):
        for name in os.listxattr(old):
            if not name.startswith("system.posix_acl"):
                with suppress(OSError):
                    os.setxattr(descriptor, name, os.getxattr(old, name))
