"""A sidecar hides nothing that its photo holds, keeps the user's edits, and is as private as its photo."""

import os
import random
import stat
import struct
import time

import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from sidecar_files import (
    KEYWORD_FIELDS,
    add_segment,
    edit,
    export,
    keyword_fields,
    listed,
    mode_of,
    packet,
    sidecar_of,
    tags,
    texts,
    write_photo,
)

from gpu_hcp.exports.sidecars.writer import TagUpdate

STARS = 'xmp:Rating="4" xmp:Label="Red" own:secret="7"'
FACE = """<mwg:Regions rdf:parseType="Resource"><mwg:RegionList><rdf:Bag>
<rdf:li><rdf:Description mwg:Name="Anna" mwg:Type="Face"/></rdf:li></rdf:Bag></mwg:RegionList></mwg:Regions>"""
TITLE = """<dc:title><rdf:Alt><rdf:li xml:lang="x-default">Bridge</rdf:li>
<rdf:li xml:lang="de">Brücke</rdf:li></rdf:Alt></dc:title>"""
PRIVATE = listed("dc:subject", "Clinic", "Anna") + listed("lr:hierarchicalSubject", "Who|Anna")
RELEASED = (
    packet(
        elements=listed("dc:subject", "Clinic", "sky", "sea")
        + listed("lr:hierarchicalSubject", "Clinic", "gpu-hcp|sky", "gpu-hcp|sea")
        + listed("digiKam:TagsList", "Clinic", "gpu-hcp/sky", "gpu-hcp/sea", container="Seq")
    )
).replace(b"<x:xmpmeta", b'<x:xmpmeta x:xmptk="gpu-hcp"')
"""As the first release wrote it for a photo with the keyword Clinic: no copies of other fields, and no record."""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def photo(tmp_path):
    return write_photo(tmp_path / "a.jpg", STARS, TITLE + FACE + PRIVATE)


@pytest.fixture
def sidecar(photo):
    assert export(photo, "sky", "sea") == "created"
    return sidecar_of(photo)


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "tif"])
def test_a_new_sidecar_holds_the_photos_xmp(suffix, tmp_path):
    content = packet(STARS, TITLE + FACE + PRIVATE)
    options = {"tiffinfo": {700: content}} if suffix == "tif" else {"xmp": content}
    photo = write_photo(tmp_path / f"a.{suffix}", **options)
    assert [export(photo, "sky"), export(photo, "sky")] == ["created", "unchanged"]
    names = ("xmp:Rating", "xmp:Label", "own:secret", "dc:title", "mwg:Name")
    found = [texts(sidecar_of(photo), name) for name in names]
    assert found == [["4"], ["Red"], ["7"], ["Bridge", "Brücke"], ["Anna"]]
    assert keyword_fields(sidecar_of(photo)) == [
        {"Clinic", "Anna", "sky"},
        {"Clinic", "Who|Anna", "gpu-hcp|sky"},
        {"Clinic", "Who/Anna", "gpu-hcp/sky"},
    ]


def test_a_new_sidecar_holds_the_photos_exif_and_iptc(tmp_path):
    exif = Image.Exif()
    exif.update({Base.Artist: "Ann; Bo", Base.Copyright: "Ann", Base.ImageDescription: "old", Base.Rating: 3})
    exif.update({Base.Orientation: 6, Base.XPTitle: "Brücke\0".encode("utf-16-le")})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:02:03 04:05:06", Base.OffsetTimeOriginal: "+02:00"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "S", GPS.GPSLatitude: (1, 30, 0), GPS.GPSLongitude: (2, 0, 30)}
    photo = write_photo(tmp_path / "a.jpg", 'photoshop:City="Köln"', exif=exif)
    datasets = {120: "Grüße".encode("cp1252"), 90: b"Koeln", 105: b"News", 55: b"19990700"}
    iptc = b"".join(struct.pack(">BBBH", 0x1C, 2, number, len(text)) + text for number, text in datasets.items())
    add_segment(photo, 0xED, b"Photoshop 3.0\08BIM\x04\x04\0\0" + len(iptc).to_bytes(4) + iptc)
    assert export(photo, "sky") == "created"
    expected = {
        "dc:creator": ["Ann", "Bo"],
        "dc:rights": ["Ann"],
        "dc:title": ["Brücke"],
        "dc:description": ["Grüße"],
        "photoshop:City": ["Köln"],
        "photoshop:Headline": ["News"],
        "photoshop:DateCreated": ["1999-07"],
        "xmp:Rating": ["3"],
        "tiff:Orientation": ["6"],
        "exif:DateTimeOriginal": ["2020-02-03T04:05:06+02:00"],
        "exif:GPSLatitude": ["1,30.00000000S"],
        "exif:GPSLongitude": ["2,0.50000000E"],
    }
    assert {name: texts(sidecar_of(photo), name) for name in expected} == expected


