"""Reads labels when they or their photos may be in an object store or on a web server.

The format readers are given a temporary folder that mirrors the store, with the label files in full and an empty file
for each photo. So every format, and every rule for finding photos, works as it does on a disk.
"""

import os
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from gpu_hcp.core import remote
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.stores.replies import Object
from gpu_hcp.core.urls import checked_file_url, checked_url, is_url, without_query
from gpu_hcp.labels import class_codes, hugging_face, photo_files
from gpu_hcp.labels.in_memory import LabelSource, is_path, name_of
from gpu_hcp.labels.reading import read_local_labels
from gpu_hcp.labels.records import Labels, Skipped
from gpu_hcp.labels.text import MAX_TEXT_BYTES, reading
from gpu_hcp.labels.webdataset import is_tar
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS, is_hidden
from gpu_hcp.readers.parquet import ParquetReader, is_table
from gpu_hcp.readers.patterns import Match, Patterns, Unmatched

_WHOLE_SET_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_LABEL_SUFFIXES = (
    *_WHOLE_SET_SUFFIXES,
    ".xml",
    ".txt",
    ".yaml",
    ".yml",
    ".names",
    ".data",
    ".xmp",
    *photo_files.SUFFIXES,
)
_SELF_CONTAINED = (*_WHOLE_SET_SUFFIXES, ".tar", ".parquet")
_JPEG_METADATA_BYTES = 1 << 20


def read_labels(labels: LabelSource, images: StrPath | None = None, **options: Any) -> Labels:
    """Read labels from a disk, a store or memory. ``read_local_labels`` describes the arguments.

    ``labels``, ``images`` and the photo names inside the labels may be URLs. ``labels`` may also be a pattern of tar
    shards or Parquet tables.
    """
    name = os.fspath(labels) if is_path(labels) else ""
    if name and (matches := Patterns().expand(checked_url(name) if is_url(name) else name)):
        labelled = _joined([_read(shard, images, options) for shard in _shards(name, matches)])
    else:
        labelled = _read(labels, images, options)
    class_codes.check_named(name_of(labels), labelled.concepts)
    return labelled


def _read(labels: LabelSource, images: StrPath | None, options: dict[str, Any]) -> Labels:
    fallback = options.get("elsewhere")

    def elsewhere(names: Sequence[str]) -> list[Path | None]:
        found = fallback(names) if fallback else [None] * len(names)
        pairs = zip(map(str.strip, names), found, strict=True)
        return [as_path(checked_file_url(name)) if is_url(name) else path for name, path in pairs]

    options = options | {"elsewhere": elsewhere}
    if not (is_url(labels) or is_url(images)):
        return read_local_labels(labels, images, **options)
    with TemporaryDirectory(prefix="gpu-hcp-") as scratch:
        mirror = _Mirror(os.path.realpath(scratch))
        try:
            mirrored = mirror.read(labels, images, options)
        except InputError as error:
            raise type(error)(mirror.as_urls(str(error))) from None
    photos = [replace(image, path=as_path(mirror.as_urls(str(image.path)))) for image in mirrored.images]
    return replace(mirrored, images=photos, skipped=[Skipped(*map(mirror.as_urls, item)) for item in mirrored.skipped])


def _shards(pattern: str, matches: list[Match | Unmatched]) -> list[str]:
    """Return the distinct shards that a pattern matched. Raises InputError if it matched anything else, or nothing."""
    for match in matches:
        if isinstance(match, Unmatched):
            raise InputError(f"cannot read {match.name}: {match.error or 'no file matches it'}. Check the spelling")
        if not (is_tar(match.name) or is_table(match.name)):
            raise InputError(
                f"{pattern} gives {match.name}, but a pattern of labels must give only .tar shards or .parquet tables"
            )
    return list(dict.fromkeys(match.name for match in matches))


def _joined(parts: list[Labels]) -> Labels:
    return replace(
        parts[0],
        images=[image for part in parts for image in part.images],
        concepts=sorted({concept for part in parts for concept in part.concepts}),
        skipped=[item for part in parts for item in part.skipped],
        left_out=sum(part.left_out for part in parts),
    )


