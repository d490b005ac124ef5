"""Changes to an index other than an update. Whoever calls them holds the lock."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index import writer
from gpu_hcp.index.folder import store
from gpu_hcp.index.known import UNKNOWN, KnownRows
from gpu_hcp.index.manifest import Manifest, ShardEntry, write_manifest
from gpu_hcp.index.rereading import reread
from gpu_hcp.index.shard import NO_FILE, Row, Shard, contents_of, read_embeddings, sparse_scores
from gpu_hcp.io import storage
from gpu_hcp.io.files import StrPath
from gpu_hcp.io.images.photo import HASH_BYTES
from gpu_hcp.io.images.source import absolute
from gpu_hcp.model.annotation import ScoredBatch
from gpu_hcp.model.model import Model

_SCORES_AT_ONCE = 1 << 22


def relocated(manifest: Manifest, old: StrPath, new: StrPath) -> Manifest:
    """With the roots under ``old`` moved under ``new``. Doing it twice is the same as doing it once."""
    source, target = (PurePath(absolute(os.fspath(path))) for path in (old, new))
    if not os.path.isdir(target):
        raise InputError(f"cannot relocate to {new}: there is no such folder")
    roots = {PurePath(root) for entry in manifest.shards for root in entry.roots if root is not None}
    arrived = {root for root in roots if root.is_relative_to(target)}
    leaving = {root for root in roots if root.is_relative_to(source)}
    leaving -= arrived if target.is_relative_to(source) else set()
    if not leaving and not arrived:
        known = ", ".join(sorted(map(str, roots))[:5]) or "none"
        raise InputError(f"cannot relocate {old}: no root of the index is in it. Its roots: {known}")
    moves: dict[str | None, str] = {str(root): str(target / root.relative_to(source)) for root in leaving}
    shards = (replace(entry, roots=tuple(moves.get(r, r) for r in entry.roots)) for entry in manifest.shards)
    return replace(manifest, shards=tuple(shards))


def add_named(folder: Path, manifest: Manifest, names: Sequence[str], scores: np.ndarray, model: Model) -> None:
    """Rows with no file. Everything is checked before the first is written."""
    paths = _checked_names(names, len(scores))
    if len(empty := np.flatnonzero(~scores.any(axis=1))):
        raise InputError(f"the scores of {names[empty[0]]!r} are all 0, which is no signature. Leave it out")
    known, rows = KnownRows(folder, manifest.shards), writer.Writer(folder, manifest)
    if known.damaged:
        raise known.damaged[0][1]
    step = max(1, _SCORES_AT_ONCE // scores.shape[1])
    for start in range(0, len(scores), step):
        block = slice(start, start + step)
        batch = ScoredBatch([], scores[block], np.argsort(-scores[block], axis=1, kind="stable"))
        contents = contents_of(batch, [bytes(HASH_BYTES)] * step, model.thresholds)
        numbers = known.look_up(list(map(os.fsdecode, paths[block])))["number"].tolist()
        for path, content, old in zip(paths[block], contents, numbers, strict=True):
            rows.change(Row(None, path, NO_FILE, content), [] if old == UNKNOWN else [known.address(old)])
    rows.compact()


def rescore(folder: Path, manifest: Manifest, old: Model, new: Model, progress: bool) -> None:
    """Writes every shard anew, and then one manifest. The files of embeddings and regions stay as they are."""
    if named := sum(_named_rows(folder, entry) for entry in manifest.shards):
        raise UsageError(
            f"cannot rescore {folder}: {named} rows came from add_signatures, and have no embedding and no photo. "
            "Index the photos again, into a new folder"
        )
    if old.embedding_space is None or new.embedding_space != old.embedding_space or new.has_cells > old.has_cells:
        return reread(folder, manifest, new, progress)
    shards, step = [], max(1, _SCORES_AT_ONCE // len(new.concepts))
    with progress_bar("rescoring", sum(entry.images for entry in manifest.shards), progress) as bar:
        for entry in manifest.shards:
            if entry.embeddings is not None:
                shard, embeddings = Shard(folder, entry), read_embeddings(folder, entry)
                codes, parts = shard.regions["code"] if new.has_cells else None, []
                for rows in (slice(start, start + step) for start in range(0, len(embeddings), step)):
                    scored = new.score_embeddings(embeddings[rows], codes=None if codes is None else codes[rows])
                    parts.append(sparse_scores(scored, new.thresholds))
                    bar.update(len(scored.scores))
                columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
                file = store(folder, "shard", storage.encode(shard.columns | columns))
                entry = replace(entry, file=file, regions=entry.regions if new.has_cells else None)
            shards.append(entry)
    write_manifest(folder, Manifest(manifest.generation + 1, store(folder, "model", new.to_bytes()), tuple(shards)))


def _named_rows(folder: Path, entry: ShardEntry) -> int:
    if None not in entry.roots:
        return 0
    shard = Shard(folder, entry)
    return shard.roots(shard.live_images).count(None)


def _checked_names(names: Sequence[str], count: int) -> list[bytes]:
    if len(names) != count:
        raise InputError(f"there are {len(names)} names for {count} rows of scores. Give one for each")
    paths: dict[bytes, None] = {}
    for name in names:
        try:
            path = os.fsencode(name) if isinstance(name, str) else b""
        except UnicodeEncodeError:
            path = b""
        if not path or b"\0" in path:
            raise InputError(f"{name!r} cannot name a row. Give text that is not empty and has no NUL")
        if path in paths:
            raise InputError(f"the name {name!r} is given twice. Give each row a name of its own")
        paths[path] = None
    return list(paths)
