"""Measures the quality flags that ``gpu-hcp index`` gives, on real blur, on ordinary photos and on generated pictures.

Blur is compared with cleanvision's. The thresholds were chosen with ``--split train``. ``--also drawing=FOLDER`` adds a
folder of pictures that should all get that flag.
"""

import json
import random
import tempfile
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.support.corpus import labels
from benchmarks.support.drawn_pictures import drawn
from benchmarks.support.harness import above, at_least, at_most, data_folder, finish, run_command
from benchmarks.support.spoiled_photos import exposed, with_soft_background

EACH = 180
ORDINARY_EACH = 250
DRAWN = {"document": (0, 1, 2), "screenshot": (3, 4, 5), "drawing": (7, 8), "blank": (9,)}
"""For each flag, the last digits of the numbers of the ``drawn`` pictures that should get it."""
FIRST_DRAWN = {"train": 1000, "test": 5000}
NIGHT_BRIGHTNESS = 0.2


def real_photos(split: str) -> dict[str, list[Path]]:
    """Return the real photos by group. Every second photo of ``blur/`` is for training."""
    blur = sorted((data_folder() / "blur").glob("*/*.jpg"))[split == "test" :: 2]
    groups = {name: [path for path in blur if path.parent.name == name] for name in ("blurry", "sharp")}
    ordinary = {name: [each.path for each in labels(name, split).images] for name in ("everyday", "osr", "corel5k")}
    lines = (data_folder() / f"flickr8k/{split}.jsonl").read_text("utf-8").splitlines()
    ordinary["flickr8k"] = [data_folder() / "flickr8k" / json.loads(line)["image"] for line in lines]
    return groups | {f"ordinary {name}": at_most_of(paths, ORDINARY_EACH) for name, paths in ordinary.items()}


def at_most_of(paths: list[Path], count: int) -> list[Path]:
    return random.Random(0).sample(paths, min(count, len(paths)))


def generated(split: str, photos: list[Path]) -> Iterator[tuple[str, Image.Image]]:
    """Yield generated pictures, each with its group."""
    for flag, digits in DRAWN.items():
        for number in range(EACH):
            tens, position = divmod(number, len(digits))
            yield f"generated {flag}", drawn(FIRST_DRAWN[split] + 10 * tens + digits[position])
    chance = np.random.default_rng(FIRST_DRAWN[split])
    for photo in map(Image.open, photos[:EACH]):
        yield "generated dark", exposed(photo, -chance.uniform(5, 8), chance)
        yield "generated overexposed", exposed(photo, chance.uniform(3, 5), chance)
        yield "soft background", with_soft_background(photo, chance)


def indexed_rows(groups: dict[str, list[Path]], folder: Path, preset: str) -> dict[str, list[dict]]:
    """Index all the pictures, and return each group's exported rows in its own order."""
    (folder / "list.txt").write_text("".join(f"{path}\n" for paths in groups.values() for path in paths))
    run_command("index", f"@{folder / 'list.txt'}", "--out", folder / "index", "--preset", preset)
    rows = {row["image"]: row for row in map(json.loads, run_command("export", folder / "index").out.splitlines())}
    return {name: [rows[str(path)] for path in paths] for name, paths in groups.items()}


def shares(rows: list[dict]) -> dict[str, float]:
    """Return the number of rows, and the share of them that have any flag, and each flag."""
    counts = Counter(flag for row in rows for flag in row["flags"]) | Counter(
        any=sum(bool(row["flags"]) for row in rows)
    )
    return {"pictures": len(rows), "any": 0.0} | {flag: count / len(rows) for flag, count in counts.items()}


def blur_figures(groups: dict[str, list[Path]], rows: dict[str, list[dict]]) -> dict[str, dict[str, float]]:
    from cleanvision import Imagelab

    files, ours = list(map(str, groups["blurry"] + groups["sharp"])), rows["blurry"] + rows["sharp"]
    truth = np.arange(len(files)) < len(groups["blurry"])
    lab = Imagelab(filepaths=files, verbose=False)
    lab.find_issues({"blurry": {}}, n_jobs=1, verbose=False)
    theirs = lab.issues.loc[files]
    results = {
        # A blank picture has no sharpness.
        "gpu-hcp": ([row["sharpness"] or 0 for row in ours], ["blurry" in row["flags"] for row in ours]),
        "cleanvision": (theirs["blurry_score"], theirs["is_blurry_issue"]),
    }
    return {
        name: {"auc": roc_auc_score(~truth, sharpness), "f1": f1_score(truth, flagged)}
        for name, (sharpness, flagged) in results.items()
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=FIRST_DRAWN, default="test")
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--also", action="append", default=[], metavar="FLAG=FOLDER")
    args = parser.parse_args()
    groups = real_photos(args.split)
    for flag, _, folder in (text.partition("=") for text in args.also):
        groups[f"real {flag}"] = sorted(Path(folder).resolve().iterdir())
    with tempfile.TemporaryDirectory() as name:
        for number, (group, picture) in enumerate(generated(args.split, groups["ordinary everyday"])):
            picture.save(path := Path(name, f"{number}.jpg"), quality=90)
            groups.setdefault(group, []).append(path)
        rows = indexed_rows(groups, Path(name), args.preset)
    ordinary = [row for group in rows if group.startswith("ordinary") for row in rows[group]]
    rows |= {"ordinary": ordinary, "night": [row for row in ordinary if row["brightness"] < NIGHT_BRIGHTNESS]}
    flagged, blur = {group: shares(each) for group, each in rows.items()}, blur_figures(groups, rows)
    targets = [
        at_least("AUC on real blur", blur["gpu-hcp"]["auc"], 0.9),
        above("AUC on real blur, against cleanvision", blur["gpu-hcp"]["auc"], blur["cleanvision"]["auc"]),
        at_least("F1 on real blur", blur["gpu-hcp"]["f1"], 0.8),
        at_most("ordinary photos with any flag", flagged["ordinary"]["any"], 0.05),
        *(
            at_least(f"generated pictures flagged {flag}", flagged[f"generated {flag}"].get(flag, 0), 0.95)
            for flag in ("screenshot", "document", "dark", "blank")
        ),
    ]
    is_default = (args.preset, args.split) == ("balanced", "test")
    name = "quality" if is_default else f"quality_{args.preset}_{args.split}"
    finish(name, {"split": args.split, "blur": blur, "flagged": flagged}, targets, peers=("cleanvision",))


if __name__ == "__main__":
    main()
