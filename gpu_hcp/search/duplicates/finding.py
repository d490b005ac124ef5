"""An index's duplicates, as its users see them."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from numbers import Real

import numpy as np

from gpu_hcp.analyzers.sketch import SKETCH_BYTES, sketches_of
from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.io.images import Source, read_batches
from gpu_hcp.io.images.pixels import DecodeOptions
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp_kernels.threads import thread_count

MAX_DISTANCE, LIMIT = 0.16, 0.5
"""The default, chosen on training photos; and where unrelated photos begin to match in numbers."""
LEAST_DISTANCE = 1e-4
"""Of files whose bytes differ."""
_SIDE = 224
_PHOTO = np.dtype([("hash", "V16"), ("pixels", "i8"), ("bytes", "i8"), ("has_file", "?"), ("has_sketch", "?")])


@dataclass(frozen=True)
class Duplicate:
    """One photo of a group. ``distance`` is from the one to ``keep``, which is the largest."""

    group: int
    image: str
    distance: float
    keep: bool
    root: str | None
    path: str
    content_hash: str | None
    width: int | None
    height: int | None
    taken: str | None
    latitude: float | None
    longitude: float | None


def checked_distance(limit: float | None) -> float:
    if limit is not None and not (isinstance(limit, Real) and 0 <= limit <= LIMIT):
        raise UsageError(
            f"the maximum distance must be from 0 to {LIMIT}, not {limit!r}. The default is {MAX_DISTANCE}"
        )
    return MAX_DISTANCE if limit is None else float(limit)


def duplicates_in(catalogue: Catalogue, allowed: np.ndarray, limit: float, progress: bool) -> list[Duplicate]:
    """Groups go by the name of the photo to keep. That comes first in each, and then the others, nearest first."""
    photos, sketches = _read(catalogue, allowed, with_sketches=limit > 0)
    rows = np.flatnonzero(allowed & catalogue.usable & photos["has_file"])
    # Of equal files, one with a sketch stands for all.
    rows = rows[np.argsort(~photos["has_sketch"][rows], kind="stable")]
    _, places, contents = np.unique(photos["hash"][rows], return_index=True, return_inverse=True)
    distinct = rows[places]
    firsts, apart = np.arange(len(distinct)), np.zeros(len(distinct), np.float32)
    if limit > 0 and len(distinct) > 1:
        from gpu_hcp.search.duplicates.grouping import grouped

        _sketch_now(catalogue, distinct[~photos["has_sketch"][distinct]], photos, sketches, progress)
        own = photos[distinct]
        order = np.lexsort((-own["bytes"], -own["pixels"]))
        order = order[own["has_sketch"][order]]
        sketches = sketches[distinct[order]]
        with progress_bar("comparing", None, progress, "pair") as bar:
            heads, found = grouped(sketches, limit, bar) if len(order) else (order, apart[order])
        firsts[order], apart[order] = order[heads], found
    apart = np.where(firsts == np.arange(len(firsts)), 0, apart.clip(min(LEAST_DISTANCE, limit)))
    several = np.bincount(firsts[contents])[firsts[contents]] > 1
    return list(_described(catalogue, rows[several], firsts[contents][several], apart[contents][several]))


def _read(catalogue: Catalogue, allowed: np.ndarray, with_sketches: bool) -> tuple[np.ndarray, np.ndarray]:
    photos, sketches = np.zeros(len(catalogue), _PHOTO), np.zeros((len(catalogue), SKETCH_BYTES), np.uint8)

    def note(at: np.ndarray | slice, rows: Rows) -> None:
        if "content_hash" in rows:
            photos["hash"][at] = np.ascontiguousarray(rows.content_hash).view("V16")[:, 0]
            photos["bytes"][at], photos["has_file"][at] = rows.stamp[:, 0], rows.stamp[:, 0] >= 0
        if "dimensions" in rows:
            photos["pixels"][at] = rows.dimensions.prod(1, dtype=np.int64)

    def keep(at: np.ndarray | slice, rows: Rows) -> None:
        sketches[at], photos["has_sketch"][at] = rows.sketch, True

    catalogue.read_all(["stamp", "content_hash", "dimensions"], note, allowed)
    if with_sketches:
        catalogue.read_all(["sketch"], keep, allowed)
    return photos, sketches


def _sketch_now(catalogue: Catalogue, rows: np.ndarray, photos: np.ndarray, sketches: np.ndarray, shown: bool) -> None:
    """Rows of format 1 have no sketch, so their photos are read for it, if they are as they were."""
    rows, chosen, done, lacking = np.sort(rows), np.zeros(len(catalogue), bool), 0, 0
    chosen[rows] = True
    sources = (Source.of_file(image) for _, some in catalogue.scan(PLACE, chosen) for image in some.images())
    with (
        closing(
            read_batches(sources, DecodeOptions(_SIDE, read_metadata=True), 32 * thread_count(), thread_count())
        ) as batches,
        progress_bar("reading photos", len(rows), shown and len(rows) > 0) as bar,
    ):
        for batch in batches:
            own, facts = rows[done:][: batch.input_count][batch.photos.good], batch.photos.facts[batch.photos.good]
            same = np.ascontiguousarray(facts["content_hash"]).view("V16")[:, 0] == photos["hash"][own]
            if same.any():
                sketches[own[same]], photos["has_sketch"][own[same]] = sketches_of(batch.pixels[same]), True
                photos["pixels"][own[same]] = facts["dimensions"][same].prod(1, dtype=np.int64)
            done, lacking = done + batch.input_count, lacking + batch.input_count - int(same.sum())
            bar.update(batch.input_count)
    if lacking:
        message = "gpu-hcp: rows of an earlier release whose photos have gone or changed match only equal bytes: %d"
        logging.getLogger("gpu_hcp").warning(message, lacking)


def _described(catalogue: Catalogue, rows: np.ndarray, groups: np.ndarray, apart: np.ndarray) -> Iterator[Duplicate]:
    members: dict[int, list] = {}
    for group, distance, facts in zip(groups.tolist(), apart.tolist(), catalogue.describe(rows)[0], strict=True):
        members.setdefault(group, []).append((distance, facts))
    for number, group in enumerate(sorted(map(sorted, members.values())), start=1):
        for place, (distance, facts) in enumerate(group):
            yield Duplicate(number, distance=distance, keep=not place, **facts._asdict())
