"""``report --no-duplicates`` on 100,000 and on 1,000,000 rows, from start to exit. Other sizes can be given."""

import json
import statistics
import sys

from benchmarks.support.harness import at_most, check, finish, run_command
from benchmarks.support.large_index import large_index

SIZES, ROUNDS = (100_000, 1_000_000), 3


def main() -> None:
    folders = {size: large_index(size)[0] for size in map(int, sys.argv[1:] or SIZES)}
    run_command("report", folders[min(folders)], "--no-duplicates")  # This compiles the kernels.
    rounds = [
        {size: run_command("report", folder, "--no-duplicates") for size, folder in folders.items()}
        for _ in range(ROUNDS)
    ]
    figures = {}
    for size in folders:
        runs = [each[size] for each in rounds]
        report = json.loads(runs[0].out)
        check(report["images"] == report["outliers"]["compared"] == size, "every row to be counted and compared")
        check(sum(theme["images"] for theme in report["themes"]) > 0.9 * size, "most rows to have a theme")
        figures[size] = {
            "seconds": statistics.median(run.seconds for run in runs),
            "peak_bytes": max(run.peak_bytes for run in runs),
            "themes": len(report["themes"]),
            "outliers": report["outliers"]["images"],
        }
    few, many = figures[min(figures)], figures[max(figures)]
    targets = [at_most("time", many["seconds"] / few["seconds"], 12), at_most("GB", many["peak_bytes"] / 1e9, 1.5)]
    finish("report", figures, targets)


if __name__ == "__main__":
    main()
