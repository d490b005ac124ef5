"""Reads CVAT XML for images."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.documents import load_xml, place, root_tag
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.shapes import Outline, add_shape, declared_size

_CUBOID_CORNERS = [corner + face for corner in ("tl", "tr", "bl", "br") for face in "12"]


def recognises(start: bytes) -> bool:
    return root_tag(start) == b"annotations"


def read(path: Path, request: Request) -> Iterator[Entry | Skipped]:
    """Yield an entry for each image in the chosen splits, and a ``Skipped`` for each unusable image or shape."""
    root = load_xml(path)
    if (track := root.find("track")) is not None:
        raise InputError(f'{place(path, track)}: tracks belong to a video. Export as "CVAT for images"')
    images = [(image.get("subset", "").strip(), image) for image in root.iterfind("image")]
    chosen = request.splits.choose(path, (subset for subset, _ in images))
    for subset, image in images:
        if subset in chosen:
            yield from _read_image(path, image, subset)


def _read_image(path: Path, image: Element, subset: str) -> Iterator[Entry | Skipped]:
    if not image.get("name", "").strip():
        yield Skipped(place(path, image), "the image has no name")
        return
    size = declared_size(image.get("width"), image.get("height"))
    entry = Entry(place(path, image), image.attrib["name"], size=size, subset=subset)
    for shape in image:
        if not (concept := name_at(shape.get("label", ""), place(path, shape))):
            yield Skipped(place(path, shape), f"the <{shape.tag}> has no label")
        elif shape.get("outside") != "1":
            yield from add_shape(entry, concept, partial(_outline, shape), place(path, shape))
    yield entry


def _outline(shape: Element) -> Outline:
    """Return points, in pixels, whose bounds are the shape's axis-aligned bounding box."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [(left, top), (left + width, top + height)]
    if shape.tag == "cuboid":
        return [numbers("x" + corner, "y" + corner) for corner in _CUBOID_CORNERS]
    if shape.tag not in ("box", "ellipse"):
        # Polygons, polylines and points have a "points" attribute. A skeleton's are in its children, and a tag has
        # none.
        lists = (part.get("points", "") for part in shape.iter() if part.get("outside") != "1")
        return [point.split(",") for points in lists for point in points.split(";") if point.strip()]
    angle = math.radians(float(shape.get("rotation", 0)))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        half_width, half_height = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
        x, y, a, b = (x0 + x1) / 2, (y0 + y1) / 2, abs(x1 - x0) / 2, abs(y1 - y0) / 2
        half_width, half_height = a * cos + b * sin, a * sin + b * cos
    return [(x - half_width, y - half_height), (x + half_width, y + half_height)]
