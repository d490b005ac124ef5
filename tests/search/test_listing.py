"""Exports of changes, of embeddings, and to Arrow."""

import csv
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_hcp import Index, Model, StorageError, UsageError
from gpu_hcp.index import compaction
from reference.index import read_rows, spot_of


@pytest.fixture
def changed(linear_path, photos, tmp_path, monkeypatch):
    """Since generation 1, 0.jpg has gone, 1.jpg has moved, and 2.jpg has been edited. Compaction made generation 3."""
    monkeypatch.setattr("gpu_hcp.index.folder.new_generation_offset", lambda: 0)
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    assert index.update(photos).generation == 1
    (photos / "0.jpg").unlink(), (photos / "1.jpg").rename(photos / "9.jpg")
    (photos / "2.jpg").write_bytes((photos / "3.jpg").read_bytes() + b"edited")
    index.update(photos, prune=True)
    return tmp_path / "i"


def test_changes_in_every_format(changed, run, tmp_path):
    expected = [("removed", "0.jpg"), ("removed", "1.jpg"), ("added", "9.jpg"), ("updated", "2.jpg")]
    done = run("export", changed, "--since", 1, "--top", 1, "--boxes")
    assert [(each["change"], each["path"]) for each in done.records] == expected
    assert ([len(each["tags"]) for each in done.records], "generation: 3" in done.err) == ([0, 0, 1, 1], True)
    for name, more in (("c.csv", ["--boxes"]), ("c.parquet", []), ("e.parquet", ["--embeddings"])):
        run("export", changed, "--since", 1, "--top", 1, "--out", tmp_path / name, *more)
    tables = [pq.read_table(tmp_path / name).to_pylist() for name in ("c.parquet", "e.parquet")]
    for rows in (list(csv.DictReader((tmp_path / "c.csv").read_text().splitlines())), *tables):
        assert [(row["change"], row["path"]) for row in rows] == expected
    assert [row["embedding"] is None for row in tables[1]] == [True, True, False, False]
    assert run("export", changed, "--since", 3).records == []
    assert "change" not in run("export", changed).records[0]
    assert run("export", changed, "--since", 1, "--xmp", "--top", 1).fields["created"] == 2


def test_a_generation_that_is_not_known_is_an_error(changed, photos, run, monkeypatch):
    assert "is at generation 3" in run("export", changed, "--since", 4, code=1).err
    monkeypatch.setattr(compaction, "KEPT_REMOVALS", 0)
    for number in range(3):
        Index.open(changed).update(photos := photos.rename(photos.with_name(f"moved {number}")))
    refused = run("export", changed, "--since", 1, code=1)
    assert (refused.out, "no longer knows" in refused.err) == ("", True)
    assert [each["change"] for each in run("export", changed, "--since", 0).records] == ["added"] * 5


@pytest.mark.parametrize("column", ["removed", "path"])
def test_damage_is_never_a_partial_answer(column, changed, run):
    path, at = spot_of(changed, column)
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)
    refused = run("export", changed, "--since", 1, code=1)
    assert (refused.out, "damaged" in refused.err) == ("", True)


def test_a_row_that_is_seen_from_another_root_has_changed(index, photos, tmp_path):
    os.utime(photos / "0.jpg", (1, 1))
    before = index.generation
    index.update(tmp_path)
    assert [(each.change, each.path) for each in index.annotations(since=before)] == [("updated", "photos/0.jpg")]


def test_arrow_has_what_annotations_and_the_stored_rows_do(changed, photos):
    index = Index.open(changed)
    os.rename(photos / "3.jpg", os.fsencode(photos) + b"/\xff.jpg")
    index.update(photos, prune=True)
    index.add_signatures(["named"], np.ones((1, 9)))
    reader = index.to_arrow(top=3)
    assert (isinstance(reader, pa.RecordBatchReader), reader.schema.metadata) == (
        True,
        {b"generation": b"%d" % index.generation},
    )
    for row, photo in zip(reader.read_all().to_pylist(), index.annotations(3), strict=True):
        assert [tuple(tag.values()) for tag in row["tags"]] == photo.tags
        assert os.fsdecode(row["image_bytes"] or row["image"]) == photo.image
        assert all(row[name] == getattr(photo, name) for name in ("root", "content_hash", "width", "taken", "latitude"))
    table = index.to_arrow(columns=["embedding", "taken"]).read_all()
    assert (table.column_names, pa.types.is_fixed_size_list(table["embedding"].type)) == (["embedding", "taken"], True)
    stored = [row.get("embedding") for row in read_rows(changed, ["photos"])]
    assert table["embedding"].to_pylist() == [None if each is None else list(each) for each in stored]


def test_what_cannot_be_given_is_refused_before_any_row(index, changed, tmp_path, run):
    with pytest.raises(UsageError, match="Did you mean 'embedding'"):
        Index.open(changed).to_arrow(["embeddings"])
    with pytest.raises(StorageError, match="generation"):
        Index.open(changed).to_arrow(since=99)
    assert "needs --out FILE.parquet" in run("export", changed, "--embeddings", code=2).err
    lacking = run("export", tmp_path / "photos.idx", "--embeddings", "--out", tmp_path / "e.parquet", code=2)
    assert ("has no embeddings" in lacking.err, (tmp_path / "e.parquet").exists()) == (True, False)


def test_an_empty_answer_still_has_its_columns(changed, tmp_path, run):
    run("export", changed, "--embeddings", "--taken-from", 2999, "--out", tmp_path / "e.parquet")
    table, width = pq.read_table(tmp_path / "e.parquet"), len(read_rows(changed, ["photos"])[0]["embedding"])
    assert (len(table), table.schema.field("embedding").type.list_size) == (0, width)
