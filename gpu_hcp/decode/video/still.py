"""Turns a video's frame into a photo, as a player would show it."""

import io

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation
from PIL import Image

from gpu_hcp.decode import colour
from gpu_hcp.decode.video.container import Video
from gpu_hcp.decode.video.metadata import exif_of
from gpu_hcp.decode.video.packets import frame_at
from gpu_hcp.decode.video.shot import Shot

_QUALITY = 92
_MAX_STRETCH = 4
_MATRICES = {1: "ITU709", 4: "FCC", 5: "ITU601", 6: "ITU601", 7: "SMPTE240M", 9: "BT2020", 10: "BT2020"}
"""By their ITU-T H.273 codes."""
_TRANSPOSES = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
"""By the signs of a display matrix's a, b, c and d, which take (x, y) to (ax + cy, bx + dy)."""


def jpeg_of(video: Video, shot: Shot) -> bytes:
    """Return the shot's frame as a JPEG."""
    frame = frame_at(video, shot.frame)
    image = _upright(_square_pixels(_srgb(frame), video, frame), frame)
    out, comment = io.BytesIO(), f"{shot.start:.3f} to {shot.end:.3f} s"
    image.save(out, "JPEG", quality=_QUALITY, exif=exif_of(video), comment=comment)
    return out.getvalue()


def _srgb(frame: av.VideoFrame) -> Image.Image:
    # Players take an unmarked video for BT.709 if it is of high definition.
    is_hd = (frame.width >= 1280 or frame.height > 576) and not frame.format.name.startswith("yuvj")
    matrix = Colorspace[_MATRICES.get(frame.colorspace, "ITU709" if is_hd else "ITU601")]
    profile = colour.profile_of_code_points(frame.color_primaries, frame.color_trc)
    rgb = frame.reformat(
        format="rgb24",
        src_colorspace=matrix,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
        interpolation=Interpolation.BILINEAR,
        threads=1,
    )
    image = Image.fromarray(rgb.to_ndarray())
    convert = colour.conversion(profile, "RGB") if profile else None
    return convert(image) if convert else image


def _square_pixels(image: Image.Image, video: Video, frame: av.VideoFrame) -> Image.Image:
    """Stretch the width as the video says. Keep one field of an interlaced frame, as its two differ in time."""
    stretch = float(video.track.sample_aspect_ratio or 1)
    width = round(image.width * stretch) if 1 / _MAX_STRETCH <= stretch <= _MAX_STRETCH else image.width
    size = (max(width, 1), image.height)
    if frame.interlaced_frame:
        image = Image.fromarray(np.asarray(image)[::2])
    return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC)


def _upright(image: Image.Image, frame: av.VideoFrame) -> Image.Image:
    if (data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    matrix = np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]].astype(float)
    transpose = _TRANSPOSES.get(tuple(np.rint(matrix / (np.abs(matrix).max() or 1)).astype(int)))
    return image if transpose is None else image.transpose(transpose)
