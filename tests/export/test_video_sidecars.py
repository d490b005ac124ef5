"""``export --xmp`` on videos: one sidecar each, with the tags of all shots."""

import json
import random
import struct

import pytest
from lxml import etree

import gpu_hcp
from clips import picture, write_clip
from gpu_hcp.metadata.embedded import embedded
from sidecar_files import edit, exiftool, listed, mode_of, packet, sidecar_of, tags, texts, write_photo

OWN_TRACK = "-XMP-xmpDM:Tracks+={TrackName=Mine,FrameRate=f25,Markers=[{StartTime=5,Name=Toast}]}"


@pytest.fixture
def clip(tmp_path):
    (tmp_path / "album").mkdir()
    own = {"creation_time": "2019-07-24T08:25:40Z", "location": "+48.8500+002.3500/", "title": "Paris"}
    return write_clip(tmp_path / "album/clip.mp4", [picture(1), picture(2)], [1.2, 2], metadata=own)


@pytest.fixture
def indexed(model, clip, tmp_path):
    """The first shot is a party, and both are a trip."""
    index = gpu_hcp.Index.create(tmp_path / "i", model)
    index.update(clip.parent, videos=True)
    index.tag("party", yes=f"{clip}::t=0.00")
    index.tag("trip", yes=[f"{clip}::t=0.00", f"{clip}::t=1.20"])
    return index


@pytest.fixture
def export(run, indexed, tmp_path):
    def export(*words, code=0):
        fields = run("export", tmp_path / "i", "--xmp", *words, code=code).fields
        return {name: count for name, count in fields.items() if count}

    return export


def marker_names(sidecar):
    names = etree.parse(sidecar).iterfind(".//{http://ns.adobe.com/xmp/1.0/DynamicMedia/}name")
    return [set(name.text.split(", ")) for name in names]


def test_exiftool_reads_the_tags_the_shots_and_all_that_the_video_has(export, indexed, clip):
    exiftool("-overwrite_original", "-XMP:Rating=4", "-XMP:Subject=Oma", OWN_TRACK, clip)
    indexed.update(clip.parent)
    rows, sidecar = list(indexed.annotations(confident=True)), sidecar_of(clip)
    assert (export("--dry-run"), sidecar.exists()) == ({"created": 1, "dry_run": True}, False)
    assert [export(), export()] == [{"created": 1}, {"unchanged": 1}]
    (read,) = json.loads(exiftool("-json", "-struct", "-n", sidecar))
    by_shot = [[tag.concept for tag in row.tags] for row in sorted(rows, key=lambda row: row.start)]
    assert set(read["Subject"]) == {"Oma", "party", "trip", *by_shot[0], *by_shot[1]}
    own = [read[name] for name in ("Rating", "Title", "DateTimeOriginal", "GPSLatitude", "GPSLongitude")]
    assert own == [4, "Paris", "2019:07:24 08:25:40+00:00", 48.85, 2.35]
    assert [track["Markers"] for track in read["Tracks"]] == [
        [{"StartTime": 5, "Name": "Toast"}],
        [
            {"StartTime": 0, "Duration": 1200, "Name": ", ".join(by_shot[0])},
            {"StartTime": 1200, "Duration": 2000, "Name": ", ".join(by_shot[1])},
        ],
    ]
    indexed.update(clip.parent)
    assert list(indexed.annotations(confident=True)) == rows


def test_one_shot_changes_or_passes_and_all_are_written(export, indexed, clip):
    sidecar = sidecar_of(clip)
    assert (export("--without", "party"), tags(sidecar) >= {"party", "trip"}) == ({"created": 1}, True)
    for start, left in (("1.20", {"party", "trip"}), ("0.00", {"party"})):
        generation = indexed.generation
        indexed.tag("trip", no=f"{clip}::t={start}")
        assert (export("--since", generation), tags(sidecar) & {"party", "trip"}) == ({"updated": 1}, left)
    assert export("--since", indexed.generation) == {}


