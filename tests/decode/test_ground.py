"""A light figure on a transparent ground is seen, and what is seen on white keeps its pixels."""

import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageDraw

from gpu_hcp.decode import pixels
from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.pixels import DecodeOptions, square
from sample_pictures import RGB, psd, saved

SIDE = 96
OPTIONS = DecodeOptions(SIDE)


def drawn(*shapes, size=192):
    image = Image.new("RGBA", (size, size))
    for name, *arguments, options in shapes:
        getattr(ImageDraw.Draw(image), name)(*arguments, **options)
    return image


def triangle(colour, **options):
    return "regular_polygon", (96, 96, 80), 3, {"fill": colour, **options}


def text(colour, place=(70, 70)):
    return "text", place, "Acme", {"fill": colour, "font_size": 44}


def disc(colour, box=(5, 70, 60, 125)):
    return "ellipse", box, {"fill": colour}


def cut_out(colours, shape):
    image = Image.fromarray(colours).convert("RGB").resize((192, 192))
    image.putalpha(drawn(shape).getchannel("A"))
    return image


def on(ground, image):
    whole = Image.alpha_composite(Image.new("RGBA", image.size, (ground,) * 3), image).convert("RGB")
    return np.asarray(whole.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3), int)


def keyed_png(samples, key):
    """Return a 16-bit PNG with a transparent colour."""
    png, chunk = cv2.imencode(".png", samples)[1].tobytes(), b"tRNS" + struct.pack(f">{len(key)}H", *key)
    return png[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]


def tiff(samples, **options):
    tifffile.imwrite(stream := io.BytesIO(), samples, **options)
    return stream.getvalue()


def heic(image):
    pillow_heif.from_pillow(image).save(stream := io.BytesIO(), quality=80)
    return stream.getvalue()


WHITE = drawn(triangle("white"))
MASK = np.asarray(WHITE)[..., 3]
DEEP = np.asarray(WHITE).astype("u2") * 257
FILES = {
    **{kind: lambda kind=kind: saved(WHITE, kind) for kind in ("PNG", "WEBP", "GIF", "TIFF", "AVIF")},
    **{mode: lambda mode=mode: saved(WHITE.convert(mode), "PNG") for mode in ("LA", "P")},
    "colour key": lambda: saved(WHITE.convert("RGB"), "PNG", transparency=(0, 0, 0)),
    "grey key": lambda: saved(MASK, "PNG", transparency=0),
    "1-bit key": lambda: saved(MASK > 0, "PNG", transparency=0),
    "16 bits": lambda: cv2.imencode(".png", DEEP)[1].tobytes(),
    "16-bit grey key": lambda: keyed_png(DEEP[..., 0].clip(1000), [1000]),
    "16-bit colour key": lambda: keyed_png(DEEP[..., :3].clip(0x8000), [0x8000] * 3),
    "16-bit TIFF": lambda: tiff(DEEP, photometric="rgb", extrasamples=["unassalpha"]),
    "premultiplied TIFF": lambda: tiff(DEEP[..., 2:], photometric="minisblack", extrasamples=["assocalpha"]),
    "HEIC": lambda: heic(WHITE),
    "JPEG XL": lambda: bytes(imagecodecs.jpegxl_encode(np.asarray(WHITE), effort=1)),
    "PSD": lambda: psd(np.dstack([np.full_like(MASK, 255)] * 3 + [MASK]), layers=-1),
    "indexed PSD": lambda: psd(MASK, 2, palette=bytes(range(256)) * 3, resources=[(1047, b"\0\0")]),
}
SHADING = (255 - np.hypot(*np.indices((192, 192)) - 80) * 0.5).astype("u1")
ROUNDED = "rounded_rectangle", (0, 0, 191, 191), 30, {"fill": "white"}
LIGHT = {
    "light grey": (80, drawn(triangle("lightgrey"))),
    "yellow": (80, drawn(triangle("yellow"))),
    "white and yellow": (80, drawn(text("white"), disc("gold"))),
    "text": (80, drawn(text("white"))),
    "a thin line": (80, drawn(("ellipse", (50, 50, 900, 900), {"outline": "#ddd"}), size=960)),
    "a watermark": (80, drawn(triangle((255, 255, 255, 90)))),
    "a stencil": (80, drawn(ROUNDED, disc((0, 0, 0, 0)))),
    "text beside an emblem": (80, drawn(text("white"), disc("red"))),
    "a figure with a red tip": (80, drawn(triangle("white"), disc("red", (76, 5, 116, 45)))),
    "white and black": (128, drawn(text("white"), disc("black"))),
}
SEEN_ON_WHITE = {
    "black": drawn(triangle("black")),
    "red": drawn(triangle("red")),
    "yellow beside black": drawn(text("black"), disc("yellow")),
    "outlined": drawn(triangle("white", outline="black", width=4)),
    "a sticker": drawn(triangle("blue", outline="white", width=12)),
    "a badge": drawn(disc("white", (5, 5, 187, 187)), text("black", (40, 70))),
    "a cut-out photo": cut_out(RGB, triangle("white")),
    "a shaded white object": cut_out(SHADING, disc("white", (20, 20, 170, 170))),
    "rounded corners": cut_out(RGB, ROUNDED),
    "a page with rounded corners": drawn(ROUNDED, ("text", (20, 20), "Note", {"fill": "grey"})),
    "nothing": drawn(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_white_figure_is_put_on_dark_grey(name):
    assert np.abs(decode(FILES[name](), OPTIONS).pixels - on(80, WHITE)).mean() < 1


def test_so_is_an_array_and_a_huge_picture(monkeypatch):
    assert np.abs(square(np.asarray(WHITE), OPTIONS).pixels - on(80, WHITE)).max() <= 1
    monkeypatch.setattr(pixels, "LARGE_PIXELS", 1000)
    monkeypatch.setattr(pixels, "_BAND_PIXELS", 5000)
    for kind in ("PNG", "WEBP", "colour key", "16-bit colour key"):
        assert np.abs(decode(FILES[kind](), OPTIONS).pixels - on(80, WHITE)).mean() < 1


@pytest.mark.parametrize("name", LIGHT)
def test_other_light_figures(name):
    ground, image = LIGHT[name]
    assert np.abs(square(image, OPTIONS).pixels - on(ground, image)).max() <= 3


@pytest.mark.parametrize("name", SEEN_ON_WHITE)
def test_what_is_seen_on_white_stays_there(name):
    np.testing.assert_array_equal(square(SEEN_ON_WHITE[name], OPTIONS).pixels, on(255, SEEN_ON_WHITE[name]))
