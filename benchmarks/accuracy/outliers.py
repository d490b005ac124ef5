"""A report's outliers among OSR's outdoor scenes, after one indoor photo of ``everyday/`` is added for every hundred.

A photo counts as indoor if COCO's labels give it one of the things in ``INDOOR``.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.support.corpus import indexed
from benchmarks.support.harness import data_folder, finish, run_command
from gpu_hcp import Index

INDOOR = {"bed", "couch", "toilet", "oven", "sink", "tv", "laptop", "refrigerator", "microwave"}


def main() -> None:
    scenes = len(Index.open(indexed("osr"), "cpu"))
    labels = json.loads((data_folder() / "everyday/test.json").read_text())
    things = {category["id"] for category in labels["categories"] if category["name"] in INDOOR}
    indoor = {box["image_id"] for box in labels["annotations"] if box["category_id"] in things}
    names = sorted(image["file_name"] for image in labels["images"] if image["id"] in indoor)
    added = [str(data_folder() / "everyday/images" / name) for name in names[: round(scenes / 100)]]
    with TemporaryDirectory() as home:
        folder = shutil.copytree(indexed("osr"), Path(home, "mixed.idx"))
        Index.open(folder, "cpu").update(added)
        listed = run_command("report", folder, "--outliers", "--paths").out.splitlines()
    found = len(set(listed) & set(added))
    figures = {
        "scenes": scenes,
        "added": len(added),
        "added_and_listed": found,
        "added_and_listed_first": len(set(listed[: len(added)]) & set(added)),
        "scenes_listed": len(listed) - found,
    }
    finish("outliers", figures, [])


if __name__ == "__main__":
    main()