def as_path(name: str) -> Path:
    """Convert a name to a ``Path``. A URL stays a string, since ``Path`` would drop one of its slashes."""
    return cast(Path, name) if is_url(name) else Path(name)


class _Mirror:
    """A local copy, in the folder ``scratch``, of those parts of a store that are needed to read labels."""

    def __init__(self, scratch: str) -> None:
        self._scratch, self._origins = scratch, dict[str, str]()

    def as_urls(self, text: str) -> str:
        """Replace the mirror's paths in ``text`` with the URLs that they stand for."""
        for origin, folder in self._origins.items():
            text = text.replace(folder, origin)
        return text

    def read(self, labels: Any, images: StrPath | None, options: dict[str, Any]) -> Labels:
        """Mirror what the labels need, and read them. The result's paths are those of the mirror."""
        wants_photos = options.get("photos", True)
        if is_url(images):
            images = self._copy(checked_url(str(images)), with_labels=False) if wants_photos else None
        if not is_url(labels):
            return read_local_labels(labels, images, **options)
        store, folder = remote.remote_of(url := checked_url(labels)), url
        name = without_query(url).lower()
        with reading(url):
            if not name.endswith((*_LABEL_SUFFIXES, *_SELF_CONTAINED)) and store.is_folder(url):
                self._copy(url, with_labels=True)
            else:
                self._fetch(store.info(url) or Object(url, 0, None), with_labels=True)
                folder = without_query(url).rpartition("/")[0]
                self_contained = name.endswith(_SELF_CONTAINED)
                if not self_contained or (wants_photos and images is None and not self._holds_photos(url)):
                    self._copy(folder, with_labels=not self_contained)
        labelled = self._read_widening(url, folder, images, options)
        if class_codes.kind_of(labelled.concepts) and self._fetch_class_names(folder):
            return read_local_labels(self._local_path(url), images, **options)
        return labelled

    def _read_widening(self, url: str, folder: str, images: StrPath | None, options: dict[str, Any]) -> Labels:
        """Read the labels. If their photos or class names are missing, mirror the folders above and try again."""
        with_labels = not without_query(url).lower().endswith((*_WHOLE_SET_SUFFIXES, ".parquet"))
        for _ in range(2):
            try:
                return read_local_labels(self._local_path(url), images, **options)
            except InputError as error:
                if folder.count("/") < 3 or not any(words in str(error) for words in ("are missing", "no data.yaml")):
                    raise
                self._copy(folder := folder.rpartition("/")[0], with_labels)
        return read_local_labels(self._local_path(url), images, **options)

    def _holds_photos(self, url: str) -> bool:
        if not is_table(url):
            return is_tar(url)
        from gpu_hcp.labels import parquet

        return parquet.holds_photos(self._local_path(url))

    def _fetch_class_names(self, folder: str) -> bool:
        """Mirror the usual files of class names in a folder and its parent, and tell whether any was new.

        They are asked for by name, as listing the parent could take hours.
        """

        def fetch(url: str) -> bool:
            with suppress(OSError, InputError):
                if not (local := self._local_path(url)).exists() and (found := remote.remote_of(url).info(url)):
                    self._fetch(found, with_labels=True)
                    return local.exists()
            return False

        folders = [folder, folder.rpartition("/")[0]] if folder.count("/") > 2 else [folder]
        urls = [f"{top}/{name}" for top in folders for name in (*class_codes.USUAL_FILES, *hugging_face.CARDS)]
        return any(list(remote.pool().map(fetch, urls)))

    def _copy(self, folder: str, with_labels: bool) -> Path:
        """Mirror a remote folder, and return its local path."""
        with reading(folder):
            (local := self._local_path(folder)).mkdir(parents=True, exist_ok=True)
            listed = (remote_file for page in remote.remote_of(folder).pages(folder) for remote_file in page)
            objects = [remote_file for remote_file in listed if _can_mirror(remote_file.url[len(folder) + 1 :])]
            # With no label file, the labels may be keywords in the photos.
            has_label_files = any(
                remote_file.url.lower().endswith((*_WHOLE_SET_SUFFIXES, ".xml", *photo_files.SUFFIXES))
                for remote_file in objects
            )
            list(
                remote.pool().map(
                    lambda remote_file: self._fetch(remote_file, with_labels, with_labels and not has_label_files),
                    objects,
                )
            )
        return local

    def _fetch(self, remote_file: Object, with_labels: bool, with_keywords: bool = False) -> None:
        """Mirror one object. A photo becomes an empty file, unless its keywords are needed."""
        name, local, store = (
            without_query(remote_file.url).lower(),
            self._local_path(remote_file.url),
            remote.remote_of(remote_file.url),
        )
        is_photo = name.endswith(PHOTO_EXTENSIONS)
        if local.exists() or not (is_photo or is_tar(name) or is_table(name) or with_labels):
            return
        local.parent.mkdir(parents=True, exist_ok=True)
        if is_tar(name):
            return _copy_without_photos(remote_file, local)
        if is_table(name):
            return _copy_without_images(remote_file, local)
        needs_content = (
            with_keywords if is_photo else name.endswith((*_LABEL_SUFFIXES, "/readme.md")) or "." not in local.name
        )
        if not needs_content:
            return local.touch()
        if remote_file.version is None:  # A web server's listing gives no sizes or versions.
            remote_file = store.info(remote_file.url) or remote_file
        if remote_file.size > MAX_TEXT_BYTES:
            raise InputError(f"{remote_file.url}: over the limit of {MAX_TEXT_BYTES >> 30} GiB. Give a part of it")
        if (
            name.endswith((".jpg", ".jpeg"))
            and remote_file.size > _JPEG_METADATA_BYTES
            and remote_file.version is not None
        ):
            local.write_bytes(store.read_range(remote_file.url, remote_file.version, 0, _JPEG_METADATA_BYTES))
        else:
            local.write_bytes(store.read(remote_file.url, remote_file.size))

    def _local_path(self, url: str) -> Path:
        """Return the path in the mirror that stands for ``url``."""
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        if path and not _can_mirror(path, hidden_too=True):
            raise InputError(f"cannot read labels below {url}: a part of its name is empty, or dots alone")
        return Path(self._origins.setdefault(f"{scheme}://{host}", f"{self._scratch}/{len(self._origins)}-/top"), path)