def test_develop_settings_are_copied_only_for_a_raw_file(tmp_path):
    jpeg = write_photo(tmp_path / "a.jpg", 'crs:Exposure2012="+1"')
    raw = write_photo(tmp_path / "b.dng", format="TIFF", tiffinfo={700: packet('crs:Exposure2012="+1"')})
    assert [export(jpeg, "sky"), export(raw, "sky")] == ["created", "created"]
    assert [texts(sidecar_of(each), "crs:Exposure2012") for each in (jpeg, raw)] == [[], ["+1"]]


def test_the_readable_part_of_malformed_xmp_is_copied(tmp_path):
    photo = write_photo(tmp_path / "a.jpg", 'xmp:Rating="2"', "<undeclared:x>1</undeclared:x>" + TITLE)
    assert [export(photo, "sky"), export(photo, "sky")] == ["created", "unchanged"]
    assert [texts(sidecar_of(photo), name) for name in ("xmp:Rating", "dc:title")] == [["2"], ["Bridge", "Brücke"]]


def test_later_edits_of_the_photo_reach_its_sidecar(photo, sidecar):
    write_photo(photo, 'xmp:Rating="1" photoshop:City="Bonn"', listed("dc:subject", "Anna", "Party"))
    assert export(photo, "sky", "sea") == "updated"
    names = ("xmp:Rating", "photoshop:City", "xmp:Label", "dc:title", "mwg:Name")
    assert [texts(sidecar, name) for name in names] == [["1"], ["Bonn"], [], [], []]
    assert keyword_fields(sidecar)[1] == {"Anna", "Party", "gpu-hcp|sky", "gpu-hcp|sea"}
    assert "Clinic" not in sidecar.read_text()


def test_edits_of_the_sidecar_stay_whatever_the_photo_says(photo, sidecar):
    edit(sidecar, "xmp:Rating", value="5")
    edit(sidecar, "xmp:Label")
    edit(sidecar, "dc:subject", remove="Clinic")
    edit(sidecar, "dc:subject", add="Mine")
    for rating in (4, 2):
        write_photo(photo, f'xmp:Rating="{rating}" xmp:Label="Red"', PRIVATE)
        export(photo, "sky")
        assert [texts(sidecar, "xmp:Rating"), texts(sidecar, "xmp:Label")] == [["5"], []]
        assert keyword_fields(sidecar)[:2] == [{"Anna", "Mine", "sky"}, {"Who|Anna", "Mine", "gpu-hcp|sky"}]


def test_a_users_own_sidecar_gets_no_copies_of_other_fields(photo):
    sidecar_of(photo).write_bytes(packet('xmp:Rating="1"'))
    assert export(photo, "sky") == "updated"
    assert [texts(sidecar_of(photo), name) for name in ("xmp:Rating", "xmp:Label")] == [["1"], []]


def test_a_new_sidecar_does_not_hide_one_that_two_photos_share(photo):
    write_photo(photo.with_suffix(".png"))
    photo.with_suffix(".xmp").write_bytes(packet('xmp:Rating="1"', listed("dc:subject", "Shared")))
    assert export(photo, "sky") == "created"
    assert [texts(sidecar_of(photo), name) for name in ("xmp:Rating", "xmp:Label")] == [["1"], ["Red"]]
    assert keyword_fields(sidecar_of(photo))[0] == {"Shared", "Clinic", "Anna", "sky"}


@pytest.mark.parametrize("new_tags", [["sea"], []])
def test_another_picture_at_the_name_inherits_nothing(new_tags, photo, sidecar):
    edit(sidecar, "dc:subject", remove="sea")
    edit(sidecar, "xmp:Label")
    export(photo, "sky", "sea")
    write_photo(photo, 'xmp:Label="Blue"', picture=1)
    assert export(photo, *new_tags) == "updated"
    assert (tags(sidecar), texts(sidecar, "dc:subject"), texts(sidecar, "xmp:Label")) == (
        set(new_tags),
        new_tags,
        ["Blue"],
    )
    assert [word for word in ("Clinic", "Anna", "Who", "Bridge", "Rating", "sky") if word in sidecar.read_text()] == []


@pytest.mark.parametrize(("field", "text"), [*zip(KEYWORD_FIELDS, ["sea", "gpu-hcp|sea", "gpu-hcp/sea"], strict=True)])
def test_a_tag_deleted_from_any_field_stays_away(field, text, photo, sidecar):
    edit(sidecar, field, remove=text)
    assert export(photo, "sky", "sea") == "updated"
    # Neither a night without the tag nor an edit of the photo's metadata forgets the deletion.
    export(photo, "sky")
    write_photo(photo, 'xmp:Rating="1"', quality=90)
    export(photo, "sky", "sea", "sun")
    assert keyword_fields(sidecar) == [{"sky", "sun"}, {"gpu-hcp|sky", "gpu-hcp|sun"}, {"gpu-hcp/sky", "gpu-hcp/sun"}]


