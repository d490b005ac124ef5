"""Writes small videos."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

RATE = 10


def picture(seed: int, size: tuple[int, int] = (96, 64)) -> np.ndarray:
    """Return smooth patches of colour, which differ for each seed."""
    patches = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return np.asarray(Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC))


def write_clip(path: Path, pictures: Sequence, seconds_each: float | Sequence[float] = 1, **options) -> Path:
    """Write a clip that holds each picture, an RGB array or a Pillow image, for a while. See ``write_frames``."""
    images = [Image.fromarray(np.asarray(image)).convert("RGB") for image in pictures]
    size = (images[0].width // 2 * 2, images[0].height // 2 * 2)
    counts = np.rint(np.broadcast_to(seconds_each, len(images)) * options.get("rate", RATE)).astype(int)
    return write_frames(path, np.repeat([np.asarray(image.resize(size)) for image in images], counts, 0), **options)


def write_frames(
    path: Path,
    frames: Iterable[np.ndarray],
    *,
    rate: int = RATE,
    codec: str = "libx264",
    pixel_format: str = "yuv420p",
    key_interval: int = 12,
    timestamps: Sequence[int] | None = None,
    metadata: dict[str, str] | None = None,
    options: dict[str, str] | None = None,
    container_options: dict[str, str] | None = None,
    matrix: str = "ITU601",
    prepare=lambda track: None,
) -> Path:
    """Write RGB frames in the format of the path's extension. As on a phone, cuts get no key frames of their own.

    ``timestamps`` count in frames. ``prepare`` may change the track before anything is written.
    """
    defaults = {"libx264": {"sc_threshold": "0", "preset": "veryfast"}}.get(codec, {})
    with av.open(str(path), "w", container_options=container_options or {}) as container:
        container.metadata.update(metadata or {})
        track = container.add_stream(codec, rate, options={**defaults, "g": str(key_interval), **(options or {})})
        track.pix_fmt, track.codec_context.thread_count = pixel_format, 1
        for number, pixels in enumerate(frames):
            if not number:
                track.height, track.width = pixels.shape[:2]
                prepare(track)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(
                format=pixel_format, dst_colorspace=matrix, dst_color_range=track.codec_context.color_range or None
            )
            frame.pts, frame.time_base = timestamps[number] if timestamps else number, Fraction(1, rate)
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
    return path


def write_live_photo_clip(path: Path, pictures: Sequence, seconds_each: float = 3) -> Path:
    """Write a clip with the identifier that ties it to a Live Photo."""
    metadata = {"com.apple.quicktime.content.identifier": "0F1E2D3C-0000-4000-8000-123456789ABC"}
    return write_clip(
        path, pictures, seconds_each, metadata=metadata, container_options={"movflags": "use_metadata_tags"}
    )
