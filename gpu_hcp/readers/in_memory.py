"""Turns the images that a Python program holds into sources: PIL images, arrays, tensors, bytes and open files."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from gpu_hcp.readers.hashes import NO_HASH, content_hash_of
from gpu_hcp.readers.plain_files import MAX_FILE_BYTES
from gpu_hcp.readers.sources import Source

_CHANNELS = (1, 3, 4)


def is_image(item: object) -> bool:
    """Return whether ``item`` is an image in memory, or a batch of them as one array or tensor."""
    if isinstance(item, np.ndarray):
        return item.dtype.kind not in "OSU"  # Those are lists: of paths, of bytes, or of arrays of different shapes.
    return isinstance(item, Image.Image | bytes | bytearray | memoryview) or _is_tensor(item) or is_open_file(item)


def is_open_file(item: object) -> bool:
    return hasattr(item, "read") and not isinstance(item, io.TextIOBase | os.PathLike)


def as_inputs(images: Any) -> Iterable[Any]:
    """Return an iterable of inputs as it is, and a single input in a list."""
    is_single = isinstance(images, str | os.PathLike) or is_image(images) or not isinstance(images, Iterable)
    return [images] if is_single else images


def images_in(item: Any) -> Iterator[Any]:
    """Yield each image of a batch, [n, h, w, 3] or [n, 3, h, w], or else the one image that ``item`` is."""
    if _is_tensor(item):
        item = item.detach().cpu()
    yield from item if getattr(item, "ndim", 0) == 4 else [item]


def source_of(image: Any, name: str) -> Source:
    """Return the source for one image. If it cannot be used, it fails like a damaged file."""
    if is_open_file(image):
        try:
            with suppress(AttributeError, io.UnsupportedOperation):  # A socket or a pipe is read from where it is.
                image.seek(0)
            image = image.read()
        except (OSError, ValueError) as error:
            return Source(name, error=f"cannot read the file object: {error}")
    if isinstance(image, bytes | bytearray | memoryview):
        if len(image) > MAX_FILE_BYTES:
            return Source(name, error=f"it is over the limit of {MAX_FILE_BYTES >> 30} GiB")
        return Source(name, content=bytes(image))
    if _is_tensor(image):
        if str(image.dtype) != "torch.uint8":
            return Source(name, error=f"a tensor must be uint8, from 0 to 255, but this is {image.dtype}")
        image = image.detach().cpu().numpy()
    if isinstance(image, np.ndarray):
        image = _channels_last(image)
    if not isinstance(image, np.ndarray | Image.Image):
        return Source(name, error=f"{type(image).__name__} is no image. Give bytes, a PIL image, an array or a tensor")
    return Source(name, picture=image)


def content_hash_in_memory(source: Source) -> bytes:
    """Return the content hash of a file's bytes, or of an image's pixels and metadata. ``NO_HASH`` if it is damaged."""
    if source.content is not None:
        return content_hash_of(source.content)
    if isinstance(image := source.picture, np.ndarray):
        return content_hash_of(repr(image.shape).encode() + image.tobytes())
    with suppress(Exception):  # Damaged files make Pillow raise errors of almost every type.
        if image is not None:
            metadata = (image.info.get(name) for name in ("exif", "icc_profile", "transparency"))
            return content_hash_of(
                image.tobytes() + repr([image.mode, image.size, image.getpalette(), *metadata]).encode()
            )
    return NO_HASH


def _channels_last(array: np.ndarray) -> np.ndarray:
    """Turn [channels, h, w], as torchvision has images, into [h, w, channels], and drop a single channel's axis."""
    if array.ndim != 3:
        return array
    if array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = array.transpose(1, 2, 0)
    return array[..., 0] if array.shape[2] == 1 else array


def _is_tensor(item: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(item, torch.Tensor)
