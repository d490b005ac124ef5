"""``tag`` of one photo in 10,000 rows and in 1,000,000, from start to exit, and the export of that change."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import gpu_hcp
from benchmarks.support.altered_photos import name_of
from benchmarks.support.harness import CACHE, at_most, check, finish, run_command
from benchmarks.support.large_index import large_index

SIZES, ROUNDS = (10_000, 1_000_000), 7


def main() -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        copies, runs = {}, {size: [] for size in SIZES}
        for size in SIZES:
            index, photos = large_index(size)
            # An index's files never change, so a copy can share them.
            copy = shutil.copytree(index, Path(scratch, str(size)), copy_function=os.link, ignore=lambda *_: ["lock"])
            gpu_hcp.Index.open(copy).verify()  # Into the file cache.
            copies[size] = copy, photos
        for turn in range(ROUNDS):
            for size, (index, photos) in copies.items():
                photo, since = photos / name_of(size * turn // ROUNDS + 5), gpu_hcp.Index.open(index).generation
                tagging = run_command("tag", index, "boat", "--yes", photo)
                export = run_command("export", index, "--since", since)
                rows = list(map(json.loads, export.out.splitlines()))
                check([(row["image"], row["change"]) for row in rows] == [(str(photo), "updated")], "that row alone")
                check({"concept": "boat", "score": 1} in rows[0]["tags"], "the tag")
                runs[size].append((tagging.seconds, export.seconds, tagging.peak_bytes))
    names = "seconds", "export_seconds", "peak_bytes"
    figures = {size: dict(zip(names, np.median(own, 0), strict=True)) for size, own in runs.items()}
    ratio = figures[SIZES[1]]["seconds"] / figures[SIZES[0]]["seconds"]
    finish("tag", figures, [at_most("time in 1,000,000 rows beside that in 10,000", ratio, 2)])


if __name__ == "__main__":
    main()
