"""Measures what the quality columns cost on a CPU: as a share of indexing, and alone beside cleanvision.

The share is far below the noise between two runs, so the two analyzers are timed within one run. Alone, they fill in
an index that lacks their columns, which is the time from the command's start to its exit.
"""

import json
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import gpu_hcp
from benchmarks.support.harness import above, at_most, check, data_folder, finish, race, run_command, run_python
from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.analyzers.pixel_statistics import PIXEL_STATISTICS
from gpu_hcp.analyzers.quality import QUALITY
from gpu_hcp.backbones.registry import PRESETS

FOLDERS = "everyday/images", "blur"
CLEANVISION = """
import sys, pathlib, cleanvision
files = [str(path) for folder in sys.argv[1:] for path in pathlib.Path(folder).rglob("*.jpg")]
lab = cleanvision.Imagelab(filepaths=files, verbose=False)
lab.find_issues({name: {} for name in ("blurry", "dark", "light", "low_information")}, n_jobs=2, verbose=False)
print(len(lab.issues))
"""


def index_with(analyzers: list[Analyzer], folder: Path, preset: str, photos: list[Path]) -> float:
    """Index the photos with just those analyzers, and return the seconds that it took."""
    index = gpu_hcp.Index.create(folder, gpu_hcp.train(method="zero-shot", preset=preset, device="cpu"))
    with (
        mock.patch("gpu_hcp.index.executor.ANALYZERS", tuple(analyzers)),
        mock.patch("gpu_hcp.index.refreshing.ANALYZERS", tuple(analyzers)),
    ):
        return index.update(photos).seconds


def added_share(folder: Path, preset: str, photos: list[Path]) -> float:
    """Return the time in the quality analyzers, divided by the rest of the time of indexing."""
    spent = []

    def timed(analyzer: Analyzer) -> Analyzer:
        def compute(*inputs: object, **keywords: object) -> object:
            start, columns = time.perf_counter(), analyzer.compute(*inputs, **keywords)
            spent.append(time.perf_counter() - start)
            return columns

        return replace(analyzer, compute=compute) if analyzer in (PIXEL_STATISTICS, QUALITY) else analyzer

    seconds = index_with(list(map(timed, ANALYZERS)), folder, preset, photos)
    check(spent, "the analyzers to run")
    return sum(spent) / (seconds - sum(spent))


def main() -> None:
    photos = [data_folder() / name for name in FOLDERS]
    count = sum(len(list(folder.rglob("*.jpg"))) for folder in photos)
    with tempfile.TemporaryDirectory() as name:
        older, filled = Path(name, "older"), Path(name, "filled")
        index_with([each for each in ANALYZERS if each not in (PIXEL_STATISTICS, QUALITY)], older, "fast", photos)
        shares = {preset: added_share(Path(name, preset), preset, photos) for preset in PRESETS}

        def fill_in() -> None:
            shutil.rmtree(filled, ignore_errors=True)
            shutil.copytree(older, filled)
            check(json.loads(run_command("index", *photos, "--out", filled).out)["backfilled"] == count, "every row")

        def cleanvision() -> None:
            check(run_python("-c", CLEANVISION, *photos).out.endswith(str(count)), "a row for every photo")

        times = race({"gpu-hcp": fill_in, "cleanvision": cleanvision}, 3)
    rates = {name: count / seconds["median"] for name, seconds in times.items()}
    targets = [
        *(at_most(f"share added to indexing with {preset}", share, 0.03) for preset, share in shares.items()),
        above("photos a second alone, against cleanvision", rates["gpu-hcp"], rates["cleanvision"]),
    ]
    figures = {"photos": count, "added_share": shares, "alone_per_second": rates}
    finish("quality_cost", figures, targets, peers=("cleanvision",))


if __name__ == "__main__":
    main()
