"""Turns example photos into ``Answers``: from their rows if the index holds them, or else through the backbone."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.index.tags import seen_in
from gpu_hcp.io.images import Failure, Source, read_batches
from gpu_hcp.io.images.files import digest_of
from gpu_hcp.methods.embedding.cells import Coding
from gpu_hcp.methods.embedding.lessons import Seen
from gpu_hcp.model.answers import HASH, Answers, as_hashes
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.held import columns_at, rows_unread

PICTURE_SIDE, PICTURE_QUALITY = 256, 92
_NAMED_FAILURES = 10


def coding_in(catalogue: Catalogue, model: Model) -> Coding | None:
    """Of the index's rows, if they have codes."""
    regions = catalogue.snapshot.manifest.regions
    if not (model.spec and model.has_cells and regions):
        return None
    return Coding(model.spec.grid**2, model.record.embedding_width).keeping(regions)


def answers_about(sources: Sequence[Source], yes: np.ndarray, catalogue: Catalogue, model: Model) -> Answers:
    rows = {place: row for place, row in rows_unread(sources, catalogue).items() if catalogue.embedded[row]}
    outside, parts = [place for place in range(len(sources)) if place not in rows], []
    if rows:
        parts.append(answers_at(list(rows.values()), yes[list(rows)], catalogue))
    if outside:
        parts.append(_read([sources[place] for place in outside], yes[outside], catalogue, model))
    said: dict[bytes, bool] = {}
    for place, content in zip([*rows, *outside], (h for each in parts for h in each.hashes.tolist()), strict=True):
        if said.setdefault(content, yes[place]) != yes[place]:
            raise InputError(f"{sources[place].name} is both a yes and a no photo, or a copy of one. Give it once")
    return Answers.joined(parts)


def answers_at(rows: Sequence[int], yes: np.ndarray, catalogue: Catalogue) -> Answers:
    stored = columns_at(catalogue, ["content_hash", "embedding", "code"], rows)
    return Answers(as_hashes(stored.content_hash), yes, seen_in(stored), [b""] * len(rows))


def as_seen_now(answers: Answers, same_space: bool, catalogue: Catalogue, model: Model) -> Answers:
    """With the embeddings and codes that the index's rows have, as far as rows or small copies give them."""
    coding, (embeddings, codes) = coding_in(catalogue, model), answers.seen
    if same_space and (coding is None or (codes is not None and codes.shape[1] == coding.size)):
        return replace(answers, seen=Seen(embeddings, codes if coding else None))
    nothing = np.zeros((len(answers), model.record.embedding_width), np.float16)
    parts = [replace(answers, seen=Seen(nothing, np.zeros((len(answers), coding.size), np.uint8) if coding else None))]
    hashes, found = answers.hashes.tolist(), catalogue.rows_with(answers.hashes.tolist())
    if held := [place for place, each in enumerate(hashes) if each in found]:
        parts.append(answers_at([found[hashes[place]] for place in held], answers.yes[held], catalogue))
    if kept := [place for place, each in enumerate(hashes) if each not in found and answers.pictures[place]]:
        copies = [Source("example", picture=Image.open(io.BytesIO(answers.pictures[place]))) for place in kept]
        parts.append(replace(answers.only(np.array(kept)), seen=_looked_at(copies, catalogue, model)[0]))
    return Answers.joined(parts)


def _read(sources: list[Source], yes: np.ndarray, catalogue: Catalogue, model: Model) -> Answers:
    pictures = list(_small_copies(sources, model.record.managed))  # Before a backbone is loaded for nothing.
    seen, hashes = _looked_at(sources, catalogue, model)
    for place in np.flatnonzero(~hashes.any(1)):  # A picture in memory has no file.
        hashes[place] = list(digest_of(pictures[place]))
    return Answers(hashes.view(HASH)[:, 0], yes, seen, pictures)


def _looked_at(sources: list[Source], catalogue: Catalogue, model: Model) -> tuple[Seen, np.ndarray]:
    regions = catalogue.snapshot.manifest.regions
    batches = list(model.score_batches(sources, described=True, regions=regions, best=1))
    _refuse([failure for batch in batches for failure in batch.photos.failures()])
    seen = Seen.joined([Seen(np.asarray(batch.embeddings), batch.codes) for batch in batches])
    return seen, np.concatenate([batch.photos.facts["content_hash"] for batch in batches])


def _small_copies(sources: list[Source], managed: bool) -> Iterator[bytes]:
    failures = []
    for batch in read_batches(sources, PICTURE_SIDE, 32, min(2, len(sources)), managed=managed):
        failures += batch.photos.failures()
        for pixels in batch.pixels:
            Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=PICTURE_QUALITY)
            yield stream.getvalue()
    _refuse(failures)


def _refuse(failures: list[Failure]) -> None:
    if failures:
        named = "; ".join(f"{image}: {reason}" for image, reason in failures[:_NAMED_FAILURES])
        more = f"; and {len(failures) - _NAMED_FAILURES} more" * (len(failures) > _NAMED_FAILURES)
        raise InputError(f"cannot learn from {named}{more}. Nothing has changed. Leave out what cannot be read")
