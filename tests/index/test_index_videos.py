"""Videos in an index: a row for each shot, which is found once."""

import json
import shutil
import subprocess

import pytest
from PIL import Image

from clips import picture, write_clip
from gpu_hcp import Index
from needs import program
from sidecar_files import xmp_with
from stores import Web


@pytest.fixture
def clip(photos):
    pictures = [picture(seed) for seed in range(3)]
    return write_clip(photos / "clip.mp4", pictures, [1.2, 2, 1.5], metadata={"creation_time": "2019-07-24T08:25:40Z"})


def shots_in(index):
    return [(photo.path, photo.start, photo.end) for photo in index.annotations() if "::" in photo.path]


def test_videos_are_counted_until_they_are_asked_for_and_then_remembered(run, model_path, photos, clip, tmp_path):
    command = "index", photos, "--model", model_path, "--out", tmp_path / "i"
    outcome = run(*command, "--quiet")
    assert (outcome.fields["found"], outcome.err) == (6, "gpu-hcp: videos passed over: 1. --videos reads them\n")
    assert "--videos reads them" in run("annotate", clip, "--model", model_path, code=1).err
    assert run(*command, "--videos").fields["indexed"] == 3
    expected = [("clip.mp4::t=0.00", 0, 1.2), ("clip.mp4::t=1.20", 1.2, 3.2), ("clip.mp4::t=3.20", 3.2, 4.7)]
    assert shots_in(Index.open(tmp_path / "i")) == expected
    outcome = run(*command, "--quiet")
    assert (outcome.fields["unchanged"], outcome.err) == (9, "")
    exported = run("export", tmp_path / "i", "--under", clip).records
    assert [(row["path"], row["start"], row["end"]) for row in exported] == expected
    assert {(row["taken"][:19], row["taken_source"], "key" in row) for row in exported} == {
        ("2019-07-24T08:25:40", "photo", False)
    }
    annotated = run("annotate", clip, "--videos", "--model", model_path).records
    assert [(row["image"], row["start"], row["end"]) for row in annotated] == [
        (f"{photos}/{name}", *times) for name, *times in expected
    ]


def test_a_search_finds_the_moment_and_nothing_looks_for_shots_again(run, index, photos, clip, tmp_path, in_children):
    index.update(photos, videos=True)
    in_children("import sys; sys.modules['gpu_hcp.decode.video.shots'] = None")
    assert index.update(photos).unchanged == 9
    assert index.search(like=picture(1), under=clip, top=1)[0].start == 1.2
    assert index.search(like=f"{clip}::t=3.20", top=1)[0].path == "clip.mp4::t=3.20"
    index.tag("holiday", yes=f"{clip}::t=1.20")
    assert [hit.start for hit in index.search(with_concepts="holiday")] == [1.2]
    run("export", tmp_path / "photos.idx", "--under", clip, "--out", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") == 3


def test_moves_copies_edits_and_sidecars(index, photos, clip, decoded):
    index.update(photos, videos=True)
    decoded.clear()
    clip = clip.rename(photos / "VID_1.mp4")
    assert index.update(photos).moved == 3
    (photos / "VID_1.mp4.xmp").write_text(xmp_with(taken="1987-06-05", keywords=["Oma"]))
    assert (index.update(photos).metadata_only, decoded) == (3, [])
    assert [(hit.taken, hit.start) for hit in index.search(keyword="oma")] == [
        ("1987-06-05", start) for start in (0, 1.2, 3.2)
    ]
    shutil.copy(clip, photos / "copy.mp4")
    assert index.update(photos).copies == 3
    write_clip(clip, [Image.open(photos / "1.jpg")], 2)
    index.update(photos, prune=True)
    assert [shot for shot in shots_in(index) if shot[0].startswith("VID")] == [("VID_1.mp4::t=0.00", 0, 2)]


def test_shots_get_the_keywords_inside_their_video(index, clip):
    subprocess.run([program("exiftool"), "-q", "-overwrite_original", "-XMP:Subject=Oma", clip], check=True)
    index.update(clip, videos=True)
    assert [hit.keywords for hit in index.search(under=clip)] == [["Oma"]] * 3


def test_a_live_photo_is_counted_once(index, photos):
    live, ignored = write_clip(photos / "0.MOV", [Image.open(photos / "0.jpg")], 2), {}
    write_clip(photos / "1.mp4", [Image.open(photos / "1.jpg")], 6)
    index.update(photos, videos=True, on_ignored=ignored.__setitem__)
    assert (ignored, [path for path, *_ in shots_in(index)]) == ({str(live): "a Live Photo's clip"}, ["1.mp4::t=0.00"])
    (photos / "0.jpg").unlink()
    assert index.update(photos).indexed == 1


def test_a_bad_video_fails_by_name_once(index, photos, clip, in_children):
    (photos / "cut.mp4").write_bytes(clip.read_bytes()[:2000])
    (photos / "list.mp4").write_text(f"ffconcat version 1.0\nfile {clip.name}\n")
    (photos / "crash.mp4").write_bytes(b"crash")
    in_children(
        "import os, gpu_hcp.readers.video as video\n"
        "find = video.find_shots\n"
        "video.find_shots = lambda file, *how: os.abort() if file.name.endswith('crash.mp4') else find(file, *how)"
    )
    update = index.update(photos, videos=True)
    assert ([image.rpartition("/")[2] for image, _ in update.failures], update.indexed) == (
        ["crash.mp4", "cut.mp4", "list.mp4"],
        3,
    )
    assert (index.update(photos).failures, index.update(photos).failed) == ([], 3)


def test_each_video_goes_to_one_part_and_the_merged_index_reads_videos(model, photos, clip, tmp_path):
    parts = [tmp_path / f"{number}.idx" for number in range(2)]
    for number, part in enumerate(parts):
        Index.create(part, model).update(photos, videos=True, shard=(number, 2))
    assert sorted(len(shots_in(Index.open(part))) for part in parts) == [0, 3]
    assert sorted((part / "listings").exists() for part in parts) == [False, True]
    assert Index.merge(parts, tmp_path / "all").update(photos).unchanged == 9
    assert json.loads((tmp_path / "all/manifest.json").read_text())["containers"]["videos"]


def test_a_video_on_a_server(index, clip):
    web = Web()
    try:
        web.files["/clip.mp4?v=1"] = clip.read_bytes()
        assert index.update(f"{web.url}/clip.mp4?v=1", videos=True).indexed == 3
        assert {target for _, target in web.requests} == {"/clip.mp4?v=1"}
    finally:
        web.stop()
