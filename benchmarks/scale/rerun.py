"""``gpu-hcp index`` over 100,000 and 1,000,000 unchanged files, beside a bare ``scandir`` and ``stat`` walk.

The files are empty, and their rows are written directly, with generated scores. So a file that the rerun did
decode would fail. Both programs are timed from start to exit, with a warm file cache.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

import gpu_hcp
from benchmarks.scale.search_scale import generated
from benchmarks.support import corpus
from benchmarks.support.altered_photos import PER_FOLDER, name_of
from benchmarks.support.harness import at_most, check, finish, run_command, run_python
from gpu_hcp.index.manifest import read_manifest
from gpu_hcp.index.shard import Row, Stamp, contents_of
from gpu_hcp.index.writer import Writer
from gpu_hcp.model.annotation import ScoredBatch

SIZES = (100_000, 1_000_000)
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


def add_files(photos: Path, index: Path, numbers: range, model: gpu_hcp.Model) -> None:
    real = corpus.raw_scores(model, corpus.examples("osr", "classic", regional=True)[1])
    scores, writer = generated(real, PER_FOLDER, 0), Writer(index, read_manifest(index))
    contents = list(
        contents_of(ScoredBatch([], scores, np.argsort(-scores)), [bytes(16)] * PER_FOLDER, model.thresholds)
    )
    for number in numbers:
        path = f"{photos}/{name_of(number)}"
        if not number % PER_FOLDER:
            os.makedirs(os.path.dirname(path))
        os.mknod(path)
        stamp = Stamp(0, os.stat(path).st_mtime_ns)
        writer.change(Row(str(photos), name_of(number).encode(), stamp, contents[number % PER_FOLDER]), [])
    writer.compact()


def main() -> None:
    model, figures = corpus.trained("osr", "exemplar-svm", "classic"), {}
    with tempfile.TemporaryDirectory() as folder:
        photos, index = Path(folder, "photos"), Path(folder, "index")
        gpu_hcp.Index.create(index, model)
        for start, size in zip((0, *SIZES), SIZES, strict=False):
            add_files(photos, index, range(start, size), model)
            runs = [(run_command("index", photos, "--out", index), run_python("-c", WALK, photos)) for _ in range(3)]
            check(all(json.loads(a.out)["unchanged"] == int(b.out) == size for a, b in runs), "every file unchanged")
            ours, bare = (np.median([run.seconds for run in column]) for column in zip(*runs, strict=True))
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
        at_most("time over a bare walk", many["seconds"]["ours"] / many["seconds"]["bare_walk"], 3),
        at_most("index's memory for a known row, bytes", growth["index"], 55),
    ]
    finish("rerun", figures | {"memory_growth_a_row": growth}, targets)


if __name__ == "__main__":
    main()
