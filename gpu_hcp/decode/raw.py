"""Decodes camera RAW through LibRaw: the embedded preview if that is large enough, and otherwise the sensor data."""

import ctypes
import io
from contextlib import suppress
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.formats import Tagged, check_pixels, tags_of
from gpu_hcp.decode.metadata import capture_of
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, Size, finished, square, upright_size
from gpu_hcp.decode.quiet import standard_error_muted
from gpu_hcp.decode.raw_ending import is_cut_short

# The EXIF orientation for each of LibRaw's flip values.
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
_MIN_PREVIEW_SIDE = 224
_SRGB_CURVE, _DARK_LEVEL = (2.4, 12.92), 160
_HEADER_BYTES = 1 << 18
_LARGEST_SQUARE = 2048
# The EXIF tags of the position, the GPS time, and the dates with their UTC offsets.
_CAPTURE_TAGS = (1, 2, 3, 4, 7, 29, 0x9003, 0x9004, 0x9011, 0x9012)


class RawFile(Tagged):
    """A camera RAW file. Its ``size`` is a placeholder, as LibRaw would need the whole file to find it."""

    format = "RAW"

    def read_header(self) -> Size:
        self.read_tags()
        self.stream.seek(0)
        start = self.stream.read(_HEADER_BYTES)
        if start.startswith(b"\0MRM") and (offset := start.find(b"\0TTW")) >= 0:
            self.info["exif"] = start[offset + 8 :]
        elif start[4:8] == b"ftyp":
            with suppress(Exception):  # Damaged metadata does not spoil the picture.
                self.info["exif"] = _canon_exif(start)
        return 1, 1

    def decoded(self, options: DecodeOptions) -> Decoded:
        import rawpy

        if is_cut_short(self.stream):
            raise InputError("the RAW file is truncated")
        _one_thread()
        try:
            with standard_error_muted(), rawpy.imread(io.BytesIO(self.content())) as raw:
                return _decode_raw(raw, options)
        except rawpy.LibRawUnsufficientMemoryError:
            raise MemoryError from None
        except rawpy.LibRawError as error:
            detail = error.args[0].decode() if error.args and isinstance(error.args[0], bytes) else error
            raise InputError(f"a damaged RAW file, or one that LibRaw does not know: {detail}") from None


def is_raw(stream: IO[bytes]) -> bool:
    """Return whether LibRaw can open the file."""
    import rawpy

    stream.seek(0)
    with suppress(rawpy.LibRawError), standard_error_muted(), rawpy.imread(stream):
        return True
    return False


def _decode_raw(raw: Any, options: DecodeOptions) -> Decoded:
    sizes = raw.sizes
    full, orientation = (sizes.width, sizes.height), _ORIENTATIONS[sizes.flip & 7]
    check_pixels((sizes.raw_width, sizes.raw_height))
    # The preview's size and orientation may not be the sensor's, so any windows are cut last, from a larger square.
    whole = options._replace(long_as_windows=False)
    if options.windows_of(full):
        whole = whole._replace(side=min(max(options.resized_size(full)), _LARGEST_SQUARE))
    decoded, is_upright = None, False
    with suppress(Exception):  # Without an intact preview there is still the sensor data.
        decoded = _preview(raw, whole, min(max(options.side, _MIN_PREVIEW_SIDE), *full))
    if decoded and decoded.pixels.any():
        # A few cameras rotate the preview themselves.
        is_upright = orientation >= 5 and (decoded.size[0] - decoded.size[1]) * (full[0] - full[1]) < 0
    else:
        with options.lock_for(full):
            developed = square(_demosaic(raw, min(full) >= 4 * options.side), whole._replace(apply_icc=True))
        decoded = developed._replace(capture=decoded.capture) if decoded else developed
    stored, turn = (upright_size(full, orientation), 1) if is_upright else (full, orientation)
    upright = finished(Image.fromarray(decoded.pixels), None, stored, turn, options)
    return upright._replace(orientation=orientation, capture=decoded.capture)


def _preview(raw: Any, options: DecodeOptions, min_side: int) -> Decoded:
    """Decode the preview in its stored orientation. One with a side under ``min_side`` gives metadata and no pixels."""
    data = raw.extract_thumb().data
    image = JpegImageFile(io.BytesIO(data)) if isinstance(data, bytes) else Image.fromarray(data.squeeze())
    size, capture = image.size, capture_of(image)
    check_pixels(size)
    if min(size) < min_side:
        return Decoded(np.zeros(0, np.uint8), size, 1, capture)
    image.getexif().pop(ExifTags.Base.Orientation, None)
    reduced = image.draft(None, (options.side, options.side))
    extent = reduced[1][2:] if reduced else None
    return square(image, options, size, extent)._replace(capture=capture)


def _demosaic(raw: Any, half_size: bool) -> np.ndarray:
    """Develop the sensor data to 8-bit sRGB or grey, in its stored orientation."""
    options = {"half_size": half_size, "use_camera_wb": True, "gamma": _SRGB_CURVE, "user_flip": 0}
    pixels = raw.postprocess(no_auto_bright=True, adjust_maximum_thr=0, **options)
    # Cameras expose for the highlights, and brighten afterwards.
    if np.percentile(pixels[::8, ::8], 99) < _DARK_LEVEL:
        pixels = raw.postprocess(**options)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _canon_exif(start: bytes) -> bytes:
    """Assemble the EXIF of a CR3 file, which keeps each EXIF directory as a TIFF in a separate box."""
    exif = Image.Exif()
    for box, directory in ((b"CMT2", ExifTags.IFD.Exif), (b"CMT4", ExifTags.IFD.GPSInfo)):
        if (offset := start.find(box)) >= 0:
            tags = tags_of(io.BytesIO(start[offset + 4 :]))
            exif[directory] = {tag: tags[tag] for tag in _CAPTURE_TAGS if tag in tags}
    return exif.tobytes()


def _one_thread() -> None:
    """Limit LibRaw to one thread. Its wheel bundles its own OpenMP, so no other library is affected."""
    import rawpy

    with suppress(OSError, AttributeError):
        ctypes.CDLL(rawpy._rawpy.__file__).omp_set_num_threads(1)