def test_a_deletion_outlasts_turning_the_photo(photo, sidecar):
    edit(sidecar, "dc:subject", remove="sea")
    (exif := Image.Exif())[Base.Orientation] = 6
    write_photo(photo, exif=exif)
    export(photo, "sky", "sea")
    assert (tags(sidecar), texts(sidecar, "tiff:Orientation")) == ({"sky"}, ["6"])


def test_deleting_every_keyword_field_deletes_every_tag(photo, sidecar):
    for field in KEYWORD_FIELDS:
        edit(sidecar, field)
    export(photo, "sky", "sea", "sun")
    assert keyword_fields(sidecar) == [{"sun"}, {"gpu-hcp|sun"}, {"gpu-hcp/sun"}]


def test_a_deleted_tag_returns_by_a_yes_or_by_hand(photo, sidecar):
    edit(sidecar, "dc:subject", remove="sea")
    edit(sidecar, "dc:subject", remove="sky")
    export(photo, "sky", "sea")
    assert tags(sidecar) == set()
    export(photo, "sky", "sea", confirmed=["sea"])
    assert tags(sidecar) == {"sea"}
    edit(sidecar, "digiKam:TagsList", add="gpu-hcp/sky")
    export(photo, "sky", "sea", confirmed=["sea"])
    assert tags(sidecar) == {"sea", "sky"}


def test_a_name_filed_under_gpu_hcp_by_hand_becomes_a_keyword(photo, sidecar):
    edit(sidecar, "digiKam:TagsList", add="gpu-hcp/Boat")
    export(photo, "sky")
    assert keyword_fields(sidecar)[2] == {"Clinic", "Who/Anna", "Boat", "gpu-hcp/sky"}


def test_a_tag_is_one_path_and_its_parents_go_with_it(tmp_path):
    photo, path = write_photo(tmp_path / "a.jpg"), "Tiere>Haustiere>Hund"
    export(photo, "Tiere", "Tiere>Haustiere", path)
    sidecar = sidecar_of(photo)
    assert keyword_fields(sidecar) == [
        {"Tiere", "Haustiere", "Hund"},
        {"gpu-hcp|Tiere|Haustiere|Hund"},
        {"gpu-hcp/Tiere/Haustiere/Hund"},
    ]
    edit(sidecar, "dc:subject", remove="Hund")
    export(photo, "Tiere", "Tiere>Haustiere", path)
    assert keyword_fields(sidecar)[:2] == [{"Tiere", "Haustiere"}, {"gpu-hcp|Tiere|Haustiere"}]
    export(photo, "sky")
    assert keyword_fields(sidecar)[:2] == [{"sky"}, {"gpu-hcp|sky"}]


def test_removing_stale_tags_adds_no_tag_and_no_sidecar(photo, sidecar):
    other = write_photo(photo.with_name("b.jpg"))
    assert [export(each, "sky", "sun", update=TagUpdate.REMOVE_STALE) for each in (photo, other)] == [
        "updated",
        "unchanged",
    ]
    assert (tags(sidecar), sidecar_of(other).exists()) == ({"sky"}, False)
    export(photo, "sky", "sun", "sea")
    assert tags(sidecar) == {"sky", "sun", "sea"}


def test_a_sidecar_of_the_first_release_stops_hiding_and_follows_the_photo(photo):
    (sidecar := sidecar_of(photo)).write_bytes(RELEASED.replace(b"<rdf:li>sea</rdf:li>", b"<rdf:li>Mine</rdf:li>"))
    assert [export(photo, "sky", "sea"), export(photo, "sky", "sea")] == ["updated", "unchanged"]
    assert (texts(sidecar, "xmp:Rating"), keyword_fields(sidecar)[0]) == (["4"], {"Clinic", "Anna", "Mine", "sky"})
    write_photo(photo, picture=1)
    export(photo, "sun")
    assert (texts(sidecar, "xmp:Rating"), keyword_fields(sidecar)[0]) == ([], {"Mine", "sun"})


@pytest.mark.parametrize(("last_writer", "kept"), [(b"gpu-hcp", {"Mine"}), (b"Exiv2", {"Mine", "Clinic"})])
def test_a_sidecar_of_the_first_release_drops_the_keywords_of_a_replaced_photo(last_writer, kept, photo):
    sidecar = sidecar_of(photo)
    sidecar.write_bytes(RELEASED.replace(b'xmptk="gpu-hcp', b'xmptk="' + last_writer))
    edit(sidecar, "dc:subject", add="Mine")
    # The file system's clock is coarse.
    while write_photo(photo, picture=1).stat().st_ctime_ns <= sidecar.stat().st_ctime_ns:
        time.sleep(0.001)
    export(photo, "sun")
    assert keyword_fields(sidecar)[0] == kept | {"sun"}


