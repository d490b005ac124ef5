"""Times ``export --since`` after 100 changes among 1,000,000 rows, against a whole export and one with no changes."""

import os
import shutil
import statistics
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.support.harness import CACHE, at_most, check, finish, run_command
from benchmarks.support.large_index import large_index
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import Change, Writer

ROWS, EXPECTED = 1_000_000, {"removed": 30, "updated": 30, "added": 40}


def change(folder: Path) -> int:
    """Remove, update and add rows spread over the whole index, and return the generation before the change."""
    snapshot, parts = Snapshot.latest(folder), []
    chosen = np.random.default_rng(0).choice(ROWS, 100, replace=False)
    for numbers, prefix in ((chosen[30:60], ""), (chosen[60:], "new/")):
        rows = Rows.joined([segment.read(None, local_rows) for segment, local_rows, _ in snapshot.by_segment(numbers)])
        parts.append(rows | Rows.at(rows.row_roots(), [prefix + path for path in rows.path.texts()]))
    writer = Writer(snapshot)
    writer.change(Change(parts, chosen[:60]))
    writer.compact()
    return snapshot.manifest.public_generation


def main() -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        index, out = (
            shutil.copytree(large_index(ROWS)[0], Path(name, "i"), copy_function=os.link),
            Path(name, "o.parquet"),
        )
        since = change(index)
        runs = [run_command("export", index, "--since", since, "--out", out) for _ in range(5)]
        check(
            Counter(row["change"] for row in pq.read_table(out).to_pylist() if row["rank"] in (None, 1)) == EXPECTED,
            "the 100 changes",
        )
        figures = {
            "since": {"seconds": statistics.median(run.seconds for run in runs), "peak_bytes": runs[0].peak_bytes}
        }
        latest = Snapshot.latest(index).manifest.public_generation
        for kind, more, rows in (("unchanged", ["--since", latest], 0), ("whole", [], 5 * (ROWS + 10))):
            done = run_command("export", index, "--out", out, *more)
            check(pq.read_metadata(out).num_rows == rows, f"{rows} rows")
            figures[kind] = {"seconds": done.seconds, "peak_bytes": done.peak_bytes}
    since, unchanged, whole = (figures[kind]["seconds"] for kind in ("since", "unchanged", "whole"))
    fraction = (since - unchanged) / (whole - unchanged)
    targets = [at_most("share of a whole export's time, both without starting up", fraction, 0.05)]
    finish("changes", figures, targets, peers=("pyarrow",))


if __name__ == "__main__":
    main()
