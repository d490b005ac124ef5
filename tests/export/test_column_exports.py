"""Exports that are made a column at a time, against the same photos written one by one."""

import json
import os
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_hcp import Index, InputError
from gpu_hcp.cli import output
from gpu_hcp.export import parquet, text_columns
from gpu_hcp.export.background import prefetched
from gpu_hcp.export.records import TAG_COLUMNS, csv_cell, write_records
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import tags_of
from gpu_hcp.index.writer import Change, Writer
from gpu_hcp.model.tags import ranked
from gpu_hcp.readers import member_key
from gpu_hcp.search import catalogue
from gpu_hcp.search.photo_columns import member_keys

PIECES = [*"ab/.?:'\"\\=+-@ ,\t\r\n\x7f\xa0é海😀", os.fsdecode(b"\xe9"), "::", ".tar", ".TAR::", ".tar::"]
ROOTS = ["/photos", "/", os.fsdecode(b'/caf\xe9 "a"'), "https://host/shards", None]


def odd_names(count):
    random = np.random.default_rng(0)
    return ["".join(random.choice(PIECES, random.integers(1, 8))) for _ in range(count)]


def commit(folder, change):
    writer = Writer(Snapshot.latest(folder))
    with writer.committing():
        writer.change(change)


@pytest.fixture
def odd_index(model, tmp_path):
    """An index with odd names, unknown fields and removals, and its generation before the last changes."""
    folder, random = tmp_path / "i", np.random.default_rng(0)
    names = [f"s.tar::{name}" if number % 4 == 0 else name for number, name in enumerate(odd_names(90))]
    paths = list(dict.fromkeys([*(f"{number}.jpg" for number in range(30)), *names]))
    count, concepts = len(paths), len(model.concepts)
    scores = (random.random((count, concepts)) ** random.integers(1, 30, (count, 1))).astype(np.float32)
    rows = tags_of(ranked(scores, concepts, model.thresholds), model.thresholds) | Rows.at(
        [ROOTS[0]] * 30 + [ROOTS[number] for number in random.integers(len(ROOTS), size=count - 30)],
        paths,
        stamp=np.zeros((count, 2), np.int64),
        content_hash=random.integers(256, size=(count, 16), dtype=np.uint8),
        dimensions=random.integers(9000, size=(count, 2), dtype=np.uint32),
        taken=random.choice(np.array([b"", b"2020-01-02T03:04:05", b"2020-01-02T03:04:05+01:00"], "S25"), count),
        position=random.choice([np.nan, 0, -12, 1e-7, 48.8583701, -2.25], (count, 2)),
    )
    Index.create(folder, model)
    commit(folder, Change([rows]))
    since = Index.open(folder).generation
    commit(folder, Change([rows[np.arange(50, 60)]], np.arange(40, 60)))
    Index.open(folder).add_signatures(["=named"], np.ones((1, concepts)))
    return folder, since


@pytest.mark.parametrize("options", [{"top": 3}, {"confident": True}, {"top": 2, "since": True}])
def test_every_format_has_the_bytes_of_photos_written_one_by_one(odd_index, options, run, tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "_SPAN_ROWS", 64)
    monkeypatch.setattr(parquet, "ROWS_PER_GROUP", 50)
    monkeypatch.setattr(text_columns, "_CSV_ROWS_AT_ONCE", 50)
    folder, since = odd_index
    options, fields = dict(options), output.field_columns()
    if "since" in options:
        options["since"], fields = since, [*fields, "change"]
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    records = [
        output.tag_record(photo) | {name: getattr(photo, name) for name in fields if name != "key"}
        for photo in Index.open(folder).annotations(**options)
    ]
    records = list(output.with_key(records))
    assert any("key" in record for record in records)
    assert any(not record["tags"] for record in records) == (options != {"top": 3})
    for suffix in ("jsonl", "csv", "parquet"):
        write_records(tmp_path / f"expected.{suffix}", records, [*TAG_COLUMNS, *fields])
        run("export", folder, *flags, "--out", tmp_path / f"actual.{suffix}")
    for suffix in ("jsonl", "csv"):
        assert (tmp_path / f"actual.{suffix}").read_bytes() == (tmp_path / f"expected.{suffix}").read_bytes()
    assert run("export", folder, *flags).out == (tmp_path / "expected.jsonl").read_text()
    actual, expected = (pq.ParquetFile(tmp_path / f"{name}.parquet") for name in ("actual", "expected"))
    assert (actual.read().equals(expected.read()), actual.num_row_groups) == (True, expected.num_row_groups)


@pytest.mark.parametrize("format_one", [json.dumps, csv_cell])
def test_numbers_are_written_as_python_writes_them(format_one):
    random = np.random.default_rng(0)
    # The last digit of a number with few bits can be a tie between two roundings.
    ties = random.integers(1, 2**17, 2000) / 2.0 ** random.integers(15, 27, 2000)
    scores, any_size = random.random(2000, np.float32), random.normal(size=2000) * 10.0 ** random.integers(-9, 20, 2000)
    edges = [0.0, -0.0, 1.0, 1e-4, 9.9999e-5, 1e9 - 0.5, 1e10 + 0.5, 1e16, 2e-38, np.inf, -np.inf, None]
    for values in (
        [*ties.tolist(), *scores.tolist(), *any_size.tolist(), *edges],
        [-3, None, 2**40],
        [True, None, False],
    ):
        cells = text_columns._formatted(pa.array(values), format_one)
        assert cells.to_pylist() == [format_one(value).encode() for value in values]


def test_keys_are_those_of_single_paths():
    paths = ["a.tar::", "a.tar:::", "a.tar?b=c::d.e/f.g.jpg", "a.tar::b.tar::c.jpg", "a::b.jpg", *odd_names(2000)]
    keys = member_keys(pa.array(list(map(os.fsencode, paths)))).to_pylist()
    assert [None if key is None else os.fsdecode(key) for key in keys] == list(map(member_key, paths))


def test_prefetching_keeps_the_order_passes_errors_on_and_leaves_no_thread():
    def parts():
        yield from range(5)
        raise InputError("stop")

    threads, received = threading.active_count(), []
    with pytest.raises(InputError):
        received.extend(prefetched(parts(), 3))
    assert (received, threading.active_count()) == ([0, 1, 2, 3, 4], threads)
    source = iter(range(100))
    assert next(prefetched(source, 3)) == 0
    assert (next(source), threading.active_count()) == (4, threads)
