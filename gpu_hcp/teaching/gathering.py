"""Collects the embeddings of a concept's examples: from the model, from the index's rows, or through the backbone."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.index.answers import Answer
from gpu_hcp.index.tags import seen_in
from gpu_hcp.io.images import Failure, Source
from gpu_hcp.methods.embedding.cells import Coding
from gpu_hcp.methods.embedding.lessons import Seen
from gpu_hcp.model.model import Model
from gpu_hcp.model.taught_examples import HASH, TaughtExamples
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.held import columns_at
from gpu_hcp.teaching.identifying import Identified
from gpu_hcp.teaching.small_copies import small_copies

_NAMED_FAILURES = 10


class KnownExamples(NamedTuple):
    examples: TaughtExamples
    same_space: bool
    """Whether their embeddings come from the backbone that the index has now."""


def coding_in(catalogue: Catalogue, model: Model) -> Coding | None:
    """Of the index's rows, if they have codes."""
    regions = catalogue.snapshot.manifest.regions
    if not (model.spec and model.has_cells and regions):
        return None
    return Coding(model.spec.grid**2, model.record.embedding_width).keeping(regions)


def read_examples(photos: Sequence[Identified], catalogue: Catalogue, model: Model) -> KnownExamples:
    """Run the backbone on photos that the index does not hold. One that cannot be read is an error."""
    sources = [photo.source for photo in photos]
    copies = list(small_copies(sources, model.record.managed))  # Before a backbone is loaded for nothing.
    _refuse([Failure(source.name, copy.error) for source, copy in zip(sources, copies, strict=True) if copy.error])
    hashes, yes = np.array([photo.hashes[0] for photo in photos], HASH), np.ones(len(photos), bool)
    seen = _embedded(sources, catalogue, model)
    return KnownExamples(TaughtExamples(hashes, yes, seen, [copy.jpeg for copy in copies]), same_space=True)


def examples_for(
    answers: Sequence[Answer],
    rows: Sequence[Sequence[int]],
    known: Sequence[KnownExamples],
    catalogue: Catalogue,
    model: Model,
) -> TaughtExamples:
    """Return an example for each answer, which applies to those ``rows``.

    An example's embedding is a ``known`` one if that still fits the index, or else its row's, or else that of its small
    copy. With none of those it is all zeros.
    """
    coding, count = coding_in(catalogue, model), len(answers)
    embeddings = np.zeros((count, model.record.embedding_width), np.float16)
    seen = Seen(embeddings, np.zeros((count, coding.size), np.uint8) if coding else None)
    hashes, pictures = [answer.hashes[0] for answer in answers], [b""] * count
    numbers = {each: number for number, answer in enumerate(answers) for each in answer.hashes}
    for examples, same_space in known:
        codes = examples.seen.codes
        fits = same_space and (coding is None or (codes is not None and codes.shape[1] == coding.size))
        for place, content_hash in enumerate(examples.hashes.tolist()):
            if (number := numbers.get(content_hash)) is not None:
                hashes[number], pictures[number] = content_hash, examples.pictures[place] or pictures[number]
                if fits and examples.seen.embeddings[place].any():
                    _put(seen, [number], examples.seen.only(slice(place, place + 1)))

    held = {number: own[0] for number, own in enumerate(rows) if own and catalogue.embedded[own[0]]}
    if wanted := [number for number in held if not embeddings[number].any()]:
        _put(seen, wanted, seen_in(columns_at(catalogue, ["embedding", "code"], [held[number] for number in wanted])))
    if wanted := [number for number in range(count) if pictures[number] and not embeddings[number].any()]:
        copies = [Source("example", picture=Image.open(io.BytesIO(pictures[number]))) for number in wanted]
        _put(seen, wanted, _embedded(copies, catalogue, model))
    wanted = [number for number in held if not pictures[number]]
    for number, picture in zip(wanted, _copies_of([held[each] for each in wanted], catalogue, model), strict=True):
        pictures[number] = picture
    examples = TaughtExamples(np.array(hashes, HASH), np.array([each.yes for each in answers], bool), seen, pictures)
    return examples.only(np.argsort(examples.hashes))


def _put(seen: Seen, numbers: list[int], found: Seen) -> None:
    seen.embeddings[numbers] = found.embeddings
    if seen.codes is not None:
        seen.codes[numbers] = found.codes


def _copies_of(rows: list[int], catalogue: Catalogue, model: Model) -> list[bytes]:
    """Make small copies of indexed photos, which may be pruned later. A file that has gone or changed gives none."""
    facts = catalogue.describe(np.array(rows, int))[0]
    copies = small_copies([Source.of_file(each.image) for each in facts], model.record.managed)
    return [
        copy.jpeg if copy.content_hash.hex() == each.content_hash else b""
        for each, copy in zip(facts, copies, strict=True)
    ]


def _embedded(sources: list[Source], catalogue: Catalogue, model: Model) -> Seen:
    batches = list(model.score_batches(sources, regions=catalogue.snapshot.manifest.regions, best=1))
    _refuse([failure for batch in batches for failure in batch.photos.failures()])
    return Seen.joined([Seen(np.asarray(batch.embeddings), batch.codes) for batch in batches])


def _refuse(failures: list[Failure]) -> None:
    if failures:
        named = "; ".join(f"{image}: {reason}" for image, reason in failures[:_NAMED_FAILURES])
        if len(failures) > _NAMED_FAILURES:
            named += f"; and {len(failures) - _NAMED_FAILURES} more"
        raise InputError(f"cannot learn from {named}. Nothing has changed. Leave out what cannot be read")
