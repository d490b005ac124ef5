"""A picture, what it should decode to, and files and ICC profiles that are written from their specifications."""

import io
import struct

import numpy as np
import tifffile
from PIL import Image

from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.pixels import DecodeOptions

SIDE = 32
_Y, _X = np.mgrid[:96, :128]
RGB = np.dstack([20 + 1.7 * _X, 20 + 2.3 * _Y, 128 + 100 * np.sin(_X / 25)]).astype(np.uint8)
LARGE = RGB.repeat(3, 0).repeat(3, 1)
GREY = (20 + _X + _Y).astype(np.uint8)
CLEAR_LEFT = np.where(_X < 64, 0, 255).astype(np.uint8)
ON_WHITE = np.where(CLEAR_LEFT[..., None], RGB, 255).astype(np.uint8)
DATE, TAKEN = "2024:06:30 18:05:09", "2024-06-30T18:05:09"
# How the upright picture is stored under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
# XYZ under D50 of red, green and blue.
SRGB = np.array([[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]])
P3 = np.array([[0.5151, 0.2412, -0.0011], [0.2920, 0.6922, 0.0419], [0.1571, 0.0666, 0.7841]])
ADOBE = np.array([[0.6097, 0.3111, 0.0195], [0.2053, 0.6257, 0.0609], [0.1492, 0.0632, 0.7446]])
PROPHOTO = np.array([[0.7977, 0.2880, 0.0], [0.1352, 0.7119, 0.0], [0.0313, 0.0001, 0.8249]])


def error(data, expected, **options):
    """The mean distance in levels from the block means of ``expected``, whose size it must have too."""
    found, (height, width) = decode(data, DecodeOptions(SIDE, **options)), expected.shape[:2]
    assert found.size == (width, height)
    return np.abs(found.pixels - expected.reshape(SIDE, height // SIDE, SIDE, width // SIDE, -1).mean((1, 3))).mean()


def saved(picture, kind, **options):
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def exif(orientation=1):
    fields = Image.Exif()
    fields[0x0112], fields[0x8769] = orientation, {0x9003: DATE}
    fields[0x8825] = {1: "N", 2: (48.0, 30.0, 0.0), 3: "W", 4: (2.0, 15.0, 0.0)}
    return fields.tobytes()


def light(pixels):
    shares = pixels / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)


def coded(primaries, gamma):
    """``RGB`` in another space, from 0 to 1."""
    return (light(RGB) @ SRGB @ np.linalg.inv(primaries)).clip(0, 1) ** (1 / gamma)


def levels(shares, dtype=np.uint8):
    return np.rint(shares * np.iinfo(dtype).max).astype(dtype)


def _fixed(values):
    return np.rint(np.multiply(values, 65536)).astype(">i4").tobytes()


def _profile(kind, space, connection, tags):
    d50 = _fixed((0.9642, 1, 0.8249))
    tags = {b"wtpt": b"XYZ \0\0\0\0" + d50} | tags
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    fields = (128 + len(table) + len(body), 0x02100000, kind, space, connection, b"acsp", d50)
    return struct.pack(">I4xI4s4s4s12x4s28x12s48x", *fields) + table + body


def _curve(gamma):
    return struct.pack(">4s4xIH", b"curv", 1, round(256 * gamma))


def rgb_profile(primaries, gamma):
    corners = {
        name: b"XYZ \0\0\0\0" + _fixed(xyz) for name, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True)
    }
    return _profile(b"mntr", b"RGB ", b"XYZ ", corners | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), _curve(gamma)))


def grey_profile(gamma):
    return _profile(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": _curve(gamma)})


def ink_profile():
    """Each ink takes away its share of one of sRGB's lights."""
    left = 1 - np.indices((2,) * 4).reshape(4, -1).T
    corners, ramps = np.rint(left[:, :3] * left[:, 3:] @ SRGB * 32768).astype(">u2").tobytes(), b"\0\0\xff\xff"
    start = struct.pack(">4s4x3Bx", b"mft2", 4, 3, 2) + _fixed(np.eye(3)) + struct.pack(">2H", 2, 2)
    return _profile(b"scnr", b"CMYK", b"XYZ ", {b"A2B0": start + ramps * 4 + corners + ramps * 3})


def psd(array, kind=3, version=1, packed=True, layers=0, resources=(), palette=b"", bits=None):
    """Return a Photoshop file whose composite image is ``array``. ``kind`` is the colour mode, and version 2 is PSB."""

    def sized(content, size=4):
        return len(content).to_bytes(size) + content

    planes = np.moveaxis(np.atleast_3d(array), 2, 0).astype(array.dtype.newbyteorder(">"))
    head = struct.pack(">4sH6xHIIHH", b"8BPS", version, *planes.shape, bits or 8 * array.itemsize, kind)
    named = b"".join(b"8BIM" + n.to_bytes(2) + b"\2ab\0" + sized(c) + bytes(len(c) % 2) for n, c in resources)
    layered = sized(struct.pack(">h", layers), 4 * version) if layers else b""
    rows = [(np.packbits(row) if bits == 1 else row).tobytes() for plane in planes for row in plane]
    if packed:
        import imagecodecs  # A machine that runs only the GPU's tests may lack it.

        rows = [imagecodecs.packbits_encode(row) for row in rows]
        rows = [len(row).to_bytes(2 * version) for row in rows] + rows
    return head + sized(palette) + sized(named) + sized(layered, 4 * version) + packed.to_bytes(2) + b"".join(rows)


XYZ_TO_SRGB = np.linalg.inv([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
DNG = [
    (50706, "B", 4, (1, 4, 0, 0)),
    (50721, "2i", 9, [part for value in XYZ_TO_SRGB.flat for part in (round(value * 10_000), 10_000)]),
    (50728, "2I", 3, (1,) * 6),
]


def raw(picture=LARGE, preview=None, orientation=1, marks=DNG, make="Maker", exposure=1.0, sensor=(), **options):
    y, x = np.indices(picture.shape[:2])
    mosaic = levels(exposure * light(picture)[y, x, y % 2 + x % 2], np.uint16)
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    tags = [(271, "s", 0, make), (272, "s", 0, "One"), (274, "H", 1, orientation), (36867, "s", 0, DATE), *marks]
    with tifffile.TiffWriter(stream := io.BytesIO()) as writer:
        if preview is not None:
            writer.write(preview, subfiletype=1, subifds=1, extratags=tags, metadata=None, rowsperstrip=999, **options)
        writer.write(
            mosaic, photometric="cfa", extratags=pattern + tags * (preview is None), metadata=None, **dict(sensor)
        )
    return stream.getvalue()
