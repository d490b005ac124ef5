"""``duplicates --against`` lists what two indexes share, and never offers a file of the other."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import ImageOps

from clips import picture, write_clip
from copies import encoded, groups, indexed, name_of, offered, photo, write
from gpu_hcp import Index, UsageError
from gpu_hcp.core.arrays import unit
from gpu_hcp.search.duplicates import forest
from tables import write_table

SIZE = 160, 120


def jpeg(seed):
    return encoded(photo(seed, SIZE), quality=95)


def sides(found):
    return {(row.index.split("/")[-2], name_of(row)): row.keep for row in found}


def test_altered_copies_are_found_and_only_exact_ones_offered(model, tmp_path, caplog):
    test = indexed(model, tmp_path / "test", {f"{seed}.jpg": jpeg(seed) for seed in range(1, 8)} | {"7b.jpg": jpeg(7)})
    leaked = {
        "equal.jpg": jpeg(1),
        "labelled.jpg": jpeg(1),
        "smaller.jpg": encoded(photo(2, SIZE).resize((120, 90)), quality=90),
        "mirrored.jpg": ImageOps.mirror(photo(3, SIZE)),
        "turned.jpg": photo(4, SIZE).crop((16, 0, 160, 108)).rotate(90, expand=True),
        "padded.jpg": ImageOps.pad(photo(5, SIZE), (180, 180)).rotate(270),
    }
    own = {"a.jpg": jpeg(9), "b.jpg": jpeg(9), "labelled.txt": b"cat"}
    train = indexed(model, tmp_path / "train", leaked | own)
    for name in ("train/photos/a.jpg", "test/photos/7.jpg"):  # Reading one of these would now cause a warning.
        (tmp_path / name).unlink()
    copies = {"equal.jpg": False, "labelled.jpg": True, "smaller.jpg": False}
    expected = {("train", name): keep for name, keep in copies.items()} | {("test", f"{n}.jpg"): True for n in (1, 2)}
    assert sides(train.duplicates(against=test)) == expected
    found = train.duplicates(against=tmp_path / "test/i", similar=True)
    assert groups(found)[2:] == [["3.jpg", "mirrored.jpg"], ["4.jpg", "turned.jpg"], ["5.jpg", "padded.jpg"]]
    assert offered(found) == ["equal.jpg", "smaller.jpg"]
    assert groups(train.duplicates(0, against=test)) == [["1.jpg", "equal.jpg", "labelled.jpg"]]
    assert not caplog.messages


def test_a_file_that_the_other_index_uses_is_a_leak_and_stays(model, tmp_path):
    names = "both", "linked", "named"
    train = indexed(model, tmp_path / "train", {f"{name}.jpg": jpeg(seed) for seed, name in enumerate(names)})
    ours, theirs = tmp_path / "train/photos", tmp_path / "test/photos"
    write(theirs, {f"{seed}.jpg": jpeg(seed) for seed in range(3)})
    (theirs / "link.jpg").symlink_to(ours / "linked.jpg")
    table = write_table(tmp_path / "t.parquet", path=[str(ours / "named.jpg")])
    test = Index.create(tmp_path / "test/i", model)
    test.update([theirs, ours / "both.jpg", table])
    found = train.duplicates(against=test)
    assert {row.keep for row in found} == {True}
    assert [row.reason for row in found if row.index == str(tmp_path / "train/i")] == [
        "this very file is in both indexes"
    ] * 3


def test_videos_leak_by_equal_bytes_and_filters_spare_the_other_index(model, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [picture(1), picture(2)]).read_bytes()
    write(tmp_path, {"train/photos/in/a.mp4": clip, "train/photos/b.mp4": clip, "test/photos/c.mp4": clip})
    train, test = (Index.create(tmp_path / name / "i", model) for name in ("train", "test"))
    assert train.duplicates(against=test, similar=True) == []
    for index, name in ((train, "train"), (test, "test")):
        index.update(tmp_path / name / "photos", videos=True)
    found = train.duplicates(against=test, under=tmp_path / "train/photos/in", similar=True)
    assert sides(found) == {("test", "c.mp4"): True, ("train", "in/a.mp4"): False}
    with pytest.raises(UsageError, match="needs another index"):
        train.duplicates(against=tmp_path / "test/../train/i")
    with pytest.raises(UsageError, match="--prefer cannot"):
        train.duplicates(against=test, prefer=tmp_path)


@pytest.mark.parametrize("exact_products", [0, 1 << 35])
def test_neighbours_come_only_from_the_other_set(monkeypatch, exact_products):
    monkeypatch.setattr(forest, "_EXACT_PRODUCTS", exact_products)
    random = np.random.default_rng(0)
    targets = unit(random.standard_normal((300, 36), np.float32))
    queries = unit(targets[:20] + 0.05 * random.standard_normal((20, 36), np.float32)).repeat(15, 0)
    assert forest.nearest_among(queries, targets, 0.8).tolist() == [[row, row // 15] for row in range(300)]


def test_the_command_names_each_index_and_its_page_shows_videos_and_rows(model, tmp_path, run):
    clip = write_clip(tmp_path / "a.mp4", [picture(1)]).read_bytes()
    write(tmp_path, {"train/a.mp4": clip, "train/a1.jpg": jpeg(1), "test/b.mp4": clip})
    write_table(tmp_path / "test/t.parquet", one=[jpeg(2)], two=[jpeg(1)])
    Index.create(tmp_path / "train.idx", model).update(tmp_path / "train", videos=True)
    Index.create(tmp_path / "test.idx", model).update(tmp_path / "test", videos=True, image_column="two")
    command = "duplicates", tmp_path / "train.idx", "--against", tmp_path / "test.idx"
    done = run(*command)
    assert [(each["path"], each["index"], each["keep"]) for each in done.records] == [
        ("b.mp4", str(tmp_path / "test.idx"), True),
        ("a.mp4", str(tmp_path / "train.idx"), False),
        ("t.parquet::0", str(tmp_path / "test.idx"), True),
        ("a1.jpg", str(tmp_path / "train.idx"), True),
    ]
    assert "test.idx: 2; files that can be deleted: 1 (" in done.err
    for suffix in ("parquet", "html"):
        run(*command, "--out", tmp_path / f"leaks.{suffix}")
    assert pq.read_table(tmp_path / "leaks.parquet")["index"].to_pylist() == [each["index"] for each in done.records]
    assert (tmp_path / "leaks.html").read_text().count('src="data:image/jpeg') == 4
