"""Measures the time and memory of ``export --sample`` on 1,000,000 rows."""

import tempfile
import time
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.support.harness import CACHE, check, finish, private_peak
from benchmarks.support.large_index import large_index

ROWS, SIZES = 1_000_000, (1, 1000, 50_000, 900_000)


def main() -> None:
    index, figures = large_index(ROWS)[0], {}
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        out = Path(folder, "sample.parquet")
        for size in (*SIZES, ROWS):  # The last is a plain export, as there is nothing to choose.
            start = time.perf_counter()
            peak = private_peak("-m", "gpu_hcp", "export", index, "--sample", size, "--out", out, "--quiet")
            figures[str(size)] = {"seconds": time.perf_counter() - start, "private_peak_bytes": peak}
            images = pq.read_table(out, columns=["image"])["image"]
            check(pc.count_distinct(images).as_py() == size, f"{size} different photos")
    finish("sample", figures, [])


if __name__ == "__main__":
    main()
