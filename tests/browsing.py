"""For tests of pages."""

from PIL import Image

from clips import picture, write_clip
from tables import write_table

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;"
PHONE = {"width": 375, "height": 700}


def write_clip_and_table(folder, photo):
    """Write a clip whose second shot shows the photo from 1.2 to 3.2 s, and a table whose one row holds it."""
    clip = write_clip(folder / "clip.mp4", [picture(1, (128, 96)), Image.open(photo)], [1.2, 2])
    return clip, write_table(folder / "part.parquet", key=["a/b/c"], image=[photo.read_bytes()])


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