def test_the_record_is_in_its_own_namespace_and_a_damaged_one_loses_nothing(photo, sidecar):
    content = sidecar.read_text()
    assert '<gpuhcp:Record xmlns:gpuhcp="urn:gpu-hcp:xmp:1">{' in content
    sidecar.write_text(content.replace('{"created"', '{{"created"'))
    assert export(photo, "sky") == "updated"
    assert (texts(sidecar, "xmp:Rating"), keyword_fields(sidecar)[0]) == (["4"], {"Clinic", "Anna", "sky"})


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_agree_with_a_plain_model(seed, tmp_path):
    rng, photo = random.Random(seed), tmp_path / "a.jpg"
    sidecar, picture, rating, embedded, predicted = sidecar_of(photo), 0, 1, set(), {"sky"}
    deleted, added, own_rating = set(), {}, None
    for step in range(25):
        shown = tags(sidecar) if step else set()
        action = rng.choice(["photo", "picture", "model", "delete", "add", "rate"]) if step else "photo"
        if action in ("photo", "picture"):
            rating, embedded = rng.randint(1, 4), set(rng.sample(["Anna", "Bo", "Clinic"], rng.randint(0, 2)))
            if action == "picture":
                picture, deleted = picture + 1, set()
            write_photo(photo, f'xmp:Rating="{rating}"', listed("dc:subject", *sorted(embedded)), picture)
        elif action == "model":
            predicted = set(rng.sample(["sky", "sea", "sun", "dog"], rng.randint(0, 3)))
        elif action == "delete" and shown:
            deleted.add(tag := rng.choice(sorted(shown)))
            edit(sidecar, "digiKam:TagsList", remove=f"gpu-hcp/{tag}")
        elif action == "add":
            added[f"mine {step}"] = field = rng.choice(KEYWORD_FIELDS)
            edit(sidecar, field, add=f"mine {step}")
        elif action == "rate":
            edit(sidecar, "xmp:Rating", value=str(own_rating := 5))
        export(photo, *sorted(predicted))
        users, ours = embedded | set(added), predicted - deleted
        assert keyword_fields(sidecar)[1:] == [users | {f"gpu-hcp{mark}{tag}" for tag in ours} for mark in "|/"]
        assert keyword_fields(sidecar)[0] == embedded | ours | {name for name in added if added[name] == "dc:subject"}
        assert texts(sidecar, "xmp:Rating") == [str(own_rating or rating)]


@pytest.mark.parametrize(("of_photo", "of_sidecar"), [(0o600, 0o600), (0o640, 0o640), (0o400, 0o600), (0o777, 0o644)])
def test_a_new_sidecar_is_no_more_open_than_its_photo(of_photo, of_sidecar, photo):
    photo.chmod(of_photo)
    export(photo, "sky")
    assert mode_of(sidecar_of(photo)) == of_sidecar


@pytest.mark.parametrize("content", [None, RELEASED, packet()], ids=["ours", "released", "the user's"])
def test_an_existing_sidecar_is_closed_with_its_photo(content, photo, sidecar):
    if content:
        sidecar.write_bytes(content)
    photo.chmod(0o600)
    assert (export(photo, "sky", "sea"), mode_of(sidecar)) == ("updated", 0o600)


def test_the_sidecar_of_a_link_is_as_closed_as_the_folder_of_its_target(photo, tmp_path):
    (tmp_path / "private").mkdir(0o700)
    photo.symlink_to(photo.rename(tmp_path / "private/a.jpg"))
    export(photo, "sky")
    assert mode_of(sidecar_of(photo)) == 0o600


@as_root
def test_a_new_sidecar_has_its_photos_owner_and_group_or_is_closed(photo, monkeypatch):
    os.chown(photo, 1234, 5678)
    photo.chmod(0o640)
    export(photo, "sky")
    status = sidecar_of(photo).stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (1234, 5678, 0o640)

    def refuse(*arguments):
        raise PermissionError

    sidecar_of(photo).unlink()
    monkeypatch.setattr(os, "fchown", refuse)
    assert (export(photo, "sky"), mode_of(sidecar_of(photo))) == ("created", 0o600)


def test_a_new_sidecar_has_its_photos_access_control_list(photo):
    nobody = 0xFFFFFFFF
    # The owner, user 1234, the group, the mask and others: all may read except that user.
    entries = [(0x01, 6, nobody), (0x02, 0, 1234), (0x04, 4, nobody), (0x10, 4, nobody), (0x20, 4, nobody)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(photo, "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access control lists")
    assert [export(photo, "sky"), export(photo, "sky")] == ["created", "unchanged"]
    assert os.getxattr(sidecar_of(photo), "system.posix_acl_access") == acl
