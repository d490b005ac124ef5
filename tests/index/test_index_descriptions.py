"""Dates, positions and keywords in an index, as sidecars and names change."""

import csv
import json
import os
import shutil

import pyarrow.parquet as pq
import pytest

from gpu_hcp import Index, UsageError
from scenes import dated
from sidecar_files import xmp_with
from stores import tar_of


def described(index):
    return {photo.path: (photo.taken, photo.taken_source, photo.keywords) for photo in index.annotations()}


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_row_follows_its_sidecar_with_no_decoding(index, photos, decoded, one_by_one):
    def update():
        return index.update(sorted(photos.glob("*.jpg")) if one_by_one else photos)

    dated(photos / "0.jpg", photos / "scan.jpg", "2023:01:02 09:00:00")
    update()
    own, sidecar = ("2023-01-02T09:00:00", "photo", []), photos / "scan.xmp"
    assert described(index)["scan.jpg"] == own
    decoded.clear()
    for taken, keywords in (("1987-06-05T14:30:00-04:00", ["Oma"]), ("1988", [])):
        since = index.generation
        sidecar.write_text(xmp_with(taken=taken, keywords=keywords))
        assert index.update(photos, dry_run=True).metadata_only == 1
        counts = update()
        assert (counts.indexed, counts.metadata_only, counts.unchanged) == (1, 1, 6)
        assert described(index)["scan.jpg"] == (taken, "sidecar", keywords)
        assert [(photo.path, photo.change) for photo in index.annotations(since=since)] == [("scan.jpg", "updated")]
    sidecar.unlink()
    update()
    generation = index.generation
    assert (described(index)["scan.jpg"], decoded, update().generation) == (own, [], generation)


def test_our_own_sidecars_change_no_row(run, index, photos, tmp_path):
    dated(photos / "0.jpg", photos / "a.jpg", "2023:01:02 09:00:00")
    index.update(photos)
    before, since = described(index), index.generation
    run("export", tmp_path / "photos.idx", "--xmp", "--top", 3)
    assert index.update(photos).unchanged == 7
    assert (described(index), list(index.annotations(since=since))) == (before, [])


def test_copies_and_moved_photos_have_their_own_names_and_sidecars(index, photos, tmp_path):
    shutil.copy(photos / "0.jpg", photos / "copy.jpg")
    taken = {
        "title": "copy.jpg",
        "photoTakenTime": {"timestamp": "1467979200"},
        "geoData": {"latitude": -33.5, "longitude": -70.75},
    }
    (photos / "copy.jpg.json").write_text(json.dumps(taken))
    (photos / "1.jpg").rename(photos / "IMG-20200314-WA0003.jpg")
    (photos / "a.tar").write_bytes(tar_of({"x/IMG-20210415-WA0001.jpg": (photos / "2.jpg").read_bytes()}))
    update, rows = index.update(photos), described(index)
    assert (update.copies, update.moved, rows["0.jpg"]) == (2, 1, (None, None, []))
    assert (rows["copy.jpg"][0][:10], rows["copy.jpg"][1]) == ("2016-07-08", "takeout")
    assert [hit.latitude for hit in index.search(taken_to=2016)] == [-33.5]
    assert rows["IMG-20200314-WA0003.jpg"] == ("2020-03-14", "name", [])
    assert rows["a.tar::x/IMG-20210415-WA0001.jpg"] == ("2021-04-15", "name", [])
    (photos / "IMG-20200314-WA0003.jpg").rename(photos / "1.jpg")
    index.update(photos)
    assert described(index)["1.jpg"] == (None, None, [])


def test_keywords_in_filters_and_in_every_format(run, index, photos, tmp_path):
    (photos / "0.jpg.xmp").write_text(xmp_with(keywords=["=Größe", 'say "hi"']))
    (photos / "1.jpg.xmp").write_text(xmp_with(keywords=["People|Oma", "=Größe"]))
    index.update(photos)
    folder, both = tmp_path / "photos.idx", [["=Größe", 'say "hi"'], ["=Größe", "People|Oma"]]

    def found(*words):
        return [hit["path"] for hit in run("search", folder, *(f"--keyword={word}" for word in words)).records]

    assert [found("=GRÖSSE"), found("people", "=größe"), found("om")] == [["0.jpg", "1.jpg"], ["1.jpg"], []]
    assert sorted(row["keywords"] for row in run("export", folder).records) == [[]] * 4 + sorted(both)
    for command in (("export", "--top", 1), ("search",)):
        for name in ("out.csv", "out.parquet"):
            run(*command, folder, "--keyword", "=größe", "--out", tmp_path / name)
        assert pq.read_table(tmp_path / "out.parquet")["keywords"].to_pylist() == both
        with open(tmp_path / "out.csv", encoding="utf-8") as stream:
            assert [row["keywords"] for row in csv.DictReader(stream)] == ["'" + "; ".join(each) for each in both]
    with pytest.raises(UsageError, match="empty"):
        index.search(keyword=" ")


def test_a_filter_by_date_counts_the_undated_photos_that_pass_the_other_filters(index, photos, caplog):
    (photos / "old").mkdir()
    dated(photos / "0.jpg", photos / "old/a.jpg", "2020:01:01 10:00:00")
    index.update(photos)
    assert len(index.search(taken_from=2020)) == len(index.search(taken_from=2020, under="old")) == 1
    assert caplog.messages == ["gpu-hcp: photos that have no date, and so are left out: 6"]


def test_a_sidecar_that_cannot_be_read_is_named_and_tried_again(model, photos, tmp_path, in_children):
    (photos / "0.xmp").write_text(xmp_with(taken="1987"))
    (blocked := tmp_path / "blocked").touch()
    in_children(
        "import os, sys\n"
        "def refuse(event, arguments):\n"
        f"    if event == 'open' and str(arguments[0]).endswith('.xmp') and os.path.exists({os.fspath(blocked)!r}):\n"
        "        raise PermissionError(13, 'Permission denied')\n"
        "sys.addaudithook(refuse)"
    )
    index = Index.create(tmp_path / "i", model)
    update = index.update(photos)
    assert (update.indexed, f"cannot be read: 1, such as {photos}/0.jpg" in update.warnings[0]) == (6, True)
    blocked.unlink()
    assert (index.update(photos).warnings, described(index)["0.jpg"][0]) == ([], "1987")
