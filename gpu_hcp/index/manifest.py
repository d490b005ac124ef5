"""The manifest: the one file that says which model, which shards and which of their rows count."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import StorageError
from gpu_hcp.io.files import replacing

FORMAT = "gpu-hcp-index"
FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"


@dataclass(frozen=True)
class StoredFile:
    """An immutable file in the index's folder."""

    name: str
    sha256: str


@dataclass(frozen=True)
class ShardEntry:
    """A shard holds ``images`` scored rows, then ``failures`` failed ones. ``dead`` rows no longer count.

    Rows refer to ``roots`` by number, so that a collection can move without a shard being rewritten.
    """

    file: StoredFile
    images: int
    failures: int
    roots: tuple[str | None, ...]
    dead: tuple[int, ...] = ()
    embeddings: StoredFile | None = None
    """One for each scored row. They have a file of their own, which most readers never open."""
    regions: StoredFile | None = None
    """Likewise, the codes of their cells, and the photos' sizes."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "ShardEntry":
        file, embeddings = _file(fields["file"]), fields["embeddings"] and _file(fields["embeddings"])
        return cls(
            file,
            fields["images"],
            fields["failures"],
            tuple(fields["roots"]),
            tuple(fields["dead"]),
            embeddings,
            _file(fields["regions"]) if fields.get("regions") else None,
        )

    def fields(self) -> dict[str, Any]:
        return vars(self) | {name: vars(file) for name, file in vars(self).items() if isinstance(file, StoredFile)}

    @property
    def files(self) -> list[StoredFile]:
        return [file for file in (self.file, self.embeddings, self.regions) if file is not None]

    @property
    def rows(self) -> int:
        return self.images + self.failures

    @property
    def live_images(self) -> int:
        return self.images - sum(row < self.images for row in self.dead)

    def without(self, rows: Iterable[int]) -> "ShardEntry":
        return replace(self, dead=tuple(sorted({*self.dead, *rows})))


@dataclass(frozen=True)
class Manifest:
    generation: int
    model: StoredFile
    shards: tuple[ShardEntry, ...] = ()
    format_version: int = FORMAT_VERSION
    """As it was read. The current one is always written."""

    @property
    def files(self) -> list[StoredFile]:
        return [self.model, *(file for entry in self.shards for file in entry.files)]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """The commit point: every change to an index takes effect with this one rename."""
    fields = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "generation": manifest.generation,
        "model": vars(manifest.model),
        "shards": [entry.fields() for entry in manifest.shards],
    }
    with replacing(folder / MANIFEST_NAME) as stream:
        stream.write(_canonical(fields | {"checksum": _checksum(fields)}) + b"\n")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    damaged = StorageError(f"{path} is damaged. Restore it from a backup, or index into a new folder")
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        cause = f"it has no {MANIFEST_NAME}" if folder.is_dir() else "there is no such folder"
        raise StorageError(f"{folder} is not an index: {cause}. Make one with gpu-hcp index") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    except ValueError:
        raise damaged from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise StorageError(f"{folder} is not an index: its {MANIFEST_NAME} is damaged or another program's")
    # The version comes first, because a later format may compute its checksum another way.
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StorageError(
            f"{folder} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade gpu-hcp"
        )
    if fields.pop("checksum", None) != _checksum(fields):
        raise damaged
    shards = tuple(map(ShardEntry.from_fields, fields["shards"]))
    return Manifest(fields["generation"], _file(fields["model"]), shards, fields["format_version"])


def _file(fields: dict[str, Any]) -> StoredFile:
    return StoredFile(fields["name"], fields["sha256"])


def _canonical(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(_canonical(fields)).hexdigest()