def test_shots_in_different_segments(run, model, clip, tmp_path):
    index = gpu_hcp.Index.create(tmp_path / "i", model)
    index.update([f"{clip}::t=1.20", write_photo(clip.with_name("between.jpg"))], videos=True)
    generation = index.generation
    index.update(clip)
    assert [row.start for row in index.annotations() if row.start is not None] == [1.2, 0]
    assert run("export", tmp_path / "i", "--xmp", "--top", 2, "--since", generation).fields["created"] == 1
    shots = sorted(index.annotations(2, under=clip), key=lambda row: row.start)
    assert marker_names(sidecar_of(clip)) == [{tag.concept for tag in shot.tags} for shot in shots]


def test_the_users_deletions_and_markers_stay(export, indexed, clip):
    export("--top", 9)
    gone = min(tags(sidecar := sidecar_of(clip)) - {"party", "trip"})
    exiftool("-overwrite_original", f"-XMP:Subject-={gone}", OWN_TRACK, sidecar)
    assert [export("--top", 9), export("--top", 9)] == [{"updated": 1}, {"unchanged": 1}]
    *shots, own = marker_names(sidecar)
    assert (own, shots[0] | shots[1], gone in tags(sidecar)) == ({"Toast"}, tags(sidecar), False)
    sidecar.write_text(sidecar.read_text().replace("<xmpDM:name>", "<xmpDM:name>Best, ", 1))
    indexed.tag("party", no=f"{clip}::t=0.00")
    export("--top", 9)
    assert ("Best" in marker_names(sidecar)[0], "party" in tags(sidecar)) == (True, False)


def test_a_changed_video_waits_and_its_old_shots_give_no_tags(export, indexed, clip):
    indexed.tag("late", yes=f"{clip}::t=1.20")
    export()
    clip.chmod(0o600)
    assert (export(code=3), mode_of(sidecar := sidecar_of(clip))) == ({"skipped": 1}, 0o600)
    write_clip(clip, [picture(3)], 2)
    indexed.update(clip.parent)
    assert export("--since", indexed.generation) == {"updated": 1}
    assert ("late" in sidecar.read_text(), texts(sidecar, "dc:title")) == (False, [])
    clip.unlink()
    assert export(code=3) == {"failed": 1}


def test_a_photo_of_the_same_stem_never_gets_the_videos_sidecar(export, indexed, clip):
    export("--sidecar", "stem")
    edit(clip.with_suffix(".xmp"), "dc:subject", add="Mine")
    other = clip.with_name("other.mp4")
    photos = [write_photo(video.with_suffix(".jpg")) for video in (clip, other)]
    for video in (clip, other):  # A clip as short as this would pass for a Live Photo's.
        write_clip(video, [picture(1), picture(2)], [1.2, 4])
    indexed.update(clip.parent)
    indexed.update({"no file": picture(5)})
    assert export("--sidecar", "stem", "--top", 1) == {"created": 3, "updated": 1, "skipped": 1}
    names = sorted(path.name for path in clip.parent.glob("*.xmp"))
    assert names == ["clip.jpg.xmp", "clip.xmp", "other.mp4.xmp", "other.xmp"]
    assert ["Mine" in path.read_text() for path in (clip.with_suffix(".xmp"), sidecar_of(photos[0]))] == [True, False]


@pytest.mark.parametrize("extension", ["mov", "mp4", "avi", "flv"])
def test_xmp_is_found_in_each_container_and_damage_raises_nothing(extension, tmp_path):
    video = write_clip(tmp_path / f"a.{extension}", [picture(1)], 0.2)
    xmp = packet(elements=listed("dc:subject", "Oma"))
    if extension in ("mov", "mp4"):
        exiftool("-overwrite_original", "-XMP:Subject=Oma", video)
    else:
        video.write_bytes(video.read_bytes() + b"_PMX" + struct.pack("<I", len(xmp)) + xmp)
    assert embedded(video).keywords.flat == ["Oma"]
    content, generator = video.read_bytes(), random.Random(0)
    for _ in range(100):
        at = generator.randrange(len(content))
        video.write_bytes(content[:at] + generator.choice([b"", generator.randbytes(4) + content[at + 4 :]]))
        assert len(embedded(video).keywords.flat) <= 1
