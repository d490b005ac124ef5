"""Reads labels, or finds their photos, where those are objects.

The readers get a temporary folder that mirrors the store: label files in full, and an empty file for each photo.
So every format and every rule for finding photos works as it does on a disk.
"""

import os
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from gpu_hcp.core import remote
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.stores.replies import Object
from gpu_hcp.core.urls import checked_file_url, checked_url, is_url, without_query
from gpu_hcp.io.images.exclusion import PHOTO_EXTENSIONS, is_hidden
from gpu_hcp.io.images.patterns import Match, Patterns, Unmatched
from gpu_hcp.io.images.shards import is_shard
from gpu_hcp.io.labels.in_memory import LabelSource
from gpu_hcp.io.labels.reading import read_labels as read_local
from gpu_hcp.io.labels.records import Labels, Skipped
from gpu_hcp.io.labels.text import MAX_TEXT_BYTES, reading

_WHOLE_SETS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_LABELS = (*_WHOLE_SETS, ".xml", ".txt", ".yaml", ".yml", ".names", ".data", ".xmp", ".cls")
_JPEG_METADATA_BYTES = 1 << 20


def read_labels(labels: LabelSource, images: StrPath | None = None, **options: Any) -> Labels:
    """As ``reading.read_labels``. Both may be URLs, and so may the photos that the labels name.

    ``labels`` may also be a pattern of tar shards.
    """
    if isinstance(labels, str | os.PathLike):
        name = os.fspath(labels)
        if matches := Patterns().expand(checked_url(name) if is_url(name) else name):
            return _joined([read_labels(shard, images, **options) for shard in _shards(name, matches)])
    others = options.get("elsewhere")

    def elsewhere(names: Sequence[str]) -> list[Path | None]:
        found = others(names) if others else [None] * len(names)
        pairs = zip(map(str.strip, names), found, strict=True)
        return [as_path(checked_file_url(name)) if is_url(name) else path for name, path in pairs]

    options = options | {"elsewhere": elsewhere}
    if not (is_url(labels) or is_url(images)):
        return read_local(labels, images, **options)
    with TemporaryDirectory(prefix="gpu-hcp-") as scratch:
        mirror = _Mirror(os.path.realpath(scratch))
        try:
            read = mirror.read(labels, images, options)
        except InputError as error:
            raise type(error)(mirror.as_urls(str(error))) from None
    found = [replace(each, path=as_path(mirror.as_urls(str(each.path)))) for each in read.images]
    return replace(read, images=found, skipped=[Skipped(*map(mirror.as_urls, each)) for each in read.skipped])


def _shards(pattern: str, matches: list[Match | Unmatched]) -> list[str]:
    for match in matches:
        if isinstance(match, Unmatched):
            raise InputError(f"cannot read {match.name}: {match.error or 'no file matches it'}. Check the spelling")
        if not is_shard(match.name):
            raise InputError(f"{pattern} gives {match.name}, but a pattern of labels must give .tar shards alone")
    return list(dict.fromkeys(match.name for match in matches))


def _joined(parts: list[Labels]) -> Labels:
    return replace(
        parts[0],
        images=[image for part in parts for image in part.images],
        concepts=sorted({concept for part in parts for concept in part.concepts}),
        skipped=[each for part in parts for each in part.skipped],
        left_out=sum(part.left_out for part in parts),
    )


def as_path(name: str) -> Path:
    """A URL stays text, as a ``Path`` would drop one of its slashes."""
    return cast(Path, name) if is_url(name) else Path(name)


