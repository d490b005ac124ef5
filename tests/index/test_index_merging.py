"""``--shard`` and ``merge``."""

import errno
import os
import shutil

import pytest

from gpu_hcp import Index, Model, StorageError
from gpu_hcp.index import merging
from index_checks import assert_no_strays, assert_same_rows, flip_a_bit
from reference.index import spot_of
from write_released import RELEASED


@pytest.fixture
def parts(run, photos, linear_path, tmp_path):
    """Of ten, so some are empty. One file is no photo."""
    (photos / "bad.jpg").write_text("no photo")
    for number in range(10):
        Index.create(tmp_path / f"part-{number}", Model.load(linear_path, "cpu")).update(photos, shard=(number, 10))
    return [tmp_path / f"part-{number}" for number in range(10)]


def no_link(*_):
    raise OSError(errno.EXDEV, "another disk")


@pytest.mark.parametrize("links", [True, False])
def test_merged_parts_equal_one_run_and_are_updated_as_one(
    parts, run, photos, linear_path, tmp_path, monkeypatch, links
):
    run("index", photos, "--model", linear_path, "--out", tmp_path / "whole", code=3)
    if not links:
        monkeypatch.setattr(os, "link", no_link)
    assert max(len(Index.open(part)) for part in parts) < 6
    assert run("merge", *parts[::-1], "--out", tmp_path / "all").fields["images"] == 6
    for part in parts:
        shutil.rmtree(part)
    assert_same_rows(tmp_path / "all", tmp_path / "whole")
    assert_no_strays(tmp_path / "all")
    merged = Index.open(tmp_path / "all", verify=True)
    assert (len(merged.info()["failed"]), merged.info()["part"], len(list(merged.annotations(since=0)))) == (1, None, 6)
    generation = merged.generation
    (photos / "0.jpg").unlink()
    counts = run("index", photos, "--out", tmp_path / "all", "--prune").fields
    assert (counts["unchanged"], counts["indexed"], counts["removed"]) == (5, 0, 1)
    assert [each.change for each in Index.open(tmp_path / "all").annotations(since=generation)] == ["removed"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all", "photos", "whole"]


def test_the_hash_is_of_the_path_below_the_root_and_never_changes(parts, run, photos, linear_path, tmp_path):
    from xxhash import xxh3_64_intdigest

    moved = photos.rename(tmp_path / "elsewhere")
    for number in range(3):
        run(
            "index",
            moved,
            "--model",
            linear_path,
            "--shard",
            f"{number}/3",
            "--exclude",
            "bad*",
            "--out",
            tmp_path / f"{number}",
        )
        expected = [f"{n}.jpg" for n in range(6) if xxh3_64_intdigest(b"%d.jpg" % n) % 3 == number]
        assert [each.path for each in Index.open(tmp_path / f"{number}").annotations()] == expected


def test_a_part_stays_the_part_that_it_is(parts, run, photos, index, linear_path, tmp_path):
    sizes = [len(Index.open(part)) for part in parts]
    for part, size in zip(parts, sizes, strict=True):
        counts = run("index", photos, "--out", part, "--prune").fields
        assert (counts["unchanged"], counts["indexed"], counts["missing"]) == (size, 0, 0)
    assert run("info", parts[3]).fields["part"] == "3/10"
    assert "holds part 3/10, not part 4/10" in run("index", photos, "--out", parts[3], "--shard", "4/10", code=1).err
    assert "a whole collection" in run("index", photos, "--out", tmp_path / "photos.idx", "--shard", "0/2", code=1).err
    for shard in ("2/2", "1", "a/b", "0/0", "1/2/3"):
        assert "is not part K of N" in run("index", photos, "--out", tmp_path / "new", "--shard", shard, code=2).err


def test_what_does_not_fit_is_named_and_nothing_is_made(parts, run, photos, model, tmp_path, monkeypatch):
    def refusal(*folders):
        message = run("merge", *folders, "--out", tmp_path / "all", code=1).err
        assert not [path for path in tmp_path.iterdir() if "all" in path.name]
        return message

    Index.create(tmp_path / "other", model).update(photos, shard="9/10")
    Index.create(tmp_path / "bare", Index.open(parts[0]).model, regions=0).update(photos, shard="9/10")
    Index.create(tmp_path / "halves", model).update(photos, shard="0/2")
    assert "missing: part 0/10, 9/10" in refusal(*parts[1:-1])
    assert "another model" in refusal(*parts[:-1], tmp_path / "other")
    assert "keeps 0 regions" in refusal(*parts[:-1], tmp_path / "bare")
    assert "given twice" in refusal(*parts, parts[0])
    assert "one job's parts" in refusal(*parts, tmp_path / "halves")
    assert "does not exist" in refusal(*parts, tmp_path / "typo")
    assert "an index already" in run("merge", *parts, "--out", parts[0], code=1).err
    with monkeypatch.context() as patch:
        patch.setattr(merging, "commit", lambda *_: (_ for _ in ()).throw(StorageError("the disk is full")))
        assert "full" in refusal(*parts)
    full = next(part for part in parts if len(Index.open(part)))
    flip_a_bit(*(spot := spot_of(full, "code", row=0)))
    assert f"{spot[0]} is damaged" in refusal(*parts)
    with monkeypatch.context() as patch:
        patch.setattr("gpu_hcp.index.update.Updater._score", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        run("index", photos, "--out", full, code=130)
    assert "has not finished" in refusal(*parts)
    run("index", photos, "--out", full)
    assert len(Index.merge(parts, tmp_path / "all")) == 6


def test_overlapping_indexes_give_each_photo_once_and_keep_their_lessons(linear_path, photos, tmp_path):
    first = Index.create(tmp_path / "first", Model.load(linear_path, "cpu"))
    first.update(sorted(photos.iterdir())[:4])
    second = Index.open(shutil.copytree(tmp_path / "first", tmp_path / "second"))
    shutil.copy(photos / "5.jpg", photos / "3.jpg")
    second.update(photos)
    first.teach("bay", yes=photos / "0.jpg")
    second.teach("bay", yes=photos / "4.jpg", no=photos / "1.jpg")
    second.teach("sea", no=photos / "0.jpg")
    merged = Index.merge([tmp_path / "first", tmp_path / "second"], tmp_path / "all")
    assert merged.model.taught_summary() == [
        {"concept": "bay", "yes": 2, "no": 1},
        {"concept": "sea", "yes": 0, "no": 1},
    ]
    second.teach("bay", yes=photos / "0.jpg")
    ours, theirs = ({(each.path, each.content_hash) for each in index.annotations()} for index in (merged, second))
    assert (len(merged), ours, merged.verify()) == (6, theirs, [])
    assert {"0.jpg", "4.jpg"} <= {hit.path for hit in merged.search(with_concepts="bay")}
    assert_no_strays(tmp_path / "all")


def test_an_index_of_the_first_format(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-1", tmp_path / "released"))
    before = {name: os.stat(f"linear.idx/{name}").st_mtime_ns for name in os.listdir("linear.idx")}
    merged = Index.merge(["linear.idx"], tmp_path / "all")
    assert sorted(merged.annotations(), key=repr) == sorted(Index.open("linear.idx").annotations(), key=repr)
    assert {name: os.stat(f"linear.idx/{name}").st_mtime_ns for name in os.listdir("linear.idx")} == before
