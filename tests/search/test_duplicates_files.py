"""A file is offered for deletion only if the kept one is really there and holds all that it holds."""

import io
import os
import shutil
import subprocess
import tarfile

import pytest
from PIL import ExifTags, Image, PngImagePlugin

from copies import camera, encoded, groups, indexed, offered, photo, verdicts, write, xmp
from gpu_hcp import Index, UsageError
from gpu_hcp.search.duplicates import pipeline
from needs import program
from stores import S3, environment

LACKS = "it has what the first of its group lacks: "
RATED = xmp("<xmp:Rating>5</xmp:Rating>")


def small(seed):
    return photo(seed, (96, 72))


def jpeg(seed, **options):
    return encoded(small(seed), quality=90, **options)


@pytest.fixture
def twins(model, tmp_path):
    return indexed(model, tmp_path, dict.fromkeys(["a.jpg", "b.jpg"], jpeg(1, exif=camera())))


@pytest.mark.parametrize("name", ["a.jpg", "b.jpg"])
@pytest.mark.parametrize("change", ["deleted", "rewritten", "linked"])
def test_there_is_no_group_once_one_of_two_equal_files_has_changed(twins, tmp_path, name, change):
    path = tmp_path / "photos" / name
    before, content = path.stat(), path.read_bytes()
    path.unlink()
    if change == "rewritten":
        path.write_bytes(content.replace(b"2021:", b"1987:"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "linked":
        path.symlink_to("b.jpg" if name == "a.jpg" else "a.jpg")
    assert twins.duplicates() == []
    twins.update(tmp_path / "photos")
    assert twins.duplicates() == []


def test_a_date_that_exiftool_corrected_in_place_is_noticed(twins, tmp_path, caplog):
    edit = ["-P", "-overwrite_original_in_place", "-DateTimeOriginal=1987:06:05 14:30:00"]
    subprocess.run([program("exiftool"), "-q", *edit, tmp_path / "photos/b.jpg"], check=True)
    assert twins.duplicates() == []
    assert caplog.messages == [f"gpu-hcp: left out {tmp_path}/photos/b.jpg: it has changed since it was indexed"]


def test_a_group_is_dropped_if_a_file_goes_during_the_search(twins, tmp_path, monkeypatch):
    def then_delete(*arguments):
        found = grouped(*arguments)
        (tmp_path / "photos/a.jpg").unlink()
        return found

    grouped = pipeline.groups_of_copies
    monkeypatch.setattr(pipeline, "groups_of_copies", then_delete)
    assert twins.duplicates() == []


@pytest.mark.parametrize("kind", ["symbolic", "hard", "folder"])
def test_a_link_is_never_kept_in_place_of_its_file(model, tmp_path, kind):
    write(top := tmp_path / "photos", {"originals/a.jpg": jpeg(1), "backup/a.jpg": jpeg(1)})
    if kind == "folder":
        (top / "album").symlink_to("originals")
    else:
        (top / "album").mkdir()
        (os.symlink if kind == "symbolic" else os.link)(top / "originals/a.jpg", top / "album/a.jpg")
    index = Index.create(tmp_path / "i", model)
    for name in ("album", "originals"):
        index.update(top / name)
    assert index.duplicates() == index.duplicates(prefer=top / "album", similar=True) == []
    index.update(top / "backup")
    assert offered(index.duplicates()) == offered(index.duplicates(prefer=top / "album")) == ["backup/a.jpg"]
    if kind != "folder":
        assert offered(index.duplicates(prefer=top / "backup", under=[top / "originals", top / "backup"])) == []


def test_the_plain_name_is_kept_and_never_a_file_in_the_bin(model, tmp_path):
    names = ["IMG copy.jpg", "IMG (1).jpg", "Copy of IMG.jpg", "IMG - Kopie.jpg", "IMG 2.jpg", "A/Trash/IMG.jpg"]
    found = indexed(model, tmp_path, dict.fromkeys([*names, "IMG.jpg"], jpeg(1))).duplicates()
    assert (verdicts(found)["IMG.jpg"], offered(found)) == ((True, "it has the plain name"), sorted(names))


def test_earlier_preferred_folders_come_first_but_lose_no_detail(model, tmp_path, run):
    files = {f"{folder}/x.jpg": jpeg(1) for folder in ("a", "b", "bc", "c/deep")}
    index = indexed(model, tmp_path, files | {"a/y.png": photo(2), "b/y.png": photo(2).resize((160, 120))})
    top = tmp_path / "photos"
    found = verdicts(index.duplicates(prefer=[top / "c", top / "b"]))
    assert {name: reason for name, (keep, reason) in found.items() if keep} == {
        "c/deep/x.jpg": "it is in the preferred folder",
        "b/y.png": "it is in the preferred folder",
        "a/y.png": LACKS + "more detail",
    }
    records = run("duplicates", tmp_path / "i", "--prefer", top / "b", "--prefer", top / "c").records
    assert [each["path"] for each in records if each["keep"]] == ["b/x.jpg", "b/y.png", "a/y.png"]
    with pytest.raises(UsageError, match="there is no such folder"):
        index.duplicates(prefer=top / "typo")


def kept_beside_the_preferred(model, folder, files):
    """Return what each file outside ``first`` has that its copy in that folder lacks; None if it is offered."""
    found = verdicts(indexed(model, folder, files).duplicates(prefer=folder / "photos/first"))
    others = {name: verdict for name, verdict in found.items() if not name.startswith("first/")}
    return {name: reason.removeprefix(LACKS) if keep else None for name, (keep, reason) in others.items()}


def test_a_file_with_metadata_of_its_own_stays(model, tmp_path):
    def exif(**fields):
        (block := Image.Exif()).update({ExifTags.Base[name]: value for name, value in fields.items()})
        return block

    (text := PngImagePlugin.PngInfo()).add_text("parameters", "a prompt")
    made = {
        "a rating": jpeg(0, xmp=RATED),
        "a keyword": jpeg(1, xmp=xmp("<dc:subject><rdf:Bag><rdf:li>Anna</rdf:li></rdf:Bag></dc:subject>")),
        "a caption": jpeg(2, comment="At the lake"),
        "a creator": jpeg(3, exif=exif(Artist="Anna")),
        "a modification date": jpeg(4, exif=exif(DateTime="1987:06:05 14:30:00")),
        "a video or other data after the picture": jpeg(5) + b"\0\0\0\x18ftypmp42 a motion photo",
        "other metadata": encoded(Image.open(io.BytesIO(jpeg(6))), "PNG", pnginfo=text),
        None: jpeg(7, exif=exif(Software="An editor", DateTime="2024:01:01 00:00:00")),
    }
    files = {f"first/{seed}.jpg": jpeg(seed) for seed in range(len(made))}
    files |= {f"{seed}.jpg": content for seed, content in enumerate(made.values())}
    assert kept_beside_the_preferred(model, tmp_path, files) == {f"{seed}.jpg": why for seed, why in enumerate(made)}


def test_a_file_with_a_sidecar_of_its_own_stays(model, tmp_path):
    long, json = "a-long-name-from-a-messaging-app-0123456789-0123456789.jpg", "a .json file beside it"
    tags = xmp(
        "<dc:subject><rdf:Bag><rdf:li>dog</rdf:li></rdf:Bag></dc:subject><own:Record>{}</own:Record>"
        "<lr:hierarchicalSubject><rdf:Bag><rdf:li>gpu-hcp|dog</rdf:li></rdf:Bag></lr:hierarchicalSubject>"
    )
    cases = [
        ("a.jpg", "a.jpg.xmp", RATED, "a rating"),
        ("b.jpg", "b.XMP", RATED, "a rating"),
        ("c.jpg", "c_01.jpg.xmp", RATED, "a rating"),
        ("d.jpg", "d.xmp", b"<not xmp", "a .xmp file beside it"),
        ("e.jpg", "e.xmp", xmp("<tiff:Orientation>6</tiff:Orientation>"), "a rotation"),
        ("f.jpg", "f.MOV", b"a live photo", "a .mov file beside it"),
        ("g(1).jpg", "g.jpg.supplemental-metadata(1).json", b"{}", json),
        (long, long[:46] + ".json", b"{}", json),
        ("h.jpg", "h.jpg.xmp", tags.replace(b"{}", b'{"deleted_tags":["0A"]}'), "a deletion of a tag"),
        ("i.jpg", "i.jpg.xmp", tags, None),
        ("j.jpg", "j.jpg.xmp", tags.replace(b"xmp:1", b"xmp:1/"), None),
        ("k.jpg", "k.png.xmp", RATED, None),
        ("l.jpg", "l.xmp", RATED, None),
    ]
    files = {"first/l.jpg.xmp": RATED}
    for seed, (name, sidecar, content, _) in enumerate(cases):
        files |= {f"first/{name}": jpeg(seed), name: jpeg(seed), sidecar: content}
    assert kept_beside_the_preferred(model, tmp_path, files) == {name: why for name, *_, why in cases}


def test_a_sidecar_that_appears_later_decides_which_file_is_kept(twins, tmp_path):
    assert offered(twins.duplicates()) == ["b.jpg"]
    write(tmp_path / "photos", {"b.xmp": RATED})
    assert verdicts(twins.duplicates()) == {"b.jpg": (True, "it has a rating"), "a.jpg": (False, "equal bytes")}


def test_exported_tags_keep_no_copy(twins, tmp_path, run):
    run("export", tmp_path / "i", "--xmp", "--top", 3)
    (sidecar,) = (tmp_path / "photos").glob("a*.xmp")
    sidecar.unlink()
    assert offered(twins.duplicates()) == ["b.jpg"]


def test_a_photo_with_an_answer_of_its_own_stays(model, tmp_path):
    index = indexed(model, tmp_path, {"a.png": photo(1), "b.png": photo(1).resize((160, 120))})
    index.tag("sea", no=[tmp_path / "photos/b.png"])
    assert verdicts(index.duplicates())["b.png"] == (True, LACKS + "an answer of yours")
    index.tag("sea", no=[tmp_path / "photos/a.png"])
    assert offered(index.duplicates()) == ["b.png"]


def test_a_tar_member_is_replaced_only_by_a_member_with_the_same_caption(model, tmp_path):
    members = {"a.jpg": jpeg(1), "a.txt": b"dog", "b.jpg": jpeg(1), "b.txt": b"dog", "c.jpg": jpeg(1), "c.txt": b"cat"}
    write(tmp_path / "members", members | {"d.jpg": jpeg(2)})
    with tarfile.open(tmp_path / "s.tar", "w") as shard:
        shard.add(tmp_path / "members", ".")
    index = indexed(model, tmp_path, {"s.tar": (tmp_path / "s.tar").read_bytes(), "z.jpg": jpeg(2)})
    found = index.duplicates()
    assert groups(found) == [["s.tar::a.jpg", "s.tar::b.jpg", "s.tar::c.jpg"], ["s.tar::d.jpg", "z.jpg"]]
    assert (offered(found), verdicts(found)["z.jpg"]) == (["s.tar::b.jpg"], (True, "it is an ordinary file"))
    (tmp_path / "hard").mkdir()
    os.link(tmp_path / "photos/s.tar", tmp_path / "hard/s.tar")
    index.update(tmp_path / "hard")
    assert offered(index.duplicates()) == []


def test_an_object_is_replaced_only_by_one_in_its_bucket(model, tmp_path, monkeypatch):
    server = S3()
    try:
        for name, value in environment(server.port).items():
            monkeypatch.setenv(name, value)
        server.client.create_bucket(Bucket="bucket")
        objects = {f"photos/{name}.jpg": jpeg(1) for name in "abc"}
        server.put("bucket", objects | {"photos/b.jpg.xmp": RATED})
        index = indexed(model, tmp_path, {"local.jpg": jpeg(1)})
        index.update("s3://bucket/photos")
        assert offered(index.duplicates()) == ["a.jpg", "c.jpg"]
        server.client.delete_object(Bucket="bucket", Key="photos/b.jpg")
        assert offered(index.duplicates()) == ["c.jpg"]
    finally:
        server.stop()


def test_deleting_all_that_is_offered_leaves_each_picture_once(model, tmp_path):
    files = {f"{folder}/{seed}.png": photo(seed) for seed in range(3) for folder in "ab"}
    index = indexed(model, tmp_path, files | {f"c/{seed}.jpg": photo(seed).resize((200, 150)) for seed in range(3)})
    shutil.rmtree(tmp_path / "photos/a")
    for _ in range(2):
        for row in index.duplicates():
            if not row.keep:
                os.remove(row.image)
    left = [str(path.relative_to(tmp_path / "photos")) for path in sorted(tmp_path.glob("photos/*/*"))]
    assert left == ["b/0.png", "b/1.png", "b/2.png"]
