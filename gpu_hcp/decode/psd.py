"""Decodes the composite image of a Photoshop file, PSD or PSB.

Pillow reads neither PSB nor 16 bits, and mistakes a saved selection for transparency.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.colour import BT_709, LINEAR, profile_of_code_points
from gpu_hcp.decode.containers import photoshop_resources
from gpu_hcp.decode.formats import ExternalFormat
from gpu_hcp.decode.pixels import Decoded, DecodeOptions, Size
from gpu_hcp.decode.samples import Samples, square_samples

_HEADER = struct.Struct(">4xH6xHIIHH")
_BITMAP, _INDEXED = 0, 2
# A duotone is stored as grey.
_MODES = {_BITMAP: "L", 1: "L", _INDEXED: "L", 3: "RGB", 4: "CMYK", 8: "L", 9: "LAB"}
_TYPES = {1: "u1", 8: "u1", 16: ">u2", 32: ">f4"}
_INFO = {1039: "icc_profile", 1058: "exif", 1060: "xmp"}
_VERSION_INFO, _TRANSPARENT_INDEX = 1057, 1047
_RAW, _PACKBITS = 0, 1


class PsdFile(ExternalFormat):
    """A Photoshop file. Its layers are skipped."""

    format = "PSD"

    def read_header(self) -> Size:
        self._version, self._channels, height, width, self._bits, self._colour_mode = _HEADER.unpack(
            self._read(_HEADER.size)
        )
        self._palette = self._read(self._read_integer(4))
        self.info["photoshop"] = resources = dict(_resources(self._read(self._read_integer(4))))
        self.info |= {name: resources[number] for number, name in _INFO.items() if number in resources}
        self._layers_offset = self.stream.tell()
        return width, height

    def decoded(self, options: DecodeOptions) -> Decoded:
        if self.info["photoshop"].get(_VERSION_INFO, b"")[4:5] == b"\0":
            raise InputError("it has layers but no composite picture; save it with Maximize Compatibility")
        mode = _MODES.get(self._colour_mode)
        if mode is None or self._bits not in _TYPES or self._channels < len(mode):
            raise InputError("its colour mode is not read; save it as RGB")
        with options.lock_for(self.size):
            return square_samples(self._samples(mode), 1, options)

    def _samples(self, mode: str) -> Samples:
        self.stream.seek(self._layers_offset)
        length = self._read_integer(4 * self._version)
        end = self.stream.tell() + length
        # A negative number of layers says that the first extra channel is transparency.
        has_layers = length > 4 * self._version and self._read_integer(4 * self._version) > 0
        has_alpha = has_layers and self._read_integer(2) >= 1 << 15
        self.stream.seek(end)
        uses_alpha = has_alpha and mode in ("L", "RGB") and self._channels > len(mode)
        planes = list(self._planes(len(mode) + 1 if uses_alpha else len(mode)))
        white, profile = 1 if self._bits in (1, 32) else 2**self._bits - 1, self.info.get("icc_profile")
        alpha = planes.pop() if uses_alpha else None
        if alpha is not None and alpha.any():
            # Photoshop has put the composite on white, but not every other writer has. Taking the white away again
            # leaves premultiplied colours.
            background = white - alpha
            planes = [np.maximum(plane, background) - background for plane in planes]
        elif alpha is not None:
            planes = [np.full_like(plane, white) for plane in planes]
        if self._colour_mode == _INDEXED:
            table = np.frombuffer(self._palette, np.uint8, 768).reshape(3, 256).copy()
            if index := self.info["photoshop"].get(_TRANSPARENT_INDEX):
                alpha = (planes[0] != index[1]) * np.uint8(255)
                table[:, index[1]] = 0 if alpha.any() else 255
            planes, mode = [row[planes[0]] for row in table], "RGB"
        if self._bits == 32 and not (profile and mode == "RGB"):
            planes, mode, profile = (planes * 3)[:3], "RGB", profile_of_code_points(BT_709, LINEAR)
        inverted = self._colour_mode == _BITMAP or mode == "CMYK"
        return Samples(planes, mode, white, [(0, white)] * len(planes), inverted, alpha, True, profile)

    def _planes(self, count: int) -> Iterator[np.ndarray]:
        """Yield the composite's first ``count`` channels, each [height, width]."""
        (width, height), compression = self.size, self._read_integer(2)
        size = height * -(-width * self._bits // 8)
        if compression not in (_RAW, _PACKBITS):
            raise InputError("its composite picture has a compression that is not read")
        lengths = [size] * count
        if compression == _PACKBITS:
            rows = np.frombuffer(self._read(self._channels * height * 2 * self._version), f">u{2 * self._version}")
            lengths = rows.reshape(-1, height).sum(1)[:count].tolist()
        for length in lengths:
            data = self._read(length)
            if compression == _PACKBITS:
                import imagecodecs

                data = bytes(imagecodecs.packbits_decode(data, out=size))
            plane = np.frombuffer(data, _TYPES[self._bits], size * 8 // max(self._bits, 8)).reshape(height, -1)
            yield np.unpackbits(plane, 1, width) if self._bits == 1 else plane

    def _read(self, size: int) -> bytes:
        offset = self.stream.tell()
        if offset + size > self.stream.seek(0, io.SEEK_END):
            raise InputError("the file is truncated")
        self.stream.seek(offset)
        return self.stream.read(size)

    def _read_integer(self, size: int) -> int:
        return int.from_bytes(self._read(size))


def _resources(block: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the id and the content of each image resource, up to any damage."""
    with suppress(InputError):
        for name, start, end in photoshop_resources(block):
            yield int.from_bytes(name[4:]), block[start:end]
