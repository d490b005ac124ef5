"""Very long pictures with known contents, which are joined from the photos of one split."""

import json
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.support.harness import data_folder

BREADTH = 384
"""A picture's shorter side, in pixels."""
PROMINENT = 0.1
"""The fraction of its photo that a box must cover for its word to count as shown."""
_TEXT = "Posted two hours ago. See all 14 comments, or share this."


class Labelled(NamedTuple):
    """A picture, the words that are prominent in it, and all words that are labelled in it."""

    image: Image.Image
    prominent: set[str]
    present: set[str]


def joined(kind: str, ratio: float, split: str, random: np.random.Generator) -> Labelled:
    """Return a ``screenshot`` of a feed, a ``strip`` of photos, a ``panorama`` of alike scenes, or a ``banner``."""
    if kind == "banner":
        return _banner(ratio, split, random)
    photos, is_tall = _photos("osr" if kind == "panorama" else "everyday", split), kind == "screenshot"
    names = list(photos)
    if kind == "panorama":
        category = random.choice(names).split("_")[0]
        names = [name for name in names if name.startswith(category)]
    length, count = round(ratio * BREADTH), max(2, round(ratio / (1.3 if kind == "strip" else 1)))
    whole = Labelled(Image.new("RGB", (BREADTH, length) if is_tall else (length, BREADTH), "white"), set(), set())
    step = -(-length // count)
    for number, name in enumerate(random.choice(names, count, replace=False)):
        image = Image.open(data_folder() / ("osr" if kind == "panorama" else "everyday") / "images" / name)
        if is_tall:
            whole.image.paste(image.resize((BREADTH - 24, step - 100)), (12, number * step + 12))
            ImageDraw.Draw(whole.image).text((12, (number + 1) * step - 76), f"{_TEXT}\n" * 3, "black", font_size=13)
        else:
            whole.image.paste(image.resize((step, BREADTH)), (number * step, 0))
        whole.present.update(word for word, _ in photos[name])
        whole.prominent.update(word for word, box in photos[name] if box[2] * box[3] >= PROMINENT)
    return whole


def _banner(ratio: float, split: str, random: np.random.Generator) -> Labelled:
    """Cut a band out of one photo, through the middle of its largest thing."""
    photos = _photos("everyday", split)
    name = random.choice([name for name, boxes in photos.items() if max(b[2] * b[3] for _, b in boxes) >= PROMINENT])
    image = Image.open(data_folder() / "everyday/images" / name).convert("RGB")
    word, box = max(photos[name], key=lambda each: each[1][2] * each[1][3])
    height = round(image.width / ratio)
    top = int(np.clip((box[1] + box[3] / 2) * image.height - height / 2, 0, image.height - height))
    return Labelled(image.crop((0, top, image.width, top + height)), {word}, {word for word, _ in photos[name]})


@cache
def _photos(dataset: str, split: str) -> dict[str, list[tuple[str, np.ndarray]]]:
    """Map each file's name to its words and their boxes, as fractions of the photo."""
    coco = json.loads((data_folder() / dataset / f"{split}.json").read_text())
    words, images = ({each["id"]: each for each in coco[part]} for part in ("categories", "images"))
    photos = defaultdict(list)
    for label in coco["annotations"]:
        image = images[label["image_id"]]
        box = np.divide(label["bbox"], [image["width"], image["height"]] * 2)
        photos[image["file_name"]].append((words[label["category_id"]]["name"], box))
    return dict(photos)
