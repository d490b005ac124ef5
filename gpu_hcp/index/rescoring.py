"""Gives an index another model, all rows at once or none. Whoever calls it holds the lock.

Where the rows hold what the model needs, only their tags are written anew. Those wait in a folder inside, so a run that
stops is resumed.
"""

import shutil
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import EMBEDDINGS, REGIONS, TAGS, Rows, joined
from gpu_hcp.index.folder import adopt, as_checked, store_model, writing
from gpu_hcp.index.manifest import Kind, Manifest, StoredFile
from gpu_hcp.index.migration import up_to_date
from gpu_hcp.index.recovery import labels_in
from gpu_hcp.index.rereading import reread
from gpu_hcp.index.segment import Segment, with_columns
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import KEPT_SCORES, TAG_COLUMNS, tags_of
from gpu_hcp.index.writer import Finish, commit
from gpu_hcp.model.model import Model

STAGING = "retagging"
_SCORES_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 2048


def rescore(snapshot: Snapshot, old: Model | None, new: Model, regions: int, progress: bool, finish: Finish) -> None:
    """Both models are untaught. ``old`` is None if it has been lost, so that nothing says what the rows hold."""
    folder = snapshot.folder
    if named := sum(
        rows.row_roots().count(None) for _, rows in snapshot.scan(["root"], Kind.PHOTOS) if None in rows.roots
    ):
        raise UsageError(
            f"cannot rescore {folder}: {named} rows came from add_signatures, and have no embedding and no photo. "
            "Index the photos again, into a new folder"
        )
    snapshot = up_to_date(snapshot, progress)
    if old is None:
        return reread(snapshot, new, regions, progress, finish)
    manifest = snapshot.manifest
    same_model = new.fingerprint == old.fingerprint
    needed = {EMBEDDINGS, REGIONS} if new.has_cells else {EMBEDDINGS}
    held = old.embedding_space is not None and new.sees_as(old)
    held &= all(needed <= entry.files.keys() for entry in manifest.of_kind(Kind.PHOTOS))
    if (new.has_cells and regions not in (0, manifest.regions)) or not (held or same_model):
        return reread(snapshot, new, regions, progress, finish)
    changed = replace(manifest, regions=regions)
    if not same_model:
        changed = _retagged(snapshot, changed, new, progress)
    if not (regions and new.has_cells):
        segments = (
            replace(e, files={g: file for g, file in e.files.items() if g != REGIONS}) for e in changed.segments
        )
        changed = replace(changed, segments=tuple(segments))
    commit(folder, manifest, changed, finish)
    shutil.rmtree(folder / STAGING, ignore_errors=True)


def _retagged(snapshot: Snapshot, manifest: Manifest, model: Model, progress: bool) -> Manifest:
    folder, staging, tags = snapshot.folder, snapshot.folder / STAGING, {}
    future = replace(manifest, model=StoredFile("", model.fingerprint))
    with writing(folder):
        staging.mkdir(exist_ok=True)
        earlier = {label.segment: label.path for label in labels_in(staging) if label.model == model.fingerprint}
    with progress_bar("rescoring", sum(entry.rows for entry in manifest.of_kind(Kind.PHOTOS)), progress) as bar:
        for segment, _ in snapshot.of_kind(Kind.PHOTOS):
            name = segment.entry.name
            if name in earlier and (file := as_checked(earlier[name])).checksum:
                bar.update(segment.entry.rows)
            else:
                file = with_columns(staging, segment.entry, _tags(segment, model, bar), future).files[TAGS]
            tags[name] = file
    adopt(folder, staging, (file.name for file in tags.values()))
    segments = (replace(e, files={**e.files, TAGS: tags[e.name]}) if e.name in tags else e for e in manifest.segments)
    stored = store_model(folder, model.to_bytes())
    return replace(manifest, model=stored, segments=tuple(segments), rescored=manifest.generation + 1)


def _tags(segment: Segment, model: Model, bar: tqdm) -> Rows:
    """Of dead rows too, as all files of a segment have the same rows."""
    names, parts = ["embedding", "code"][: 1 + model.has_cells], []
    step = max(1, min(_ROWS_AT_ONCE, _SCORES_AT_ONCE // len(model.concepts)))
    for start in range(0, segment.entry.rows, step):
        rows = segment.read(names, np.arange(start, min(start + step, segment.entry.rows)))
        scored = model.score_embeddings(rows.embedding, codes=rows.code if model.has_cells else None, best=KEPT_SCORES)
        parts.append(tags_of(scored.best, model.thresholds))
        bar.update(len(rows))
    return Rows({name: joined([part.columns[name] for part in parts]) for name in TAG_COLUMNS})
