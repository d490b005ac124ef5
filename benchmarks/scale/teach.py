"""Times ``teach`` on 1,000,000 rows against a ``rescore``, each from start to exit.

A rescore of the built-in words is slow and linear in the rows, so it is run on 100,000 rows and extrapolated.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import gpu_hcp
from benchmarks.support.harness import CACHE, at_most, check, finish, run_command
from benchmarks.support.large_index import large_index

ROWS, RESCORED = 1_000_000, 100_000


def linked(count: int, scratch: str) -> Path:
    """Return a copy of a large index made of hard links, which is safe because an index's files never change."""
    return shutil.copytree(
        large_index(count)[0], Path(scratch, str(count)), copy_function=os.link, ignore=lambda *_: ["lock"]
    )


def main() -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder, figures = linked(ROWS, scratch), {}
        hits = gpu_hcp.Index.open(folder).search(with_concepts="boat", top=10)
        yes, no = [hit.image for hit in hits[:5]], [hit.image for hit in hits[5:]]
        gpu_hcp.Index.open(folder).verify()  # Warm the file cache.
        gpu_hcp.Index.open(folder).search(text="a boat")  # Keep the one-off conversion of the text tower untimed.
        for what, words in {
            "new": ("our boat", "--yes", *yes),
            "with no photos": ("our boat", "--no", *no),
            "correction": ("boat", "--yes", *yes, "--no", *no),
            "forget": ("boat", "--forget"),
        }.items():
            run = run_command("teach", folder, *words)
            check(json.loads(run.out)["matches"] >= len(yes), "the yes photos to match")
            figures[what] = {"seconds": run.seconds, "peak_bytes": run.peak_bytes}
        Path(scratch, "word.txt").write_text("zorb")
        rescore = run_command("rescore", linked(RESCORED, scratch), "--add", Path(scratch, "word.txt"))
    scaled, slowest = rescore.seconds * ROWS / RESCORED, max(each["seconds"] for each in figures.values())
    targets = [
        at_most("time beside a rescore's", slowest / scaled, 0.2),
        at_most("GB", max(each["peak_bytes"] for each in figures.values()) / 1e9, 1),
    ]
    finish("teach", figures | {"rescore": {"seconds": rescore.seconds, "scaled": scaled}}, targets)


if __name__ == "__main__":
    main()
