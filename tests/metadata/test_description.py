"""A photo's date, position and keywords, from the photo, its sidecars and its name."""

import builtins
import errno
import io
import json
import os
import random
import subprocess
import sys

import pytest
from PIL import Image, ImageFile, PngImagePlugin
from PIL.ExifTags import IFD, Base

from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.metadata import UNKNOWN
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.metadata.description import Description, describe, keyword_matches, read_capture
from gpu_hcp.metadata.sidecars import sidecars_among
from sidecar_files import add_segment, edit, export, listed, packet, sidecar_of, write_photo

OWN, CORRECTED = "2023-01-02T09:00:07+01:00", "1987-06-05T14:30:00-04:00"
PARIS, SANTIAGO = (48.85833333, 2.29444444), (-33.5, -70.75)
IN_SANTIAGO = 'exif:GPSLatitude="33,30S" exif:GPSLongitude="70,45W"'
CORRECTION = f'exif:DateTimeOriginal="{CORRECTED}" {IN_SANTIAGO}'


def exif(moment="2023:01:02 09:00:07"):
    tags = Image.Exif()
    tags[IFD.Exif] = {Base.DateTimeOriginal: moment, Base.OffsetTimeOriginal: "+01:00"}
    tags[IFD.GPSInfo] = {1: "N", 2: (48.0, 51.0, 30.0), 3: "E", 4: (2.0, 17.0, 40.0)}
    return tags.tobytes()


def takeout(title="a.jpg", seconds="1467979200", **fields):
    times = {"creationTime": {"timestamp": "1700000000"}, "photoTakenTime": {"timestamp": seconds}}
    return json.dumps({"title": title, **times, "geoData": {"latitude": -33.5, "longitude": -70.75}} | fields)


def described(photo):
    """Describe a photo as the index does, and check that its bytes and its stream give the same."""
    sidecars = [
        str(photo.parent / name) for name in sidecars_among(sorted(os.listdir(photo.parent))).get(photo.name, ())
    ]
    with photo.open("rb") as stream:
        capture = read_capture(stream)
        description = describe(photo.name, capture, stream, sidecars)
    assert describe(photo.name, capture, photo.read_bytes(), sidecars) == description
    return description


@pytest.fixture
def photo(tmp_path):
    return write_photo(tmp_path / "a.jpg", elements=listed("dc:subject", "Anna"), exif=exif())


def test_each_source_gives_way_to_the_one_before(tmp_path):
    photo = write_photo(tmp_path / "IMG-20200314-WA0003.jpg")
    assert described(write_photo(tmp_path / "a.jpg")) == Description(None, None, None, ())
    assert described(photo) == ("2020-03-14", "name", None, ())
    photo.with_suffix(".jpg.json").write_text(takeout(photo.name))
    assert described(photo) == ("2016-07-08T12:00:00Z", "takeout", SANTIAGO, ())
    write_photo(photo, 'photoshop:DateCreated="1985"')
    assert described(photo) == ("1985", "photo", SANTIAGO, ())
    write_photo(photo, exif=exif())
    assert described(photo) == (OWN, "photo", PARIS, ())
    photo.with_suffix(".xmp").write_bytes(packet(CORRECTION))
    assert described(photo) == (CORRECTED, "sidecar", SANTIAGO, ())
    sidecar_of(photo).write_bytes(packet('photoshop:DateCreated="1999"'))
    assert described(photo) == ("1999", "sidecar", SANTIAGO, ())


@pytest.mark.parametrize(
    "copy",
    [
        *(OWN, "2023-01-02T09:00:07", "2023:01:02 09:00:07.000", "2023-01-02T09:00", "2023-01-02"),
        *("2023-01-02T08:00:07Z", "2023-01-02T09:00:07Z", "2023-01-02T00:00:00", "2002-12-08T12:00:00", "0000"),
    ],
)
def test_a_sidecar_that_repeats_the_photo_changes_nothing(photo, copy):
    place = 'exif:GPSLatitude="48,51.5001N" exif:GPSLongitude="2,17.6667E"'
    sidecar_of(photo).write_bytes(packet(f'exif:DateTimeOriginal="{copy}" xmp:CreateDate="2024-05-06" {place}'))
    assert described(photo) == (OWN, "photo", PARIS, ("Anna",))