def _can_mirror(path: str, hidden_too: bool = False) -> bool:
    """Tell whether a relative path is valid in a local folder. Hidden names are accepted only with ``hidden_too``."""
    parts = path.split("/")
    return all(
        p not in ("", ".", "..") and len(os.fsencode(p)) < 256 and (hidden_too or not is_hidden(p)) for p in parts
    )


def _copy_without_images(table: Object, local: Path) -> None:
    """Copy a remote table's labels. A damaged table is copied as one, so that it is reported only if it is needed."""
    from gpu_hcp.labels import parquet

    with remote.remote_of(table.url).open(*table, ParquetReader.read_ahead_bytes) as stream:
        try:
            parquet.copy_without_images(stream, local)
        except InputError:
            local.write_bytes(b"PAR1")


def _copy_without_photos(shard: Object, local: Path) -> None:
    """Copy a remote shard with each photo cut to one byte, so that its labels and names can be read locally."""
    try:
        with (
            remote.remote_of(shard.url).open(*shard) as stream,
            tarfile.TarFile(fileobj=stream) as source,
            tarfile.TarFile(local, "w") as target,
        ):
            for member in filter(tarfile.TarInfo.isreg, source):
                content = source.extractfile(member)
                member.size = min(member.size, 1) if member.name.lower().endswith(PHOTO_EXTENSIONS) else member.size
                target.addfile(member, content)
    except tarfile.TarError as error:
        raise InputError(f"{shard.url}: not a tar file, or damaged. Give an intact one") from error
