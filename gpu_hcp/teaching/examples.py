"""Collects the embeddings of a concept's examples: from the model, from the index's rows, or through the backbone."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.index.answers import Answer
from gpu_hcp.index.tags import embeddings_in
from gpu_hcp.model.model import Model
from gpu_hcp.model.taught_examples import HASH, TaughtExamples
from gpu_hcp.readers import Failure, Source
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.lookup import columns_at
from gpu_hcp.tagging.concept_head import PhotoEmbeddings
from gpu_hcp.tagging.patch_codes import PatchCodec
from gpu_hcp.teaching.identifying import Identified
from gpu_hcp.teaching.thumbnails import make_thumbnails

_NAMED_FAILURES = 10


class KnownExamples(NamedTuple):
    """Examples whose embeddings or thumbnails are already at hand."""

    examples: TaughtExamples
    same_space: bool
    """Whether their embeddings come from the backbone that the index has now."""


def codec_of(catalogue: Catalogue, model: Model) -> PatchCodec | None:
    """Return the codec of the index's patch codes, or None if its rows have none."""
    regions = catalogue.snapshot.manifest.regions
    if not (model.spec and model.has_patches and regions):
        return None
    return PatchCodec(model.spec.grid**2, model.record.embedding_width).keeping(regions)


def read_examples(photos: Sequence[Identified], catalogue: Catalogue, model: Model) -> KnownExamples:
    """Run the backbone on photos that the index does not hold. One that cannot be read is an error."""
    sources = [photo.source for photo in photos]
    # Thumbnails come first, so that an unreadable photo is refused before the backbone is loaded.
    thumbnails = list(make_thumbnails(sources, model.record.decode_options.apply_icc))
    _raise_for_failures(
        [
            Failure(source.name, thumbnail.error)
            for source, thumbnail in zip(sources, thumbnails, strict=True)
            if thumbnail.error
        ]
    )
    hashes, yes = np.array([photo.hashes[0] for photo in photos], HASH), np.ones(len(photos), bool)
    encoded = _embed(sources, catalogue, model)
    return KnownExamples(
        TaughtExamples(hashes, yes, encoded, [thumbnail.jpeg for thumbnail in thumbnails]), same_space=True
    )


def examples_for(
    answers: Sequence[Answer],
    rows: Sequence[Sequence[int]],
    known: Sequence[KnownExamples],
    catalogue: Catalogue,
    model: Model,
) -> TaughtExamples:
    """Return an example for each answer. ``rows`` holds the rows that each answer applies to.

    An example's embedding is taken from ``known`` if that still fits the index, or else from its row, or else is
    computed from its thumbnail. If none of these exists, it is all zeros.
    """
    codec, count = codec_of(catalogue, model), len(answers)
    embeddings = np.zeros((count, model.record.embedding_width), np.float16)
    encoded = PhotoEmbeddings(embeddings, np.zeros((count, codec.size), np.uint8) if codec else None)
    hashes, pictures = [answer.hashes[0] for answer in answers], [b""] * count
    numbers = {photo_hash: number for number, answer in enumerate(answers) for photo_hash in answer.hashes}
    for examples, same_space in known:
        codes = examples.seen.codes
        fits = same_space and (codec is None or (codes is not None and codes.shape[1] == codec.size))
        for position, content_hash in enumerate(examples.hashes.tolist()):
            if (number := numbers.get(content_hash)) is not None:
                hashes[number], pictures[number] = content_hash, examples.pictures[position] or pictures[number]
                if fits and examples.seen.embeddings[position].any():
                    _copy_rows(encoded, [number], examples.seen.only(slice(position, position + 1)))

    indexed = {number: matches[0] for number, matches in enumerate(rows) if matches and catalogue.embedded[matches[0]]}
    if wanted := [number for number in indexed if not embeddings[number].any()]:
        _copy_rows(
            encoded,
            wanted,
            embeddings_in(columns_at(catalogue, ["embedding", "code"], [indexed[number] for number in wanted])),
        )
    if wanted := [number for number in range(count) if pictures[number] and not embeddings[number].any()]:
        thumbnails = [Source("example", picture=Image.open(io.BytesIO(pictures[number]))) for number in wanted]
        _copy_rows(encoded, wanted, _embed(thumbnails, catalogue, model))
    wanted = [number for number in indexed if not pictures[number]]
    for number, picture in zip(
        wanted, _thumbnails_of([indexed[number] for number in wanted], catalogue, model), strict=True
    ):
        pictures[number] = picture
    examples = TaughtExamples(
        np.array(hashes, HASH), np.array([answer.yes for answer in answers], bool), encoded, pictures
    )
    return examples.only(np.argsort(examples.hashes))


def _copy_rows(target: PhotoEmbeddings, numbers: list[int], source: PhotoEmbeddings) -> None:
    target.embeddings[numbers] = source.embeddings
    if target.codes is not None:
        target.codes[numbers] = source.codes


def _thumbnails_of(rows: list[int], catalogue: Catalogue, model: Model) -> list[bytes]:
    """Make thumbnails of indexed photos, whose rows may be pruned later.

    A deleted or changed file gives empty bytes.
    """
    photos = catalogue.describe(np.array(rows, int))[0]
    thumbnails = make_thumbnails(
        [Source.of_file(photo.image, catalogue.snapshot.listings) for photo in photos],
        model.record.decode_options.apply_icc,
    )
    return [
        thumbnail.jpeg if thumbnail.content_hash.hex() == photo.content_hash else b""
        for photo, thumbnail in zip(photos, thumbnails, strict=True)
    ]


def _embed(sources: list[Source], catalogue: Catalogue, model: Model) -> PhotoEmbeddings:
    batches = list(model.score_batches(sources, regions=catalogue.snapshot.manifest.regions, best=1))
    _raise_for_failures([failure for batch in batches for failure in batch.failures()])
    return PhotoEmbeddings.joined([PhotoEmbeddings(batch.embedding, batch.columns.get("code")) for batch in batches])


def _raise_for_failures(failures: list[Failure]) -> None:
    if failures:
        named = "; ".join(f"{image}: {reason}" for image, reason in failures[:_NAMED_FAILURES])
        if len(failures) > _NAMED_FAILURES:
            named += f"; and {len(failures) - _NAMED_FAILURES} more"
        raise InputError(f"cannot learn from {named}. Nothing has changed. Leave out what cannot be read")