@pytest.mark.parametrize("date", ["2023-01-02T09:00:07-05:00", "2023-01-02T10:00:07", "1980-01-01T00:00:00"])
def test_small_and_round_corrections_count(photo, date):
    sidecar_of(photo).write_bytes(packet(f'exif:DateTimeOriginal="{date}"'))
    assert described(photo)[:2] == (date, "sidecar")


def test_an_unset_clock_is_no_date_in_a_sidecar_either(photo):
    write_photo(photo, exif=exif("1980:01:01 00:00:00"))
    sidecar_of(photo).write_bytes(packet('exif:DateTimeOriginal="1980-01-01T00:00:00"'))
    assert described(photo)[:2] == (None, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("declared", ["", "UTF-8", "UTF-16"])
def test_sidecars_in_any_encoding_and_with_any_prefix(photo, encoding, declared):
    text = packet(CORRECTION, listed("dc:subject", "Zoë")).decode().replace("exif:", "e:").replace(":exif", ":e")
    declaration = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    sidecar_of(photo).write_bytes(f"{declaration}\r\n{text}\r\n\0".encode(encoding))
    assert described(photo) == (CORRECTED, "sidecar", SANTIAGO, ("Anna", "Zoë"))


@pytest.mark.parametrize(
    ("stated", "owners"),
    [("", ["a.cr2"]), ("CR2", ["a.cr2"]), ("JPG", ["a.jpg"]), ("MOV", ["a.mov"]), ("NEF", ["a.cr2"])],
)
def test_a_shared_stem_gives_the_sidecar_to_its_owner(tmp_path, stated, owners):
    files = [write_photo(tmp_path / name, format="JPEG") for name in ("a.cr2", "a.jpg", "a.mov")]
    (tmp_path / "a.xmp").write_bytes(packet(f'{CORRECTION} photoshop:SidecarForExtension="{stated}"'))
    assert [file.name for file in files if described(file).taken] == owners


def test_takeout_placeholders_and_upload_times_are_ignored(tmp_path):
    photo, file = write_photo(tmp_path / "a.jpg"), tmp_path / "a.jpg.json"
    nowhere = {"latitude": 0.0, "longitude": 0.0}
    file.write_text(takeout(seconds="0", geoData=nowhere))
    assert described(photo) == Description()
    file.write_text(takeout(photoTakenTime=None, geoData=nowhere, geoDataExif={"latitude": 1.5, "longitude": 0}))
    assert described(photo) == (None, None, (1.5, 0), ())
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        file.write_text(takeout(seconds=-141_868_800), encoding)
        assert described(photo) == ("1965-07-04T00:00:00Z", "takeout", SANTIAGO, ())


def test_a_takeout_file_that_was_saved_again_in_a_windows_code_page_is_read(tmp_path):
    text = takeout(seconds=-141_868_800, description="cafe").replace("cafe", "café")
    (tmp_path / "a.jpg.json").write_text(text, "cp1252")
    assert described(write_photo(tmp_path / "a.jpg")) == ("1965-07-04T00:00:00Z", "takeout", SANTIAGO, ())


def test_cut_names_are_told_apart_by_their_titles(tmp_path):
    start = "x" * 46
    (tmp_path / f"{start}.json").write_text(takeout(f"{start}b: the rest.jpg", "1000000000"))
    (tmp_path / f"{start}(1).json").write_text(takeout(f"{start}a: the rest.jpg", "1500000000"))
    taken = [described(write_photo(tmp_path / f"{start}{letter}.jpg")).taken for letter in "abc"]
    assert taken == ["2017-07-14T02:40:00Z", "2001-09-09T01:46:40Z", None]


@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.xmp", "a.jpg.json", "a.json"])
def test_unusable_sidecars_are_skipped(tmp_path, name):
    photo, file = write_photo(tmp_path / "a.jpg"), tmp_path / name
    entities = b'<!DOCTYPE x [<!ENTITY a "1987">]>' + packet('exif:DateTimeOriginal="&a;"')
    unrelated = b'{"title": "a.jpg", "timestamp": 1467979200, "geoData": [1, 2], "photoTakenTime": "noon"}'
    for content in (
        b"",
        b"<a/>",
        b'["geoData"]',
        b"[" * 9999 + b'"geoData"',
        packet(CORRECTION)[:-30],
        entities,
        unrelated,
    ):
        file.write_bytes(content)
        assert described(photo) == Description()
    os.truncate(file, 1 << 30)
    assert described(photo) == Description()
    file.unlink()
    for make in (os.mkfifo, lambda path: path.symlink_to("gone"), lambda path: path.symlink_to(path)):
        make(file)
        assert described(photo) == Description()
        file.unlink()
    file.mkdir()
    assert described(photo) == Description()


@pytest.mark.parametrize("name", ["a.xmp", "a.json"])
def test_a_sidecar_that_cannot_be_read_now_raises(tmp_path, monkeypatch, name):
    def failing(*arguments, **options):
        raise OSError(errno.EIO, "Input/output error")

    (tmp_path / name).write_text("{}")
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", failing)
        with pytest.raises(OSError, match="Input/output"):
            describe("a.jpg", UNKNOWN, None, [str(tmp_path / name)])


def test_random_damage_never_fails_a_photo(photo):
    export(photo, "sky")
    rng, files = random.Random(0), [photo, sidecar_of(photo), photo.with_suffix(".json")]
    files[2].write_text(takeout())
    originals = [file.read_bytes() for file in files]
    for _ in range(100):
        for file, original in zip(files, originals, strict=True):
            at = rng.randrange(len(original))
            file.write_bytes(original[:at] + rng.randbytes(1) + original[at + 1 :])
        taken, source, _, keywords = described(photo)
        assert bool(taken) == bool(source)
        assert len((taken or "").encode("ascii")) <= 25
        assert all(keyword and min(keyword) >= " " for keyword in keywords)


def test_keywords_are_joined_from_every_block_and_sidecar(tmp_path):
    flat = listed("dc:subject", "Paris", "Places", "exported", "darktable", "geo:lat=48.8", "sky", "two\tlines\x85")
    paths = listed("lr:hierarchicalSubject", "Places|Paris", "darktable|exported", "gpu-hcp|sky")
    photo = write_photo(tmp_path / "a.jpg", elements=flat + paths)
    assert described(photo).keywords == ("Places|Paris", "two lines")
    sidecar_of(photo).write_bytes(packet("", listed("digiKam:TagsList", "People/Zoë", "places/paris")))
    assert described(photo).keywords == ("People|Zoë", "Places|Paris", "two lines")

    iptc, windows = write_photo(tmp_path / "b.jpg"), Image.Exif()
    add_segment(iptc, 0xED, b"Photoshop 3.0\x008BIM\x04\x04\0\0\0\0\0\x0a\x1c\x02\x19\0\x05Caf\xe9\x07")
    assert described(iptc).keywords == ("Café",)
    windows[Base.XPKeywords] = "Boat;Ärger\0".encode("utf-16-le")
    for name in ("c.jpg", "c.png", "c.webp"):
        assert described(write_photo(tmp_path / name, exif=windows)).keywords == ("Boat", "Ärger")


def test_keywords_past_the_limits_are_skipped(tmp_path):
    many = listed("dc:subject", *range(10_001))
    photo = write_photo(tmp_path / "a.webp", elements=many)
    sidecar_of(photo).write_bytes(packet(CORRECTION, many))
    photo.with_suffix(".xmp").write_bytes(packet("", listed("dc:subject", "Anna", "x" * 1001)))
    assert described(photo) == (CORRECTED, "sidecar", SANTIAGO, ("Anna",))


def test_keywords_match_by_whole_levels():
    keyword = "Places|Österreich|Große Straße"
    for wanted in ("places", "O\u0308STERREICH", "GROSSE  STRASSE", "places | österreich", keyword):
        assert keyword_matches(keyword, wanted)
    for wanted in ("place", "Straße", "Places|Große Straße", "österreich|places", "", "|"):
        assert not keyword_matches(keyword, wanted)


def test_an_export_changes_no_description(tmp_path):
    rng, words = (
        random.Random(0),
        ["sky", "Sky", "Anna", "Dog", "AC/DC", "Animals|Dog", "Places|France|Paris", "France"],
    )

    def some_keywords():
        chosen = rng.sample(words, rng.randrange(4))
        return rng.choice(
            [
                listed("dc:subject", *(word.split("|")[-1] for word in chosen)),
                listed("lr:hierarchicalSubject", *chosen) + listed("dc:subject", *"|".join(chosen).split("|")),
                listed("digiKam:TagsList", *(word.replace("|", "/") for word in chosen), container="Seq"),
            ]
        )

    for number in range(int(os.environ.get("GPU_HCP_TEST_SEEDS", 15))):
        (folder := tmp_path / str(number)).mkdir()
        tags = rng.choice([b"", exif(), exif("2015:09:10 24:20:30"), exif("1980:01:01 00:00:00")])
        photo = write_photo(folder / "a.jpg", rng.choice(["", 'xmp:CreateDate="1999"']), some_keywords(), exif=tags)
        if rng.random() < 0.3:
            write_photo(folder / "a.png", picture=1)
        for name in rng.sample(["a.xmp", "a.jpg.xmp"], rng.randrange(3)):
            (folder / name).write_bytes(packet(rng.choice(["", CORRECTION, IN_SANTIAGO]), some_keywords()))
        before = described(photo)
        for _ in range(2):
            assert export(photo, *rng.sample(["sky", "Animals>Dog", "tree", "paris"], 2)) != "failed"
            assert described(photo) == before, number


def test_our_copies_give_way_to_the_photo_and_edits_do_not(photo):
    export(photo, "sky")
    write_photo(photo, elements=listed("dc:subject", "Anne"), exif=exif("2001:02:03 04:05:06"))
    assert described(photo) == ("2001-02-03T04:05:06+01:00", "photo", PARIS, ("Anne",))
    write_photo(photo, picture=1)
    assert described(photo) == Description()
    edit(sidecar_of(photo), "exif:DateTimeOriginal", value=CORRECTED)
    edit(sidecar_of(photo), "exif:GPSLatitude", value="33,30S")
    edit(sidecar_of(photo), "dc:subject", add="Boat")
    edited = (CORRECTED, "sidecar", (-33.5, PARIS[1]), ("Boat",))
    assert described(photo) == edited
    export(photo, "tree")
    assert described(photo) == edited


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "late PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("in_exif", [True, False])
def test_read_capture_finds_what_decoding_does(kind, in_exif, monkeypatch):
    import pillow_heif

    stream, xmp, image = io.BytesIO(), packet(CORRECTION), Image.new("RGB", (64, 64))
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", xmp.decode())
    options = {"exif": exif()} if in_exif else {"xmp": xmp, "pnginfo": text, "tiffinfo": {700: xmp}}
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(stream, **options)
    else:
        image.save(stream, kind.split()[-1], **options)
    data = stream.getvalue()
    if kind == "late PNG":
        pixels = data.index(b"IDAT") - 4
        data = data[:33] + data[pixels:-12] + data[33:pixels] + data[-12:]
    expected = (OWN, PARIS) if in_exif else (CORRECTED, SANTIAGO)
    assert decode(data, DecodeOptions(16, read_metadata=True)).capture == expected
    loaded = []
    monkeypatch.setattr(ImageFile.ImageFile, "load", loaded.append)
    assert read_capture(io.BytesIO(data)) == expected
    assert not loaded


def test_importing_loads_no_xml_library():
    code = "import sys, gpu_hcp.metadata.description, gpu_hcp.metadata.sidecars; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split()
    assert not {"lxml", "av", "rawpy"} & set(modules)
