"""Times whole exports of 1,000,000 rows, and the one to Parquet against pyarrow writing the same table."""

import csv
import json
import tempfile
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import gpu_hcp
from benchmarks.support.harness import CACHE, at_most, check, finish, race, run_command
from benchmarks.support.large_index import large_index

ROWS, TOP, ROUNDS = 1_000_000, 5, 3
CHECK_EVERY = 101
"""Every photo is counted, and one in this many is compared with what ``Index.annotations`` gives."""


def summary(fields: dict[str, Any], tags: list[dict[str, Any]]) -> tuple[Any, ...]:
    """Return the values of a photo that are compared, from any format."""
    pairs = [(tag["concept"], float(tag["score"])) for tag in tags]
    return fields["image"], fields["path"], fields["content_hash"], int(fields["width"]), pairs


def sampled(path: Path) -> Iterator[tuple[Any, ...]]:
    """Yield the summary of every ``CHECK_EVERY``th photo in an exported file, and check the number of photos."""
    if path.suffix == ".parquet":
        table = pq.read_table(path, columns=[name for name in pq.read_schema(path).names if name != "embedding"])
        step = 1 if "tags" in table.column_names else TOP
        count = len(table) / step
        for start in range(0, len(table), step * CHECK_EVERY):
            rows = table.slice(start, step).to_pylist()
            yield summary(rows[0], rows[0].get("tags", rows))
    else:
        with path.open(newline="") as stream:
            header, count = next(stream) if path.suffix == ".csv" else None, 0
            while lines := list(islice(stream, TOP if header else 1)):
                if count % CHECK_EVERY == 0:
                    rows = list(csv.DictReader([header, *lines])) if header else [json.loads(lines[0])]
                    yield summary(rows[0], rows[0].get("tags", rows))
                count += 1
    check(count == ROWS, f"every photo in {path.name}")


def main() -> None:
    index, figures = large_index(ROWS)[0], {}
    photos = islice(gpu_hcp.Index.open(index, verify=False).annotations(TOP), 0, None, CHECK_EVERY)
    expected = [summary(vars(photo), [tag._asdict() for tag in photo.tags]) for photo in photos]
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        for kind, file, more in (
            ("csv", "tags.csv", []),
            ("json_lines", "tags.jsonl", []),
            ("embeddings", "embeddings.parquet", ["--embeddings"]),
            ("parquet", "tags.parquet", []),
        ):
            out = Path(name, file)
            done = run_command("export", index, "--out", out, *more)
            check(all(a == b for a, b in zip_longest(sampled(out), expected)), f"the index's photos in {file}")
            figures[kind] = {"seconds": done.seconds, "peak_bytes": done.peak_bytes, "file_bytes": out.stat().st_size}
            if kind != "parquet":
                out.unlink()
        table = pq.read_table(out)
        runners = {
            "export": lambda: run_command("export", index, "--out", out),
            "pyarrow": lambda: pq.write_table(table, Path(name, "pyarrow.parquet"), compression="zstd"),
        }
        seconds = race(runners, ROUNDS)
    ratio = seconds["export"]["median"] / seconds["pyarrow"]["median"]
    targets = [at_most("Parquet export's time, as a multiple of pyarrow's write_table", ratio, 4)]
    finish("export", figures | {"parquet_seconds": seconds}, targets, peers=("pyarrow",))


if __name__ == "__main__":
    main()
