"""Decodes JPEG XL, either as a bare codestream or in its container."""

from contextlib import suppress

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.containers import box_metadata, boxes
from gpu_hcp.decode.formats import ExternalFormat
from gpu_hcp.decode.jxl_header import parse_header
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, Size
from gpu_hcp.decode.samples import Samples, square_samples


class JxlFile(ExternalFormat):
    """A JPEG XL file, of which the first frame is decoded."""

    format = "JXL"

    def read_header(self) -> Size:
        self._data = self.content()
        self._header = parse_header(self._read_container() if self._data[4:8] == b"JXL " else self._data)
        return self._header.size

    def decoded(self, options: DecodeOptions) -> Decoded:
        import imagecodecs

        header = self._header
        if header.is_cmyk:
            raise InputError("a JPEG XL in CMYK is not read; save it as RGB")
        with options.lock_for(self.size):
            try:
                stored = imagecodecs.jpegxl_decode(self._data, index=0, keeporientation=True, numthreads=1)
            except imagecodecs.JpegxlError as error:
                raise OSError("truncated" if "NEED_MORE_INPUT" in str(error) else str(error)) from None
            # A grey image with extra channels and no alpha is returned as [channels, height, width].
            is_planar = stored.ndim == 3 and header.is_grey and not header.has_alpha
            planes = list(stored if is_planar else np.moveaxis(np.atleast_3d(stored), 2, 0))
            mode = "L" if header.is_grey else "RGB"
            white = 1 if stored.dtype.kind == "f" else 2**header.bits - 1
            samples = Samples(
                planes[: len(mode)],
                mode,
                white,
                [(0, white)] * len(mode),
                alpha=planes[-1] if header.has_alpha else None,
                premultiplied=header.is_premultiplied,
                profile=header.profile,
            )
            # libjxl may return linear light for any image, so the profile is applied whatever the options say.
            return square_samples(samples, header.orientation, options._replace(apply_icc=True))

    def _read_container(self) -> bytes:
        """Put the container's EXIF and XMP into ``info``, and return its codestream, up to any damaged box."""
        parts = []
        with suppress(InputError):
            for box in boxes(self.stream):
                if box.name == b"jxlc":
                    parts.append(self._data[box.start : box.end])
                elif box.name == b"jxlp":  # One part of the codestream, after its sequence number.
                    parts.append(self._data[box.start + 4 : box.end])
                with suppress(InputError):  # Damaged metadata does not spoil the picture.
                    if metadata := box_metadata(self.stream, box):
                        kind, content = metadata
                        self.info[kind] = content
        return b"".join(parts)
