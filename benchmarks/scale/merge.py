"""Times ``merge`` of 1,000,000 rows in 16 parts, against ``cp -r`` of their files and a sync."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.support.harness import CACHE, at_most, check, finish, race, run_python
from benchmarks.support.large_index import large_index
from gpu_hcp.index.manifest import read_manifest, write_manifest

ROWS, PARTS = 1_000_000, 16
COMMAND = "import sys, gpu_hcp.cli; sys.exit(gpu_hcp.cli.main())"
NO_LINKS = "import os\ndef refuse(*_): raise OSError\nos.link = refuse\n"


def split(source: Path, scratch: Path) -> list[Path]:
    """Divide an index's segments among the parts of a job array, and return the parts' folders."""
    whole, folders = read_manifest(source), [scratch / f"part-{number}" for number in range(PARTS)]
    for number, folder in enumerate(folders):
        folder.mkdir()
        manifest = replace(whole, segments=whole.segments[number::PARTS])
        for name in manifest.file_names:
            os.link(source / name, folder / name)
        write_manifest(folder, manifest)
        (folder / "part.json").write_text(json.dumps({"part": f"{number}/{PARTS}", "finished": True}))
    return folders


def main() -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        parts, out, peaks = split(large_index(ROWS)[0], Path(scratch)), Path(scratch, "all"), []

        def copy() -> None:
            out.mkdir()
            subprocess.run(["cp", "-r", "--reflink=never", *parts, out], check=True)
            os.sync()

        def merge(prelude: str) -> None:
            run = run_python("-c", prelude + COMMAND, "merge", *parts, "--out", out, "--quiet")
            check(json.loads(run.out)["images"] == ROWS, "every row")
            peaks.append(run.peak_bytes)

        seconds = {}
        for what, work in {"linked": partial(merge, ""), "cp": copy, "copied": partial(merge, NO_LINKS)}.items():
            seconds[what] = race({what: work}, rounds=1)[what]["median"]
            shutil.rmtree(out)
            os.sync()
    targets = [at_most(f"{what}, beside cp", seconds[what] / seconds["cp"], 2) for what in ("linked", "copied")]
    finish("merge", {"seconds": seconds, "peak_bytes": max(peaks)}, [*targets, at_most("MB", max(peaks) / 1e6, 500)])


if __name__ == "__main__":
    main()
