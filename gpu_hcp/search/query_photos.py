"""Turns query photos into scores and embeddings. A photo that the index holds is taken from its row."""

import math
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.decode.windows import Windows
from gpu_hcp.index.tags import TAG_COLUMNS, all_tags
from gpu_hcp.model.model import Model
from gpu_hcp.readers import Batch, Failure, LoaderOptions, Source, Sources, read_batches
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.distances import Points
from gpu_hcp.search.lookup import rows_by_content
from gpu_hcp.tagging.boxes import Box

PART_SIDE, LARGEST_SIDE = 256, 4096
"""To search by a box, the photo is decoded so that the box has ``PART_SIDE`` pixels a side, up to ``LARGEST_SIDE``."""


class Examples(NamedTuple):
    """The query photos that could be read, with their scores and embeddings, and those that failed."""

    names: list[str]
    points: Points
    failures: list[Failure]


def examples_of(
    sources: Sequence[Source], box: Box | None, catalogue: Catalogue, model: Model, reading: LoaderOptions
) -> Examples:
    """Score the query photos, or the ``box`` in each. The model runs only on those that the index lacks."""
    if not sources:
        raise InputError("the query holds no photo. Give a photo to compare with")
    if box is not None:
        sources = [_crop(source, box, model.record.decode_options.apply_icc) for source in sources]
    results = _stored(rows_by_content(dict(enumerate(sources)), catalogue), catalogue, model)
    unindexed, failures = [place for place in range(len(sources)) if place not in results], []
    new = Batch(Sources(sources[place] for place in unindexed), {"place": np.array(unindexed, int)})
    for batch in model.score_batches([new], reading) if unindexed else ():
        failures += batch.failures()
        embeddings = batch.columns.get("embedding", [None] * len(batch))
        results.update(zip(batch.place.tolist(), zip(batch.scores, embeddings, strict=True), strict=True))
    scores, embeddings = (np.array([results[place][part] for place in sorted(results)]) for part in range(2))
    points = Points(scores, None if model.embedding_space is None else embeddings)
    return Examples([sources[place].name for place in sorted(results)], points, failures)


def checked_box(box: Sequence[int]) -> Box:
    """Return the box as four ints. Raise UsageError unless it is a valid x, y, width and height."""
    with suppress(TypeError, ValueError):
        x, y, width, height = box
        if all(isinstance(value, Integral) for value in box) and min(x, y) >= 0 and min(width, height) > 0:
            return int(x), int(y), int(width), int(height)
    raise UsageError(
        f"the box {box!r} is not x, y, width and height: four whole numbers of pixels, as in 40,25,300,200"
    )


def _stored(
    rows: dict[int, int], catalogue: Catalogue, model: Model
) -> dict[int, tuple[np.ndarray, np.ndarray | None]]:
    """Map the keys of ``rows`` to those rows' scores [V] and embeddings.

    Scores that a row does not store are 0, which gives the same signature.
    """
    chosen, results = np.zeros(len(catalogue), bool), dict[int, tuple]()
    chosen[list(rows.values())] = True
    for numbers, chunk in catalogue.scan([*TAG_COLUMNS, "embedding"], chosen):
        if model.embedding_space is None or "embedding" in chunk:
            scores = np.zeros((len(chunk), len(model.concepts)), np.float32)
            owners, concepts, values = all_tags(chunk)
            scores[owners, concepts] = values
            embeddings = chunk.embedding.copy() if "embedding" in chunk else [None] * len(chunk)
            results |= dict(zip(numbers.tolist(), zip(scores, embeddings, strict=True), strict=True))
    return {place: results[number] for place, number in rows.items() if number in results}


def _crop(source: Source, box: Box, apply_icc: bool) -> Source:
    """Crop the box out of a photo. If the photo cannot be read, return a source that carries its name and error."""
    (batch,) = read_batches([source], DecodeOptions(PART_SIDE), 1, 1)
    if batch.problems:
        return Source(source.name, error=batch.problems[0].reason)
    size, corner, extent = batch.dimensions[0].astype(int), np.array(box[:2]), np.array(box[2:])
    if (corner + extent > size).any():
        raise InputError(
            f"the box {','.join(map(str, box))} does not lie within {source.name}, which is "
            f"{size[0]}x{size[1]} when upright. Give its x, y, width and height"
        )
    side = min(LARGEST_SIDE, math.ceil(PART_SIDE * (size / extent).max()))
    (batch,) = read_batches([source], DecodeOptions(side, apply_icc=apply_icc), 1, 1)
    (left, top), (right, bottom) = corner * side // size, -(-(corner + extent) * side // size)
    if batch.problems:
        return Source(source.name, error=batch.problems[0].reason)
    part = Image.fromarray(batch.pixels[0, top:bottom, left:right])
    # The part is as squashed as the photo was, which must not decide whether it is cut into windows.
    if Windows.of(part.size) or Windows.of(box[2:]):
        scale = min(1, LARGEST_SIDE / extent.max())
        part = part.resize((math.ceil(box[2] * scale), math.ceil(box[3] * scale)))
    return Source(source.name, picture=np.asarray(part))
