"""Writes an index's photos and their tags to a new folder, in the format of another tool."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass

from gpu_hcp.collection import Index
from gpu_hcp.core.errors import InputError
from gpu_hcp.export.datasets import imagefolder, label_studio
from gpu_hcp.export.datasets.image_files import ImageFile, write_images
from gpu_hcp.export.datasets.new_folder import new_folder
from gpu_hcp.index.exported_photos import IndexedPhoto
from gpu_hcp.search.listing import REMOVED


@dataclass
class Counts:
    """How many photos were ``exported``, how many of those were ``converted`` to JPEG, and how many ``failed``."""

    exported: int = 0
    converted: int = 0
    failed: int = 0


def write_dataset(
    index: Index,
    photos: Iterable[IndexedPhoto],
    out: str,
    format_name: str,
    boxes: bool,
    on_failure: Callable[[str, str], object],
    on_photo: Callable[[], object],
) -> Counts:
    """Write the photos to the folder ``out``, which must be new or empty.

    Args:
        index: The index that the photos are from.
        photos: A result of ``Index.annotations``. Removed photos are ignored.
        out: The folder.
        format_name: ``imagefolder`` or ``label-studio``.
        boxes: Whether the photos have boxes.
        on_failure: Called with the name of each photo that cannot be read or has changed, and the reason.
        on_photo: Called after each photo that is written.

    Raises:
        InputError: If the folder is not empty, or there is no photo to write.
        StorageError: If the folder cannot be written. After any error it is as it was before.
    """
    counts, for_label_studio = Counts(), format_name == "label-studio"

    def fail(image: str, reason: str) -> None:
        counts.failed += 1
        on_failure(image, reason)

    def written() -> Generator[tuple[IndexedPhoto, ImageFile]]:
        present = (photo for photo in photos if photo.change != REMOVED)
        for photo, file in write_images(present, folder, index.listings, for_label_studio, fail):
            counts.exported += 1
            counts.converted += file.is_converted
            on_photo()
            yield photo, file

    # Closing the generator stops the workers before an unfinished folder is removed.
    with new_folder(out) as folder, closing(written()) as files:
        if for_label_studio:
            label_studio.write_config(folder, index.ask(lambda _, model: model.concepts), boxes)
            label_studio.write_tasks(folder, files, os.path.basename(os.path.abspath(out)))
        else:
            imagefolder.write_metadata(folder, files, boxes)
        if not counts.exported:
            cause = "none of the photos could be read" if counts.failed else "there is no photo to export"
            raise InputError(f"{cause}, so {out} was not written")
    return counts
