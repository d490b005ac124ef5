"""Videos are duplicates only by equal bytes, and a table's rows never cost a file."""

import hashlib

import pytest

from clips import picture, write_clip, write_live_photo_clip
from copies import encoded, groups, offered, photo, verdicts, write, xmp
from gpu_hcp import Index
from gpu_hcp.readers import Source
from gpu_hcp.readers.video import VideoReader
from tables import write_table

A, B = (encoded(photo(seed, (96, 72))) for seed in (1, 2))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "a.mp4", [picture(1), picture(2)], 3).read_bytes()


def index_of(model, folder, files, *more, **options):
    write(folder / "photos", files)
    index = Index.create(folder / "i", model)
    index.update([folder / "photos", *more], videos=True, **options)
    return index


def test_equal_videos_are_listed_once_each_and_shots_never(model, tmp_path, clip, monkeypatch):
    (folder := tmp_path / "photos").mkdir()
    write_clip(folder / "shares a shot.mp4", [picture(1), picture(3)], 3)
    retitled = clip.replace(b"VideoHandler", b"VideoHandled")
    files = {"a.mp4": clip, "a (1).mp4": clip, "retitled.mp4": retitled}
    index = index_of(model, tmp_path, files)
    write(folder, {"frame.jpg": Source.of_file(f"{folder}/a.mp4::t=0.00", index.listings).member.read()})
    index.update(folder)
    monkeypatch.setattr(VideoReader, "read_item", None)
    found = index.duplicates(similar=True)
    assert verdicts(found) == {"a.mp4": (True, "it has the plain name"), "a (1).mp4": (False, "equal bytes")}
    assert {(row.bytes, row.content_hash, row.start, row.end, row.distance) for row in found} == {
        (len(clip), hashlib.sha256(clip).hexdigest()[:32], None, None, 0)
    }
    assert [row.path for row in found] == ["a.mp4", "a (1).mp4"]


def test_a_video_stays_for_what_is_beside_it_or_leads_to_it(model, tmp_path, clip, caplog):
    names = ["best/a.mp4", "plain.mp4", "rated.mp4", "t(1).mp4", "still.mov", "linked.mp4", "changed.mp4"]
    beside = {"rated.mp4.xmp": xmp("<xmp:Rating>5</xmp:Rating>"), "t.mp4(1).json": b"{}", "still.png": photo(1)}
    write(folder := tmp_path / "photos/all", dict.fromkeys(names, clip) | beside)
    (tmp_path / "link.mp4").hardlink_to(folder / "linked.mp4")
    index = index_of(model, tmp_path, {}, tmp_path / "link.mp4")
    (folder / "changed.mp4").write_bytes(clip[:-1] + b"?")
    assert offered(index.duplicates(prefer=folder / "best", under=folder)) == ["all/plain.mp4"]
    assert caplog.messages == [f"gpu-hcp: left out {folder}/changed.mp4: it has changed since it was indexed"]
    assert index.duplicates(under=folder / "best") == []


def test_a_live_photos_clip_protects_its_still(model, tmp_path):
    (tmp_path / "photos").mkdir()
    write_live_photo_clip(tmp_path / "photos/z.mov", [picture(1)])
    assert offered(index_of(model, tmp_path, {"a.jpg": A, "z.jpg": A}).duplicates()) == ["a.jpg"]


def test_a_row_is_replaced_only_by_a_row_with_its_other_values(model, tmp_path):
    (tmp_path / "photos").mkdir()
    columns = {"uid": list("pqrs"), "one": [A, A, A, B], "two": [B] * 4, "label": ["cat", "cat", "dog", None]}
    write_table(tmp_path / "photos/t.parquet", 2, **columns)
    index = index_of(model, tmp_path, {"b.jpg": B}, image_column="one", key_column="uid")
    found = index.duplicates()
    assert groups(found) == [["b.jpg", "t.parquet::s"], ["t.parquet::p", "t.parquet::q", "t.parquet::r"]]
    assert offered(found) == ["t.parquet::q"]


def test_a_row_that_names_a_file_is_another_name_for_it(model, tmp_path, caplog):
    write(folder := tmp_path / "photos", {"a.jpg": A, "z.jpg": A, "b.jpg": B})
    (tmp_path / "lists").mkdir()
    table = write_table(tmp_path / "lists/t.parquet", path=["../photos/z.jpg", str(folder / "b.jpg")])
    index = index_of(model, tmp_path, {}, table)
    index.update({str(folder / "key.jpg"): A, "other": A})
    assert groups(index.duplicates()) == [["a.jpg", "t.parquet::0", "z.jpg"]]
    for options in ({}, {"under": folder}, {"prefer": table.parent}, {"similar": True}):
        assert set(offered(index.duplicates(**options))) <= {"a.jpg"}
    assert offered(index.duplicates(under=folder)) == ["a.jpg"]
    assert not caplog.messages
