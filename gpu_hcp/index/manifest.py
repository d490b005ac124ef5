"""The manifest: the one file that says which model, which segments and which of their rows count."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import replacing
from gpu_hcp.features.names import REGIONS
from gpu_hcp.readers.reader import ContainerOptions

FORMAT = "gpu-hcp-index"
FORMAT_VERSION = 3
MANIFEST_NAME, COPY_NAME = "manifest.json", "manifest-copy.json"
COPY_SUFFIX = ".copy"
"""Added to the name of the model and of the answers, which are kept twice."""


class Kind(StrEnum):
    """The kind of rows that a segment holds."""

    PHOTOS = "photos"
    FAILURES = "failures"
    REMOVALS = "removals"


class StoredFile(NamedTuple):
    """An immutable file in the index's folder."""

    name: str
    checksum: str
    """XXH3-64 for files of columns, and SHA-256 for all others."""
    size: int | None = None
    """In bytes. Format 1 does not record it."""


@dataclass(frozen=True)
class SegmentEntry:
    """A segment as the manifest lists it. Its rows keep their numbers as long as it keeps its ``name``."""

    name: str
    kind: Kind
    rows: int
    roots: tuple[str | None, ...]
    files: Mapping[str, StoredFile]
    """The file of each group of columns."""
    generation: int = 0
    """The generation of the commit that added its newest rows."""
    dead: int = 0
    """A bit mask, in which bit ``n`` is set if row ``n`` has been removed or replaced."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "SegmentEntry":
        """Make an entry from its JSON form."""
        files = {group: StoredFile(**file) for group, file in fields["files"].items()}
        required = fields["name"], Kind(fields["kind"]), fields["rows"], tuple(fields["roots"]), files
        return cls(*required, fields["generation"], int(fields["dead"], 16))

    def fields(self) -> dict[str, Any]:
        """Return the entry's JSON form."""
        files = {group: file._asdict() for group, file in self.files.items()}
        return vars(self) | {"files": files, "dead": f"{self.dead:x}"}

    @property
    def live(self) -> int:
        """The number of rows that are not dead."""
        return self.rows - self.dead.bit_count()

    def alive(self) -> np.ndarray:
        """Return bool [rows]: which rows are not dead."""
        packed = np.frombuffer(self.dead.to_bytes(-(-self.rows // 8), "little"), np.uint8)
        return np.unpackbits(packed, count=self.rows, bitorder="little") == 0

    def without(self, rows: np.ndarray) -> "SegmentEntry":
        """Return the entry with those rows marked as dead."""
        alive = self.alive()
        alive[rows] = False
        return replace(self, dead=int.from_bytes(np.packbits(~alive, bitorder="little").tobytes(), "little"))


@dataclass(frozen=True)
class Manifest:
    """The state of an index after one commit. docs/index-format.md describes the fields."""

    generation: int
    model: StoredFile
    segments: tuple[SegmentEntry, ...] = ()
    regions: int = REGIONS
    """The number of regions in a new row's patch code, if the model has patch embeddings."""
    oldest_generation: int = 0
    """Every removal since this generation is on record."""
    rescored: int = 0
    """The generation in which all rows' tags last changed."""
    generation_offset: int = 0
    """Added to ``generation`` wherever a user sees it. See ``new_generation_offset``."""
    answers: StoredFile | None = None
    format_version: int = FORMAT_VERSION
    containers: ContainerOptions = ContainerOptions()  # noqa: RUF009

    @property
    def public_generation(self) -> int:
        """The generation that commands print and that ``export --since`` takes."""
        return self.generation_offset + self.generation

    @property
    def mirrored_files(self) -> list[StoredFile]:
        """The files that are kept twice."""
        return [self.model, self.answers] if self.answers else [self.model]

    @property
    def file_names(self) -> set[str]:
        """The names of all files that this commit needs, other than the manifests."""
        mirrored = (file.name + suffix for file in self.mirrored_files for suffix in ("", COPY_SUFFIX))
        return {*mirrored, *(file.name for entry in self.segments for file in entry.files.values())}

    def of_kind(self, kind: Kind) -> list[SegmentEntry]:
        return [entry for entry in self.segments if entry.kind is kind]

    def count(self, kind: Kind) -> int:
        """Return the number of live rows of that kind."""
        return sum(entry.live for entry in self.of_kind(kind))


def new_generation_offset(above: int = 0) -> int:
    """Choose at random where a new index's generations start.

    A script remembers only a number. With a random start, a number from an earlier index of the same name is almost
    surely outside the new index's range, and is refused. The result leaves room for millions of commits within a
    signed 32-bit integer. It is larger than ``above`` unless that leaves no such room.
    """
    if 0 < above < 2**31 - 2**25:
        return above + 1 + secrets.randbelow(2**24)
    return 2**24 + secrets.randbelow(2**30)


class DamagedManifestError(StorageError):
    """The manifest is missing, or is not what was written."""


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Replace the manifest and then its copy. Every change to an index takes effect with the first rename."""
    answers = manifest.answers._asdict() if manifest.answers else None
    fields = vars(manifest) | {"format": FORMAT, "model": manifest.model._asdict()}
    fields |= {"format_version": FORMAT_VERSION, "answers": answers, "containers": manifest.containers._asdict()}
    fields["segments"] = [entry.fields() for entry in manifest.segments]
    content = _canonical(fields | {"checksum": _checksum(fields)}) + b"\n"
    for name in (MANIFEST_NAME, COPY_NAME):
        with replacing(folder / name) as stream:
            stream.write(content)


def read_manifest(folder: Path, name: str = MANIFEST_NAME) -> Manifest:
    """Read and check a manifest of any supported format.

    Raise DamagedManifestError if it is missing or damaged, and StorageError if it is unreadable or too new.
    """
    path = folder / name
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedManifestError(f"{path} is missing") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError):
        raise DamagedManifestError(f"{path} is damaged") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise DamagedManifestError(f"{path} is damaged, or is another program's")
    # The version comes first, because a later format may compute its checksum another way.
    check_version(folder, fields.get("format_version"))
    if fields.pop("checksum", None) != _checksum(fields):
        raise DamagedManifestError(f"{path} is damaged")
    if "shards" in fields:
        return _of_format_1(fields)
    segments = tuple(map(SegmentEntry.from_fields, fields["segments"]))
    return Manifest(
        fields["generation"],
        StoredFile(**fields["model"]),
        segments,
        fields["regions"],
        fields["oldest_generation"],
        fields["rescored"],
        fields.get("generation_offset", 0),
        StoredFile(**fields["answers"]) if fields.get("answers") else None,
        fields["format_version"],
        ContainerOptions(**fields.get("containers", {})),
    )


def check_version(folder: Path, version: object) -> None:
    """Raise StorageError if the format version is newer than this release can read."""
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StorageError(
            f"{folder} has the newer format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade gpu-hcp"
        )


def _of_format_1(fields: dict[str, Any]) -> Manifest:
    """Convert a manifest of format 1. A shard's photos and its failures become two segments that share a file."""
    segments, generation = [], fields["generation"]
    for shard in fields["shards"]:
        file, photos = StoredFile(shard["file"]["name"], shard["file"]["sha256"]), shard["images"]
        files, dead = {"rows": file, "tags": file}, sum(1 << row for row in shard["dead"])
        if embeddings := shard["embeddings"]:
            files["embeddings"] = StoredFile(embeddings["name"], embeddings["sha256"])
        for kind, rows, segment_files, dead_bits in (
            (Kind.PHOTOS, photos, files, dead % (1 << photos)),
            (Kind.FAILURES, shard["failures"], {"rows": file}, dead >> photos),
        ):
            segments.append(
                SegmentEntry(
                    f"{file.name} {kind}", kind, rows, tuple(shard["roots"]), segment_files, generation, dead_bits
                )
            )
    model, live = StoredFile(fields["model"]["name"], fields["model"]["sha256"]), (e for e in segments if e.live)
    return Manifest(generation, model, tuple(live), oldest_generation=generation, format_version=1)


def _canonical(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(_canonical(fields)).hexdigest()
