"""Turns labelled photos into the features that a scorer learns from."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from gpu_hcp.core.arrays import Array
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.memory import AdaptiveBatchSize
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.decode.pixels import BILINEAR
from gpu_hcp.features.extractor import Extractor, Features
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.features.scorer import Boxes, Examples
from gpu_hcp.labels import LabelledImage, Labels, Skipped, upright_boxes
from gpu_hcp.labels.arff import BlobTable
from gpu_hcp.model.pipeline import filter_of, photo_batches
from gpu_hcp.readers import DEFAULT_LOADER, Batch, DecodeOptions, LoaderOptions, Photo, Source
from gpu_hcp.tagging.backbone import Backbone

MAX_BOXES = 32
"""At most this many of a photo's boxes are used, the largest first."""
SAMPLED_AT_ONCE = 32
"""This is small because the code that fits to a sample does not retry when memory runs out."""


@dataclass(frozen=True)
class PhotoReader:
    """Reads the photos of ``labels`` onto a device. With ``strict``, one that cannot be read is an error."""

    labels: Labels
    device: str
    seed: int = 0
    strict: bool = False
    reading: LoaderOptions = DEFAULT_LOADER
    box_frame: str = "upright"

    def examples(self, concepts: list[str], extractor: Extractor, regional: bool) -> tuple[Examples, list[Skipped]]:
        """Extract the features of every labelled photo. Return the examples, and the photos that could not be read.

        Labelled boxes get features too if the method is ``regional``, or if the backbone gives patch embeddings.
        """
        uses_boxes = regional or (isinstance(extractor, Backbone) and extractor.spec.grid)
        columns = {concept: column for column, concept in enumerate(concepts)} if uses_boxes else {}
        parts, boxes, skipped = [], [], []
        kept: list[int] = []
        rows = iter(range(len(self.labels.images)))
        in_chunks = AdaptiveBatchSize(self.device)

        def extract(pixels: Array, readable: list, first: int, chunk: slice) -> tuple[Features, Boxes]:
            regions, box_concepts = self.marked(readable[chunk], columns, extractor)
            features, marked = extractor.extract(Pictures.on(self.device, pixels[chunk]), regions)
            return features, Boxes(marked, regions.owner + first + chunk.start, box_concepts)

        for batch in self._batches(self.labels.images, extractor.side, "features", filter_of(extractor)):
            first, readable = len(kept), []
            for photo in batch.photos():
                row = next(rows)
                if photo.error is None:
                    kept.append(row)
                    readable.append((self.labels.images[row], photo))
                else:
                    skipped.append(Skipped(photo.source.name, photo.error))
            for features, marked in in_chunks(partial(extract, batch.pixels, readable, first), len(readable)):
                parts.append(features)
                boxes.append(marked)
        truth = torch.from_numpy(self.labels.matrix(concepts)[kept]).to(self.device)
        joined = Boxes(*map(torch.cat, zip(*boxes, strict=True))) if boxes else None
        if joined is None:
            return Examples.without_photos(concepts, extractor, self.device), skipped
        return Examples(concepts, Features.joined(parts), truth, joined, extractor), skipped

    def sample(self, side: int, count: int) -> Iterator[Pictures]:
        """Yield up to ``count`` randomly chosen photos in small batches, resized to ``side`` pixels square."""
        images = self.labels.images
        chosen = np.sort(np.random.default_rng(self.seed).permutation(len(images))[:count])
        for batch in self._batches([images[row] for row in chosen], side, "sampling"):
            for start in range(0, len(batch.pixels), SAMPLED_AT_ONCE):
                yield Pictures.on(self.device, batch.pixels[start : start + SAMPLED_AT_ONCE])

    def _batches(
        self, images: Sequence[LabelledImage], side: int, label: str, resample: int = BILINEAR
    ) -> Iterator[Batch]:
        """Yield decoded batches. Raise InputError if every photo fails or, with ``strict``, if any does."""
        sources = (Source.of_file(image.path) for image in images)
        batches = photo_batches(sources, DecodeOptions(side, resample), self.device, self.reading)
        failures: list[Photo] = []
        with closing(batches), progress_bar(label, len(images), self.reading.progress and bool(images)) as bar:
            for batch in batches:
                failures += [photo for photo in batch.photos() if photo.error is not None]
                if failures and (self.strict or len(failures) == len(images)):
                    raise unreadable_error(failures[0], self.strict)
                yield batch
                bar.update(batch.input_count)

    def marked(
        self, readable: list[tuple[LabelledImage, Photo]], columns: dict[str, int], extractor: Extractor
    ) -> tuple[Regions, torch.Tensor]:
        """Return the photos' labelled boxes in pixels of the extractor's input, and each box's concept, int64 [b].

        ``columns`` maps concepts to their positions. Boxes of other concepts are skipped.
        """
        rows = []
        for owner, (image, photo) in enumerate(readable):
            boxes = [box for box in upright_boxes(image, photo, self.box_frame) if box.concept in columns]
            boxes.sort(key=lambda box: (box.x0 - box.x1) * (box.y1 - box.y0))
            rows += [(*box[1:], owner, columns[box.concept]) for box in boxes[:MAX_BOXES]]
        table = torch.tensor(rows, dtype=torch.float64).reshape(-1, 6).to(self.device)
        top_left = (table[:, :2] * extractor.side).floor().clamp(0, extractor.side - 1)
        bottom_right = torch.maximum((table[:, 2:4] * extractor.side).ceil().clamp(max=extractor.side), top_left + 1)
        return Regions(torch.cat([top_left, bottom_right], 1).long(), table[:, 4].long()), table[:, 5].long()


def ready_made_examples(table: BlobTable, device: str) -> Examples:
    """Turn the blobs of an ARFF file into examples, which need no photos."""
    blobs, truth = (torch.from_numpy(part).to(device) for part in (table.blobs, table.truth))
    return Examples.without_boxes(table.concepts, Features.of_whole(blobs.float()), truth, None)


def unreadable_error(photo: Photo, strict: bool) -> InputError:
    """Return the error to raise when a photo that cannot be read stops training."""
    advice = "Correct it, or drop --strict to skip it" if strict else "No labelled photo can be read"
    return InputError(f"{photo.source.name}: {photo.error}. {advice}")
