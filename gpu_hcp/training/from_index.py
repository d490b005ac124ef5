"""Turns labelled photos into examples from what an index holds of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from gpu_hcp.core.arrays import beside
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.scorer import Boxes, Examples
from gpu_hcp.labels import LabelledImage, Skipped
from gpu_hcp.labels.shapes import needs_orientation
from gpu_hcp.model.model import Model
from gpu_hcp.readers import Photo, Source, read_batches
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.training.dataset import PhotoReader, unreadable

_DECODED_AT_ONCE = 64


class EmbeddingSource(Protocol):
    """An index."""

    @property
    def model(self) -> Model: ...

    @property
    def regions(self) -> int: ...

    def paths_like(self, names: Sequence[str]) -> list[Path | None]: ...

    def sample(self, count: int) -> dict[str, np.ndarray]: ...

    def stored(self, sources: Sequence[Source]) -> tuple[np.ndarray, dict[str, np.ndarray]]: ...


def held_examples(
    reader: PhotoReader, holder: EmbeddingSource, concepts: list[str], backbone: Backbone
) -> tuple[Examples, list[Skipped]]:
    """Photos that the index lacks are read, and those that cannot be are left out and listed."""
    images = reader.labels.images
    sources = [Source.of_file(image.path) for image in images]
    places, stored = holder.stored(sources)
    order, parts, photos = places.tolist(), [stored] * bool(len(places)), dict[int, Photo]()
    for place, size in zip(order, stored["dimensions"].tolist() if "dimensions" in stored else (), strict=False):
        photos[place] = Photo(sources[place], None, tuple(size))
    lacking = np.delete(np.arange(len(images)), places).tolist()
    read, skipped = iter(lacking), list[Skipped]()
    model, others = holder.model.untaught, [sources[place] for place in lacking]
    for batch in model.score_batches(others, reader.reading, regions=holder.regions, best=1) if others else ():
        for photo, place in zip(batch.photos(), read, strict=False):
            if photo.error is None:
                photos[place] = photo
                order.append(place)
            elif reader.strict or len(skipped) + 1 == len(images):
                raise unreadable(photo, reader.strict)
            else:
                skipped.append(Skipped(photo.source.name, photo.error))
        if len(batch):
            parts.append(batch.columns)
    kept, by_place = sorted(order), np.argsort(order)
    truth = torch.from_numpy(reader.labels.matrix(concepts)[kept]).to(reader.device)
    whole, codes = (
        beside(np.concatenate([part[name] for part in parts])[by_place], truth) if name in parts[0] else None
        for name in ("embedding", "code")
    )
    assert whole is not None
    examples = Examples.without_boxes(concepts, Features.of_whole(whole.float(), codes), truth, backbone)
    if codes is None or not any(image.boxes for image in images):
        return examples, skipped
    _add_orientations([place for place in places.tolist() if _needs(images[place], photos[place], reader)], photos)
    boxes = _boxes(reader, [(images[place], photos[place]) for place in kept], examples, backbone)
    return Examples(concepts, examples.features, truth, boxes, backbone), skipped


def _needs(image: LabelledImage, photo: Photo, reader: PhotoReader) -> bool:
    return bool(image.boxes) and needs_orientation(image, photo.size, reader.box_frame)


def _add_orientations(places: list[int], photos: dict[int, Photo]) -> None:
    """A row does not keep how its photo was turned."""
    batches = read_batches([photos[place].source for place in places], DecodeOptions(8), 256, 2)
    for place, photo in zip(places, (photo for batch in batches for photo in batch.photos()), strict=True):
        if photo.error is None:
            photos[place] = photo


def _boxes(
    reader: PhotoReader, labelled: list[tuple[LabelledImage, Photo]], found: Examples, backbone: Backbone
) -> Boxes:
    """Each box's mean cell, from the codes."""
    columns, parts = {concept: column for column, concept in enumerate(found.concepts)}, []
    coding = backbone.coding(found.features.whole.shape[1])
    for start in range(0, len(labelled), _DECODED_AT_ONCE):
        some = slice(start, start + _DECODED_AT_ONCE)
        marked, concepts = reader.marked(labelled[some], columns, backbone)
        patches = coding.decode(found.features[some].codes)
        means = backbone.box_means(patches.shares, marked)
        parts.append(Boxes((means[:, None] @ patches.vectors[marked.owner])[:, 0], marked.owner + start, concepts))
    return Boxes(*map(torch.cat, zip(*parts, strict=True)))
