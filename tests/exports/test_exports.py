"""Files of tags, and XMP sidecars as exiftool reads them."""

import csv
import json
import os
import shutil
import subprocess
import tarfile

import pyarrow.parquet as pq
import pytest

from gpu_hcp import InputError
from gpu_hcp.exports.records import write_records
from gpu_hcp.exports.sidecars.writer import write_sidecars
from gpu_hcp.io.labels import read_labels
from needs import program

COLUMNS = ("image", "rank", "concept", "score")
FOREIGN = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- note --><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:own="urn:own" own:rating="5">
<own:history><own:step kind="crop"/></own:history>
<dc:subject><rdf:Bag><rdf:li>Holiday</rdf:li><rdf:li>sea</rdf:li></rdf:Bag></dc:subject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def keywords(sidecar):
    fields = ("Subject", "HierarchicalSubject", "TagsList")
    command = [program("exiftool"), "-json", "-struct", "-warning", *(f"-{name}" for name in fields), sidecar]
    (found,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert found.get("Warning", "[minor]").startswith("[minor]")
    return [set(found.get(name, [])) for name in fields]


def statuses(photos, **options):
    return [outcome.status for outcome in write_sidecars([(str(p), tags) for p, tags in photos.items()], **options)]


def test_all_formats_hold_the_same_tags_and_paths_that_open(run, model_path, photos, tmp_path):
    for number, name in enumerate(['a, "b".jpg', "line\nbreak.jpg", os.fsdecode(b"caf\xe9.jpg"), "=1+1.jpg"]):
        (photos / f"{number}.jpg").rename(photos / name)
    with tarfile.open(photos / "shard.tar", "w") as archive:
        archive.add(photos / "5.jpg", "k.en.jpg")
    run("index", photos, "--model", model_path, "--out", tmp_path / "i")
    records = run("export", tmp_path / "i", "--top", 2).records
    expected = [(r["image"], n + 1, t["concept"], t["score"]) for r in records for n, t in enumerate(r["tags"])]
    assert [r.get("key") for r in records if not os.path.isfile(r["image"])] == ["k"]
    for suffix in ("jsonl", "csv", "parquet"):
        run("export", tmp_path / "i", "--top", 2, "--out", tmp_path / f"t.{suffix}")

    assert list(map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines())) == records
    with open(tmp_path / "t.csv", newline="", errors="surrogateescape") as stream:
        rows = list(csv.DictReader(stream))
    assert [(r["image"], int(r["rank"]), r["concept"], float(r["score"])) for r in rows] == expected
    assert "./=1+1.jpg" in {row["path"] for row in rows}
    rows = pq.read_table(tmp_path / "t.parquet").to_pylist()
    assert [
        (os.fsdecode(r["image_bytes"] or r["image"]), r["rank"], r["concept"], r["score"]) for r in rows
    ] == expected


def test_formulas_stay_text_and_an_untagged_photo_has_a_row(tmp_path):
    tags = [{"concept": concept, "score": 0.5} for concept in ("=1+1", "@sum", "-a", "a;=1")]
    write_records(tmp_path / "t.csv", [{"image": "+a.jpg", "tags": tags}, {"image": "b.jpg", "tags": []}], COLUMNS)
    assert (tmp_path / "t.csv").read_text().splitlines()[1:] == [
        '"./+a.jpg",1,"\'=1+1",0.5',
        '"./+a.jpg",2,"\'@sum",0.5',
        '"./+a.jpg",3,"\'-a",0.5',
        '"./+a.jpg",4,"a;=1",0.5',
        '"b.jpg","","",""',
    ]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_failure_half_way_keeps_the_old_file(suffix, tmp_path):
    def records():
        yield {"image": "a.jpg", "tags": []}
        raise InputError("stop")

    (path := tmp_path / f"t.{suffix}").write_text("old")
    with pytest.raises(InputError):
        write_records(path, records(), COLUMNS)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_command_writes_confident_tags_once(run, index, photos, tmp_path):
    folder, originals = tmp_path / "photos.idx", {photo: photo.read_bytes() for photo in photos.iterdir()}
    assert run("export", folder, "--xmp", "--dry-run").fields["created"] == 6
    assert not list(photos.glob("*.xmp"))
    assert run("export", folder, "--xmp").fields["created"] == 6
    tags = set(dict(next(index.annotations(confident=True)).tags))
    assert keywords(photos / "0.jpg.xmp") == [tags, {f"gpu-hcp|{t}" for t in tags}, {f"gpu-hcp/{t}" for t in tags}]
    stamp = (photos / "0.jpg.xmp").stat()
    assert run("export", folder, "--xmp", "--sidecar", "stem").fields["unchanged"] == 6
    assert (photos / "0.jpg.xmp").stat().st_ino == stamp.st_ino
    assert {photo: photo.read_bytes() for photo in originals} == originals
    with pytest.raises(InputError, match="no XMP keyword that a person gave"):
        read_labels(photos)


