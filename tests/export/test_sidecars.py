"""Whose sidecar is written, in what spelling, and what happens when it cannot be."""

import os
import shutil
import subprocess

import networkx as nx
import pytest
from test_exports import FOREIGN, keywords, statuses

import gpu_hcp
from gpu_hcp.export.graphml import write_graphml
from gpu_hcp.papers.feng_bhanu.context import Context
from needs import program

RATED = FOREIGN[: FOREIGN.index("<dc:subject>")] + "</rdf:Description></rdf:RDF></x:xmpmeta>"
FOR_RAW = RATED.replace('own:rating="5"', 'xmlns:p="http://ns.adobe.com/photoshop/1.0/" p:SidecarForExtension="DNG"')


def test_an_updated_sidecar_hides_nothing_and_doubles_nothing(photos):
    photo, sidecar = photos / "0.jpg", photos / "0.xmp"
    sidecar.write_text(RATED)
    assert statuses({photo: []}) == ["unchanged"]
    assert statuses({photo: ["new york", "Sky"]}) == ["updated"]
    tags = ["-iptc:keywords=New York", "-xpkeywords=Brücke", "-xmp:hierarchicalsubject=Who|Anna"]
    subprocess.run([program("exiftool"), "-q", "-overwrite_original", *tags, photo], check=True)
    assert [statuses({photo: ["new york", "Sky"]}) for _ in range(2)] == [["updated"], ["unchanged"]]
    flat, nested, _ = keywords(sidecar)
    assert flat == {"New York", "Brücke", "Anna", "Sky"}
    assert nested == {"New York", "Brücke", "Who|Anna", "gpu-hcp|New York", "gpu-hcp|Sky"}
    assert statuses({photo: ["SKY"]}) == ["updated"]
    assert keywords(sidecar)[0] == {"New York", "Brücke", "Anna", "SKY"}


def test_a_photos_two_sidecars_settle(photos):
    (photos / "0.xmp").write_text(FOREIGN)
    (photos / "0.jpg.xmp").write_text(FOREIGN.replace("Holiday", "Work"))
    assert [statuses({photos / "0.jpg": ["sea"]}) for _ in range(2)] == [["updated"], ["unchanged"]]
    assert keywords(photos / "0.jpg.xmp")[0] == {"Holiday", "Work", "sea"}


@pytest.mark.parametrize("naming", ["full", "stem"])
@pytest.mark.parametrize("content", [FOREIGN, FOR_RAW], ids=["beside", "stated"])
def test_a_raw_and_its_jpeg_each_keep_their_own_tags(naming, content, photos):
    (photos / "0.xmp").write_text(content)
    pair = {photos / "0.jpg": ["sky"], shutil.copy(photos / "0.jpg", photos / "0.dng"): ["sun"]}
    assert statuses(pair, naming=naming) == ["created", "updated"]
    assert (">sun<" in (text := (photos / "0.xmp").read_text()), ">sky<" in text) == (True, False)
    assert keywords(photos / "0.jpg.xmp")[0] == {"sky"}


def test_a_stem_is_left_to_the_raw_even_if_that_is_away_or_has_no_sidecar_yet(photos):
    (photos / "0.xmp").write_text(FOR_RAW)
    raw = shutil.copy(photos / "1.jpg", photos / "1.CR2")
    assert statuses({photos / "0.jpg": ["a"], photos / "1.jpg": ["b"], raw: ["c"]}, naming="stem") == ["created"] * 3
    assert sorted(path.name for path in photos.glob("*.xmp")) == ["0.jpg.xmp", "0.xmp", "1.jpg.xmp", "1.xmp"]
    assert ((photos / "0.xmp").read_text(), ">c<" in (photos / "1.xmp").read_text()) == (FOR_RAW, True)


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_name_with_no_room_for_a_sidecar_fails_alone(dry_run, photos):
    long = (photos / "0.jpg").rename(photos / f"{'a' * 251}.jpg")
    assert statuses({long: ["sky"], photos / "1.jpg": ["sky"]}, dry_run=dry_run) == ["failed", "created"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_owner_group_and_mode_stay_or_the_photo_fails(photos, monkeypatch):
    (sidecar := photos / "0.xmp").write_text(FOREIGN)
    os.chown(sidecar, 1234, 5678)
    sidecar.chmod(0o660)
    assert statuses({photos / "0.jpg": ["sky"]}) == ["updated"]
    content = sidecar.read_text()

    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", refuse)
    assert statuses({photos / "0.jpg": ["sun"]}) == ["failed"]
    status = sidecar.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777, sidecar.read_text()) == (1234, 5678, 0o660, content)
    assert len(os.listdir(photos)) == 7


def test_a_stored_name_that_xml_cannot_hold(photos, tmp_path):
    assert [statuses({photos / "0.jpg": ["sky\ufffe", "\uffff"]}) for _ in range(2)] == [["created"], ["unchanged"]]
    assert keywords(photos / "0.jpg.xmp")[0] == {"sky"}
    write_graphml(tmp_path / "g.graphml", Context.without_cooccurrence(["sky", "sky\ufffe"]))
    assert {"concept:sky", "concept:sky\\ufffe"} < set(nx.read_graphml(tmp_path / "g.graphml"))


def test_sidecars_have_the_users_spelling_and_all_else_the_name(run, backbone, photos, tmp_path):
    (tmp_path / "labels.csv").write_text("image,tags\n0.jpg,New York\n1.jpg,new york;sea\n2.jpg,sea\n")
    (tmp_path / "more.txt").write_text("Brücke\n")
    model = gpu_hcp.train(
        tmp_path / "labels.csv", images=photos, features=backbone, add=tmp_path / "more.txt", device="cpu"
    )
    gpu_hcp.Index.create(folder := tmp_path / "i", model).update([photos])
    assert run("teach", folder, "Our Van", "--yes", photos / "0.jpg").fields["concept"] == "our van"
    run("teach", folder, "our van", "--no", photos / "1.jpg")
    run("export", folder, "--xmp", "--top", 4)
    assert keywords(photos / "0.jpg.xmp")[0] == {"New York", "sea", "Brücke", "Our Van"}
    names = {tag["concept"] for tag in run("export", folder, "--top", 4).records[0]["tags"]}
    assert names == {"new york", "sea", "brücke", "our van"}
    assert {type(name) for name in model.concepts} == {str}

    gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["iPhone", "sea"]).save(tmp_path / "m.h5")
    assert gpu_hcp.Model.load(tmp_path / "m.h5").spellings() == {"iphone": "iPhone"}
