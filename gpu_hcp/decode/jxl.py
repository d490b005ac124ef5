"""JPEG XL, bare or in its container."""

import ctypes
import struct
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.containers import box_metadata, boxes
from gpu_hcp.decode.formats import ExternalFormat
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, Size
from gpu_hcp.decode.samples import Samples, square_samples

_BASIC_INFO, _COLOUR_ENCODING, _NEEDS_MORE, _OF_THE_PIXELS = 0x40, 0x100, 2, 1
# The fields of JxlBasicInfo that ``_Header`` starts with.
_INFO, _INFO_BYTES = struct.Struct("=4x3I32x2I4xI4xI"), 512


class _Header(NamedTuple):
    width: int
    height: int
    bits: int
    orientation: int
    bands: int
    alpha_bits: int
    premultiplied: int
    profile: bytes


class JxlFile(ExternalFormat):
    format = "JXL"

    def read_header(self) -> Size:
        self._data = self.content()
        self._header = _header(self._data)
        if self._data[4:8] == b"JXL ":
            with suppress(InputError):  # Damaged metadata does not spoil the picture.
                for box in boxes(self.stream):
                    if metadata := box_metadata(self.stream, box):
                        kind, content = metadata
                        self.info[kind] = content
        return self._header.width, self._header.height

    def decoded(self, options: DecodeOptions) -> Decoded:
        import imagecodecs

        header = self._header
        if header.profile[16:20] == b"CMYK":
            raise InputError("a JPEG XL in CMYK is not read; save it as RGB")
        with options.lock_for(self.size):
            try:
                stored = imagecodecs.jpegxl_decode(self._data, index=0, keeporientation=True, numthreads=1)
            except imagecodecs.JpegxlError as error:
                raise OSError("truncated" if "NEED_MORE_INPUT" in str(error) else str(error)) from None
            # Grey comes as planes if it has extra channels and no alpha.
            separate = stored.ndim == 3 and header.bands == 1 and not header.alpha_bits
            planes = list(stored if separate else np.moveaxis(np.atleast_3d(stored), 2, 0))
            white = 1 if stored.dtype.kind == "f" else 2**header.bits - 1
            samples = Samples(
                planes[: header.bands],
                "L" if header.bands == 1 else "RGB",
                white,
                [(0, white)] * header.bands,
                alpha=planes[-1] if header.alpha_bits else None,
                premultiplied=bool(header.premultiplied),
                profile=header.profile,
            )
            # libjxl may give linear light for any picture, so its samples mean nothing without their profile.
            return square_samples(samples, header.orientation, options._replace(apply_icc=True))


@cache
def _libjxl() -> ctypes.CDLL:
    """imagecodecs gives neither the size before decoding nor the colour space, so its libjxl is asked."""
    from imagecodecs import _jpegxl

    library = ctypes.CDLL(_jpegxl.__file__)
    library.JxlDecoderCreate.restype = ctypes.c_void_p
    return library


def _header(data: bytes) -> _Header:
    library, info, size = _libjxl(), ctypes.create_string_buffer(_INFO_BYTES), ctypes.c_size_t()
    decoder = ctypes.c_void_p(library.JxlDecoderCreate(None))
    if not decoder:
        raise MemoryError
    try:
        library.JxlDecoderSetKeepOrientation(decoder, 1)
        library.JxlDecoderSubscribeEvents(decoder, _BASIC_INFO | _COLOUR_ENCODING)
        library.JxlDecoderSetInput(decoder, data, ctypes.c_size_t(len(data)))
        for event in (_BASIC_INFO, _COLOUR_ENCODING):
            if (status := library.JxlDecoderProcessInput(decoder)) != event:
                raise OSError("truncated" if status == _NEEDS_MORE else "the JPEG XL header is not valid")
        library.JxlDecoderGetBasicInfo(decoder, info)
        library.JxlDecoderGetICCProfileSize(decoder, _OF_THE_PIXELS, ctypes.byref(size))
        profile = ctypes.create_string_buffer(size.value)
        library.JxlDecoderGetColorAsICCProfile(decoder, _OF_THE_PIXELS, profile, size)
    finally:
        library.JxlDecoderDestroy(decoder)
    return _Header._make([*_INFO.unpack_from(info), profile.raw])
