"""Draws small labelled scenes whose concepts differ in colour, texture and place."""

import csv
import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 128, 96
# What may lie in the lower half of each kind of scene, with the chance that it does.
CATEGORIES = {
    "coast": {"sea": 1.0, "sand": 0.6, "boat": 0.5},
    "country": {"grass": 1.0, "tree": 0.7},
    "city": {"road": 1.0, "building": 0.9, "car": 0.5},
}
# Colour, the stripes' cycles per pixel across and down, and the box.
LOOKS = {
    "sky": ((130, 180, 240), (0, 0), (0, 0, 128, 44)),
    "sea": ((20, 70, 160), (0, 0.2), (0, 44, 128, 96)),
    "grass": ((60, 160, 50), (0.3, 0), (0, 44, 128, 96)),
    "road": ((80, 80, 80), (0.05, 0.05), (0, 44, 128, 96)),
    "sand": ((225, 200, 130), (0.1, -0.1), (0, 76, 128, 96)),
    "boat": ((240, 240, 240), (0.12, 0), (70, 36, 110, 60)),
    "tree": ((20, 80, 20), (0.2, 0.2), (14, 12, 50, 64)),
    "building": ((170, 90, 60), (0.1, 0), (10, 8, 62, 56)),
    "car": ((220, 20, 20), (0, 0.12), (74, 60, 116, 84)),
}


def draw(category, random):
    """A picture, and its concepts' boxes."""
    pixels, boxes = np.zeros((HEIGHT, WIDTH, 3)), {}
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    for concept, chance in ({"sky": 1.0} | CATEGORIES[category]).items():
        if random.random() < chance:
            colour, (across, down), box = LOOKS[concept]
            shift = random.integers(-6, 7, 2) * (box[2] - box[0] < WIDTH)
            x0, y0, x1, y1 = boxes[concept] = (np.array(box) + np.tile(shift, 2)).tolist()
            stripes = 30 * np.sin(2 * np.pi * (across * x + down * y) + random.random())
            pixels[y0:y1, x0:x1] = (stripes[..., None] + colour + random.normal(0, 8, 3))[y0:y1, x0:x1]
    pixels += random.normal(0, 3, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), boxes


def write_scenes(folder, train=60, test=24):
    """``images/``, COCO boxes in ``train.json`` and ``test.json``, and tags in ``train.csv``."""
    random, ids = np.random.default_rng(0), {concept: number for number, concept in enumerate(LOOKS)}
    (folder / "images").mkdir()
    for split, numbers in (("train", range(train)), ("test", range(train, train + test))):
        images, annotations, rows = [], [], [("image", "tags")]
        for number in numbers:
            category = list(CATEGORIES)[number % len(CATEGORIES)]
            picture, boxes = draw(category, random)
            name = f"{category}_{number:03}.jpg"
            picture.save(folder / "images" / name, quality=90)
            images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
            rows.append((name, ";".join(boxes)))
            for concept, (x0, y0, x1, y1) in boxes.items():
                box = {"category_id": ids[concept], "bbox": [x0, y0, x1 - x0, y1 - y0]}
                annotations.append({"id": len(annotations), "image_id": number, **box})
        categories = [{"id": number, "name": concept} for concept, number in ids.items()]
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"{split}.json").write_text(json.dumps(coco))
        with (folder / f"{split}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)


def dated(source, target, moment):
    """A copy whose EXIF says when it was taken, unless ``moment`` is None."""
    exif = Image.Exif()
    if moment:
        exif.get_ifd(0x8769)[0x9003] = moment
    target.parent.mkdir(parents=True, exist_ok=True)
    Image.open(source).save(target, exif=exif)
