"""Measures Parquet input: indexing beside the same photos as files, reading beside pyarrow, and memory by size.

The tables have Hugging Face's column of images, in row groups of 100, with pyarrow's default compression. The large
ones repeat real photos, each padded with its own random bytes to about 250 KB, so that no two rows are equal. They are
written to the temporary folder, which needs 12 GB. Their memory is measured with a model on classic features, as a
backbone would take hours for them, and would only hide any growth.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import gpu_hcp
from benchmarks.support import reading_only
from benchmarks.support.harness import at_least, at_most, check, data_folder, finish, race, run_command
from gpu_hcp.readers import DecodeOptions, Finder, loader, read_batches
from gpu_hcp_kernels.threads import thread_count

INDEXED, ROUNDS, GPU_BATCH = 256, 2, 512
ROWS_PER_GROUP, PADDING_SEGMENTS, SEGMENT_BYTES = 100, 3, 65_000
SCHEMA = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()})})


def write_table(path: Path, contents: Iterable[bytes]) -> Path:
    rows = ({"image": {"bytes": content}} for content in contents)
    with pq.ParquetWriter(path, SCHEMA) as writer:
        while group := list(islice(rows, ROWS_PER_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, SCHEMA))
    return path


def padded(photos: list[Path], total_bytes: int) -> Iterator[bytes]:
    """Yield the photos over and over, each time with new random bytes in JPEG segments that decoders skip."""
    random, header = np.random.default_rng(0), b"\xff\xef" + (SEGMENT_BYTES + 2).to_bytes(2)
    for content in cycle([photo.read_bytes() for photo in photos]):
        padding = b"".join(header + random.bytes(SEGMENT_BYTES) for _ in range(PADDING_SEGMENTS))
        yield (row := content[:2] + padding + content[2:])
        if (total_bytes := total_bytes - len(row)) <= 0:
            return


def indexing(photos: list[Path], home: Path) -> dict:
    """Time ``gpu-hcp index`` with the default model, from start to exit, on a folder and on a table."""
    (folder := home / "photos").mkdir()
    for photo in photos:
        shutil.copy(photo, folder)
    inputs = {"files": folder, "table": write_table(home / "photos.parquet", map(Path.read_bytes, photos))}

    def index(name: str) -> None:
        shutil.rmtree(home / f"{name}.idx", ignore_errors=True)
        run_command("index", inputs[name], "--out", home / f"{name}.idx")

    run_command("annotate", photos[0])  # Loads the backbone into the file cache.
    seconds = race({name: lambda name=name: index(name) for name in inputs}, ROUNDS)
    files, table = (
        {p.content_hash: p.tags for p in gpu_hcp.Index.open(home / f"{n}.idx").annotations()} for n in inputs
    )
    check(files == table and len(table) == len(photos), "the same tags from the table as from the files")
    return seconds


def reading(table: Path) -> dict:
    """Time the data loader up to the point where each worker has its photos' bytes, and pyarrow's own iteration."""
    totals = set()

    def ours() -> None:
        counter = loader.LoaderSeconds()
        with patch.object(loader, "read_piece", reading_only.read_piece):
            for _ in read_batches(Finder(table), DecodeOptions(1), GPU_BATCH, thread_count(), seconds=counter):
                pass
        totals.add(int(counter.reading))

    def arrow(as_bytes: bool) -> None:
        columns = (batch["image"].field("bytes") for batch in pq.ParquetFile(table).iter_batches(ROWS_PER_GROUP))
        totals.add(sum(sum(map(len, each.to_pylist())) if as_bytes else each.total_values_length for each in columns))

    ours()
    seconds = race({"ours": ours, "iter_batches": lambda: arrow(False), "iter_batches_to_bytes": lambda: arrow(True)})
    check(len(totals) == 1, "all readers to give the same number of bytes")
    return {"bytes": totals.pop(), "seconds": seconds}


def peak_of_index(table: Path, model: Path) -> dict:
    """Index a table, and return the peak of the memory that the command and its workers hold together."""
    command = [sys.executable, "-m", "gpu_hcp", "index", table, "--model", model, "--quiet"]
    peak = 0
    with subprocess.Popen([*command, "--out", table.with_suffix(".idx")], stdout=subprocess.PIPE) as process:
        main_process = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [main_process, *main_process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
        indexed = json.load(process.stdout)["indexed"]
    check(indexed == pq.read_metadata(table).num_rows, "every row to be indexed")
    return {"file_bytes": table.stat().st_size, "rows": indexed, "peak_bytes": peak}


def main() -> None:
    photos = sorted((data_folder() / "everyday/images").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        seconds = indexing(photos[:INDEXED], home)
        small = write_table(home / "small.parquet", padded(photos, 10**9))
        read = reading(small)
        labels = {photo: ["odd" if number % 2 else "even"] for number, photo in enumerate(photos[:40])}
        gpu_hcp.train(labels, features="gist", device="cpu").save(model := home / "model.h5")
        large = write_table(home / "large.parquet", padded(photos, 10**10))
        memory = [peak_of_index(table, model) for table in (small, large)]
    reading_seconds = {name: times["median"] for name, times in read["seconds"].items()}
    targets = [
        at_least(
            "indexing a table, of the files' speed", seconds["files"]["median"] / seconds["table"]["median"], 0.95
        ),
        at_least("reading, of iter_batches' speed", reading_seconds["iter_batches"] / reading_seconds["ours"], 0.8),
        at_most("memory with 10 GB over that with 1 GB", memory[1]["peak_bytes"] / memory[0]["peak_bytes"], 1.1),
    ]
    finish("tables", {"indexing_seconds": seconds, "reading": read, "memory": memory}, targets, ("pyarrow",))


if __name__ == "__main__":
    main()