def test_the_users_keywords_and_unknown_xml_survive_every_rerun(photos):
    (sidecar := photos / "0.xmp").write_text(FOREIGN)
    for predicted in (["sea", "<script>&", "a/b"], ["sky"], []):
        assert statuses({photos / "0.jpg": predicted}) == ["updated"]
        flat, nested, _ = keywords(sidecar)
        assert flat == {"Holiday", "sea", *predicted}
        assert {name for name in nested if name.startswith("gpu-hcp|")} == {f"gpu-hcp|{name}" for name in predicted}
        assert set(read_labels(photos / "0.jpg").concepts) == {"holiday", "sea"}
    assert all(part in sidecar.read_text() for part in ("<!-- note -->", 'own:rating="5"', '<own:step kind="crop"/>'))
    assert not (photos / "0.jpg.xmp").exists()


def test_a_new_sidecar_does_not_hide_embedded_keywords(photos):
    subprocess.run(
        [program("exiftool"), "-q", "-overwrite_original", "-xmp:subject=Anna", photos / "0.jpg"], check=True
    )
    assert statuses({photos / "0.jpg": ["sky"]}) == ["created"]
    assert keywords(photos / "0.jpg.xmp")[0] == {"Anna", "sky"}


@pytest.mark.parametrize("content", ["", "<x:xmpmeta", "<html/>", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'])
def test_an_unreadable_sidecar_is_left_alone(content, run, index, photos, tmp_path):
    (photos / "0.jpg.xmp").write_text(content)
    outcome = run("export", tmp_path / "photos.idx", "--xmp", code=3)
    assert (outcome.fields["failed"], outcome.fields["created"], (photos / "0.jpg.xmp").read_text()) == (1, 5, content)
    assert f"left {photos}/0.jpg.xmp alone" in outcome.err


def test_two_photos_that_would_share_a_sidecar_are_reported(photos):
    both = {photos / "0.jpg": ["sky"], shutil.copy(photos / "0.jpg", photos / "0.png"): ["sea"]}
    assert statuses(both, naming="stem") == ["failed", "failed"]
    assert statuses(both, naming="full") == ["created", "created"]


def test_a_real_sidecar_keeps_all_else_that_it_said(data, tmp_path):
    def everything():
        command = [
            program("exiftool"),
            "-json",
            "-xmp:all",
            "--subject",
            "--hierarchicalsubject",
            "--tagslist",
            "--xmp-gpuhcp:all",
            sidecar,
        ]
        return subprocess.run(command, capture_output=True, check=True).stdout

    photo, sidecar = (
        shutil.copyfile(data / "formats/xmp" / n, tmp_path / n) for n in ("metadata_v2.jpg", "metadata_v2.xmp")
    )
    before, (flat, *_) = everything(), keywords(sidecar)
    assert statuses({photo: ["sky"]}) == ["updated"]
    assert (everything(), keywords(sidecar)[0]) == (before, flat | keywords(photo)[0] | {"sky"})
