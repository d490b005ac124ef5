"""Times ``gpu-hcp index`` over 100,000 and 1,000,000 unchanged files, against a bare ``scandir`` and ``stat`` walk.

The rows have embeddings and patch codes, all of which a rerun verifies. A tenth of the files have sidecars. All are
empty, so any attempt to decode one would fail. Both programs are timed from start to exit, with a warm file cache.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.support.harness import at_most, check, finish, run_command, run_python
from benchmarks.support.large_index import SIDECAR_EVERY, large_index

SIZES, ROUNDS = (100_000, 1_000_000), 5
WALK = """
import os, sys
folders, count = [sys.argv[1]], 0
while folders:
    for entry in os.scandir(folders.pop()):
        if entry.is_dir():
            folders.append(entry.path)
        else:
            count += entry.stat().st_size >= 0
print(count)
"""


def main() -> None:
    figures = {}
    for size in SIZES:
        index, photos = large_index(size)
        runs = [(run_command("index", photos, "--out", index), run_python("-c", WALK, photos)) for _ in range(ROUNDS)]
        check(all(json.loads(ours.out)["unchanged"] == size for ours, _ in runs), "every file unchanged")
        check(all(int(bare.out) == size + size // SIDECAR_EVERY for _, bare in runs), "the walk to see every file")
        ours, bare = (np.median([run.seconds for run in column]) for column in zip(*runs, strict=True))
        with tempfile.TemporaryDirectory() as folder:
            exported = run_command("export", index, "--out", Path(folder, "tags.parquet"))
        figures[size] = {
            "seconds": {"ours": ours, "bare_walk": bare, "export_to_parquet": exported.seconds},
            "peak_bytes": {"index": runs[0][0].peak_bytes, "export": exported.peak_bytes},
        }
    few, many = figures.values()
    growth = {
        name: (many["peak_bytes"][name] - few["peak_bytes"][name]) / (SIZES[1] - SIZES[0]) for name in few["peak_bytes"]
    }
    targets = [
        at_most("time over a bare walk", many["seconds"]["ours"] / many["seconds"]["bare_walk"], 2),
        at_most("index's memory for a known row, bytes", growth["index"], 55),
    ]
    finish("rerun", figures | {"memory_growth_a_row": growth}, targets)


if __name__ == "__main__":
    main()
