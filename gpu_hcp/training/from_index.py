"""Builds training examples from the embeddings and patch codes that an index stores."""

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
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.training.dataset import PhotoReader, unreadable_error

_DECODED_AT_ONCE = 64


class EmbeddingSource(Protocol):
    """What training needs from an ``Index``, which belongs to a higher layer and cannot be imported here."""

    @property
    def model(self) -> Model: ...

    @property
    def regions(self) -> int: ...

    @property
    def listings(self) -> Listings: ...

    def paths_like(self, names: Sequence[str]) -> list[Path | None]:
        """Return, for each name, the indexed photo whose path ends most like it, or None."""

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """Return the ``embedding`` and any ``code`` column of up to ``count`` random rows."""

    def stored(self, sources: Sequence[Source]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the positions of the sources that have rows, and their ``embedding``, ``code`` and ``dimensions``."""


def indexed_examples(
    reader: PhotoReader, index: EmbeddingSource, concepts: list[str], backbone: Backbone
) -> tuple[Examples, list[Skipped]]:
    """Return examples for the labelled photos, and the photos that had to be skipped.

    Photos that the index lacks are read and encoded. Those that cannot be read are skipped.
    """
    images, listings = reader.labels.images, index.listings
    sources = [Source.of_file(image.path, listings) for image in images]
    positions, stored = index.stored(sources)
    order = positions.tolist()
    parts = [stored] if len(positions) else []
    photos: dict[int, Photo] = {}
    for position, size in zip(order, stored["dimensions"].tolist() if "dimensions" in stored else (), strict=False):
        photos[position] = Photo(sources[position], None, tuple(size))
    missing = np.delete(np.arange(len(images)), positions).tolist()
    missing_positions, skipped = iter(missing), list[Skipped]()
    model, to_read = index.model.untaught, [sources[position] for position in missing]
    for batch in model.score_batches(to_read, reader.reading, regions=index.regions, best=1) if to_read else ():
        for photo, position in zip(batch.photos(), missing_positions, strict=False):
            if photo.error is None:
                photos[position] = photo
                order.append(position)
            elif reader.strict or len(skipped) + 1 == len(images):
                raise unreadable_error(photo, reader.strict)
            else:
                skipped.append(Skipped(photo.source.name, photo.error))
        if len(batch):
            parts.append(batch.columns)
    kept, input_order = sorted(order), np.argsort(order)
    truth = torch.from_numpy(reader.labels.matrix(concepts)[kept]).to(reader.device)
    whole, codes = (
        beside(np.concatenate([part[name] for part in parts])[input_order], truth) if name in parts[0] else None
        for name in ("embedding", "code")
    )
    assert whole is not None
    examples = Examples.without_boxes(concepts, Features.of_whole(whole.float(), codes), truth, backbone)
    if codes is None or not any(image.boxes for image in images):
        return examples, skipped
    unknown_orientation = [
        position for position in positions.tolist() if _needs_orientation(images[position], photos[position], reader)
    ]
    _add_orientations(unknown_orientation, photos)
    boxes = _boxes(reader, [(images[position], photos[position]) for position in kept], examples, backbone)
    return Examples(concepts, examples.features, truth, boxes, backbone), skipped


def _needs_orientation(image: LabelledImage, photo: Photo, reader: PhotoReader) -> bool:
    return bool(image.boxes) and needs_orientation(image, photo.size, reader.box_frame)


def _add_orientations(positions: list[int], photos: dict[int, Photo]) -> None:
    """Read the EXIF orientation of the photos at ``positions`` from their files, as an index does not store it."""
    batches = read_batches([photos[position].source for position in positions], DecodeOptions(8), 256, 2)
    for position, photo in zip(positions, (photo for batch in batches for photo in batch.photos()), strict=True):
        if photo.error is None:
            photos[position] = photo


def _boxes(
    reader: PhotoReader, labelled: list[tuple[LabelledImage, Photo]], examples: Examples, backbone: Backbone
) -> Boxes:
    """Compute each labelled box's mean patch embedding from the patch codes."""
    columns, parts = {concept: column for column, concept in enumerate(examples.concepts)}, []
    coding = backbone.coding(examples.features.whole.shape[1])
    for start in range(0, len(labelled), _DECODED_AT_ONCE):
        chunk = slice(start, start + _DECODED_AT_ONCE)
        marked, concepts = reader.marked(labelled[chunk], columns, backbone)
        patches = coding.decode(examples.features[chunk].codes)
        means = backbone.box_means(patches.shares, marked)
        parts.append(Boxes((means[:, None] @ patches.vectors[marked.owner])[:, 0], marked.owner + start, concepts))
    return Boxes(*map(torch.cat, zip(*parts, strict=True)))