class _Mirror:
    def __init__(self, scratch: str) -> None:
        self._scratch, self._origins = scratch, dict[str, str]()

    def as_urls(self, text: str) -> str:
        for origin, folder in self._origins.items():
            text = text.replace(folder, origin)
        return text

    def read(self, labels: Any, images: StrPath | None, options: dict[str, Any]) -> Labels:
        wants_photos = options.get("photos", True)
        if is_url(images):
            images = self._copy(checked_url(str(images)), with_labels=False) if wants_photos else None
        if not is_url(labels):
            return read_local(labels, images, **options)
        store, home = remote.remote_of(url := checked_url(labels)), url
        name = without_query(url).lower()
        with reading(url):
            if not name.endswith((*_LABELS, ".tar")) and store.is_folder(url):
                self._copy(url, with_labels=True)
            else:
                self._fetch(store.info(url) or Object(url, 0, None), with_labels=True)
                home = without_query(url).rpartition("/")[0]
                alone = name.endswith((*_WHOLE_SETS, ".tar"))
                if not alone or (wants_photos and images is None and not is_shard(url)):
                    self._copy(home, with_labels=not alone)
        # Photos, and what else the labels need, may lie beside their folder, which is listed only if it must be.
        for _ in range(2):
            try:
                return read_local(self._place(url), images, **options)
            except InputError as error:
                if home.count("/") < 3 or not any(words in str(error) for words in ("are missing", "no data.yaml")):
                    raise
                self._copy(home := home.rpartition("/")[0], with_labels=not name.endswith(_WHOLE_SETS))
        return read_local(self._place(url), images, **options)

    def _copy(self, folder: str, with_labels: bool) -> Path:
        with reading(folder):
            (place := self._place(folder)).mkdir(parents=True, exist_ok=True)
            listed = (each for page in remote.remote_of(folder).pages(folder) for each in page)
            objects = [each for each in listed if _is_plain(each.url[len(folder) + 1 :])]
            # With no label file, the labels may be keywords in the photos.
            described = any(each.url.lower().endswith((*_WHOLE_SETS, ".xml", ".txt")) for each in objects)
            list(remote.pool().map(lambda each: self._fetch(each, with_labels, with_labels and not described), objects))
        return place

    def _fetch(self, found: Object, with_labels: bool, with_keywords: bool = False) -> None:
        name, place, store = without_query(found.url).lower(), self._place(found.url), remote.remote_of(found.url)
        is_photo = name.endswith(PHOTO_EXTENSIONS)
        if place.exists() or not (is_photo or is_shard(name) or with_labels):
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        if is_shard(name):
            return _copy_without_photos(found, place)
        wanted = with_keywords if is_photo else name.endswith(_LABELS) or "." not in place.name
        if not wanted:
            return place.touch()
        if found.version is None:  # A web server's listing tells nothing about its files.
            found = store.info(found.url) or found
        if found.size > MAX_TEXT_BYTES:
            raise InputError(f"{found.url}: over the limit of {MAX_TEXT_BYTES >> 30} GiB. Give a part of it")
        if name.endswith((".jpg", ".jpeg")) and found.size > _JPEG_METADATA_BYTES and found.version is not None:
            place.write_bytes(store.read_range(found.url, found.version, 0, _JPEG_METADATA_BYTES))
        else:
            place.write_bytes(store.read(found.url, found.size))

    def _place(self, url: str) -> Path:
        scheme, _, rest = url.partition("://")
        host, _, path = rest.partition("/")
        if path and not _is_plain(path, hidden_too=True):
            raise InputError(f"cannot read labels below {url}: a part of its name is empty, or dots alone")
        return Path(self._origins.setdefault(f"{scheme}://{host}", f"{self._scratch}/{len(self._origins)}-/top"), path)


def _is_plain(path: str, hidden_too: bool = False) -> bool:
    """Whether a folder can mirror it."""
    parts = path.split("/")
    return all(
        p not in ("", ".", "..") and len(os.fsencode(p)) < 256 and (hidden_too or not is_hidden(p)) for p in parts
    )


def _copy_without_photos(shard: Object, place: Path) -> None:
    try:
        with (
            remote.remote_of(shard.url).open(*shard) as stream,
            tarfile.TarFile(fileobj=stream) as source,
            tarfile.TarFile(place, "w") as target,
        ):
            for member in filter(tarfile.TarInfo.isreg, source):
                content = source.extractfile(member)
                member.size = min(member.size, 1) if member.name.lower().endswith(PHOTO_EXTENSIONS) else member.size
                target.addfile(member, content)
    except tarfile.TarError as error:
        raise InputError(f"{shard.url}: not a tar file, or damaged. Give a sound one") from error
