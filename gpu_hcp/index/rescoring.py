"""Gives an index another model, for all rows at once or for none. The caller holds the lock.

If the rows hold what the model needs, only their tags are rewritten. The new tags wait in a staging folder inside the
index, so an interrupted run can be resumed. Otherwise ``rereading`` reads the photos again.
"""

import logging
import shutil
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import EMBEDDINGS, REGIONS, TAGS, Rows, joined
from gpu_hcp.index.folder import adopt, describe_checked_file, store_model, writing
from gpu_hcp.index.legacy.migration import up_to_date
from gpu_hcp.index.long_pictures import LongPictures
from gpu_hcp.index.manifest import Kind, Manifest, StoredFile
from gpu_hcp.index.recovery import headers_in
from gpu_hcp.index.rereading import reread
from gpu_hcp.index.segment import Segment, with_columns
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import KEPT_SCORES, TAG_COLUMNS, tags_of
from gpu_hcp.index.writer import Finish, commit
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import Ranked

STAGING = "retagging"
_SCORES_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 2048


def rescore(snapshot: Snapshot, old: Model | None, new: Model, regions: int, progress: bool, finish: Finish) -> None:
    """Replace the index's model ``old`` with ``new``, and keep patch codes of ``regions`` regions, or none if 0.

    Neither model includes taught concepts: ``finish`` adds those and the answers, just before the commit. ``old`` is
    None if it has been lost. Then nothing says what the rows hold, so the photos are read again.
    """
    folder = snapshot.folder
    from_scores = (
        segment
        for segment, _ in snapshot.of_kind(Kind.PHOTOS)
        if None in segment.entry.roots and not segment.has(["sketch"])
    )
    if scored := sum(segment.read(["root"], segment.live()).row_roots().count(None) for segment in from_scores):
        raise UsageError(
            f"cannot rescore {folder}: {scored} rows came from add_signatures, and have no embedding and no photo. "
            "Index the photos again, into a new folder"
        )
    snapshot = up_to_date(snapshot, progress)
    if old is None:
        return _reread(snapshot, new, regions, progress, finish)
    manifest = snapshot.manifest
    same_model = new.fingerprint == old.fingerprint
    needed = {EMBEDDINGS, REGIONS} if new.has_patches else {EMBEDDINGS}
    rows_suffice = old.embedding_space is not None and new.shares_embedding_space(old)
    rows_suffice &= all(needed <= entry.files.keys() for entry in manifest.of_kind(Kind.PHOTOS))
    if (new.has_patches and regions not in (0, manifest.regions)) or not (rows_suffice or same_model):
        return _reread(snapshot, new, regions, progress, finish)
    changed = replace(manifest, regions=regions)
    if not same_model:
        changed = _retagged(snapshot, changed, new, progress)
    if not (regions and new.has_patches):
        segments = (
            replace(e, files={g: file for g, file in e.files.items() if g != REGIONS}) for e in changed.segments
        )
        changed = replace(changed, segments=tuple(segments))
    commit(folder, manifest, changed, finish)
    shutil.rmtree(folder / STAGING, ignore_errors=True)


def _reread(snapshot: Snapshot, model: Model, regions: int, progress: bool, finish: Finish) -> None:
    """Rescore by reading the photos again. Raise UsageError if a row has no file to read."""
    roots = (rows.row_roots() for _, rows in snapshot.scan(["root"], Kind.PHOTOS) if None in rows.roots)
    if fileless := sum(each.count(None) for each in roots):
        raise UsageError(
            f"cannot rescore {snapshot.folder}: the model needs the photos, and {fileless} rows came from images in "
            "memory. Index the photos again, into a new folder"
        )
    reread(snapshot, model, regions, progress, finish)


def _retagged(snapshot: Snapshot, manifest: Manifest, model: Model, progress: bool) -> Manifest:
    """Write every segment's tags for ``model``, and return an uncommitted manifest with them and the model."""
    folder, staging, tags = snapshot.folder, snapshot.folder / STAGING, {}
    with_new_model = replace(manifest, model=StoredFile("", model.fingerprint))
    with writing(folder):
        staging.mkdir(exist_ok=True)
        earlier = {header.segment: header.path for header in headers_in(staging) if header.model == model.fingerprint}
    long_pictures = LongPictures(model, snapshot.listings)
    with progress_bar("rescoring", sum(entry.rows for entry in manifest.of_kind(Kind.PHOTOS)), progress) as bar:
        for segment, _ in snapshot.of_kind(Kind.PHOTOS):
            name = segment.entry.name
            # Reuse an interrupted run's file unless it is damaged, which leaves its checksum empty.
            if name in earlier and (file := describe_checked_file(earlier[name])).checksum:
                bar.update(segment.entry.rows)
            else:
                new = long_pictures.retagged(segment, _tags(segment, model, bar))
                file = with_columns(staging, segment.entry, new, with_new_model).files[TAGS]
            tags[name] = file
    if long_pictures.unread:
        logging.getLogger("gpu_hcp").warning(
            "gpu-hcp: very long pictures that could not be read again, and so get fewer tags: %d", long_pictures.unread
        )
    adopt(folder, staging, (file.name for file in tags.values()))
    segments = (replace(e, files={**e.files, TAGS: tags[e.name]}) if e.name in tags else e for e in manifest.segments)
    stored = store_model(folder, model.to_bytes())
    return replace(manifest, model=stored, segments=tuple(segments), rescored=manifest.generation + 1)


def _tags(segment: Segment, model: Model, bar: tqdm) -> Rows:
    """Compute a segment's tags from its embeddings. Dead rows are included, as all its files have the same rows."""
    names = ["embedding", "code"] if model.has_patches else ["embedding"]
    parts = []
    step = max(1, min(_ROWS_AT_ONCE, _SCORES_AT_ONCE // len(model.concepts)))
    for start in range(0, segment.entry.rows, step):
        rows = segment.read(names, np.arange(start, min(start + step, segment.entry.rows)))
        scored = model.score_embeddings(
            rows.embedding, codes=rows.code if model.has_patches else None, best=KEPT_SCORES
        )
        parts.append(tags_of(Ranked.of(scored), model.thresholds))
        bar.update(len(rows))
    return Rows({name: joined([part.columns[name] for part in parts]) for name in TAG_COLUMNS})
