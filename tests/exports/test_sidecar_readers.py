"""Sidecars as exiftool, Exiv2 and darktable read and rewrite them."""

import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from sidecar_files import edit, exiftool, export, keyword_fields, listed, packet, sidecar_of, tags, texts, write_photo

from gpu_hcp.io.labels import read_labels
from needs import program

DOG = "Tiere>Haustiere>Hund"
FIELDS = {"Rating": 4, "Label": "Red", "Title": "Brücke", "Description": "At dusk", "Rights": "Ann"}
FACE = "-RegionInfo={AppliedToDimensions={W=64,H=48,Unit=pixel},RegionList=[{Name=Anna,Type=Face,Area={X=0.5,Y=0.25}}]}"
PLACE = "-EXIF:GPSLatitude=50.941357 -EXIF:GPSLatitudeRef=N -EXIF:GPSLongitude=6.958307 -EXIF:GPSLongitudeRef=E"


def installed(name):
    """These programs are large, so their tests skip even where all others are required."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    photo = write_photo(tmp_path_factory.mktemp("described") / "a.jpg")
    fields = [f"-XMP:{name}={value}" for name, value in FIELDS.items()]
    exif = [*PLACE.split(), "-EXIF:DateTimeOriginal=2020:02:03 04:05:06"]
    exiftool("-overwrite_original", *fields, FACE, *exif, "-IPTC:Keywords=Clinic", photo)
    return photo


@pytest.fixture
def photo(described, tmp_path):
    photo = Path(shutil.copy(described, tmp_path))
    assert export(photo, "sky", "sea", DOG) == "created"
    return photo


def check_that_the_record_survived(photo):
    """No tag may pass for deleted, and no copy for the user's own."""
    export(photo, "sky", "sea", DOG)
    sidecar = sidecar_of(photo)
    assert tags(sidecar) == {"sky", "sea", "Tiere|Haustiere|Hund"}
    write_photo(photo, 'xmp:Rating="2"', picture=1)
    export(photo, "sun")
    flat, *trees = keyword_fields(sidecar)
    # darktable repeats each parent as a plain keyword.
    assert (flat - {"gpu-hcp"}, trees) == ({"sun"}, [{"gpu-hcp|sun"}, {"gpu-hcp/sun"}])
    assert texts(sidecar, "xmp:Rating") == ["2"]
    left = [word for word in ("Anna", "Brücke", "dusk", "GPSLatitude", "04:05:06") if word in sidecar.read_text()]
    assert left == []


def test_exiftool_finds_in_the_sidecar_all_that_the_photo_has(photo):
    inside, beside = json.loads(exiftool("-json", "-struct", "-n", photo, sidecar_of(photo)))
    assert {name: beside[name] for name in FIELDS} == FIELDS
    assert (beside["RegionInfo"], beside["DateTimeOriginal"]) == (inside["RegionInfo"], "2020:02:03 04:05:06")
    assert (beside["GPSLatitude"], beside["GPSLongitude"]) == pytest.approx((50.941357, 6.958307))
    exiftool("-overwrite_original", "-XMP:City=Bonn", sidecar_of(photo))
    check_that_the_record_survived(photo)


def test_exiv2_reads_and_rewrites_a_sidecar(photo):
    def exiv2(*words):
        command = [installed("exiv2"), *words, sidecar_of(photo)]
        return subprocess.run(command, capture_output=True, check=True, encoding="utf-8")

    printed = exiv2("-PXkv")
    found = dict(line.split(maxsplit=1) for line in printed.stdout.splitlines() if " " in line.strip())
    assert (printed.stderr, found["Xmp.xmp.Rating"], found["Xmp.dc.title"]) == ("", "4", 'lang="x-default" Brücke')
    assert found["Xmp.mwg-rs.Regions/mwg-rs:RegionList[1]/mwg-rs:Name"] == "Anna"
    assert found["Xmp.digiKam.TagsList"] == "Clinic, gpu-hcp/sky, gpu-hcp/sea, gpu-hcp/Tiere/Haustiere/Hund"
    exiv2("-M", "set Xmp.photoshop.City Bonn")
    check_that_the_record_survived(photo)


def test_darktable_imports_and_rewrites_a_sidecar(photo, tmp_path):
    places = ["--configdir", tmp_path / "c", "--cachedir", tmp_path / "c", "--library", tmp_path / "library.db"]
    options = ["--disable-opencl", "--conf", "write_sidecar_files=on import"]
    command = [installed("darktable-cli"), photo, tmp_path / "out.png", "--core", *places, *options]
    subprocess.run(command, capture_output=True, check=True)
    with closing(sqlite3.connect(tmp_path / "library.db")) as library:
        library.execute("attach ? as data", [str(tmp_path / "c/data.db")])
        stars, labels, described, tagged = (
            {value for (value,) in library.execute(f"select {query}")}
            for query in (
                "flags & 7 from images",
                "color from color_labels",
                "value from meta_data",
                "name from tagged_images join data.tags on tagid = id where name not like 'darktable|%'",
            )
        )
    assert (stars, labels, described >= {"Brücke", "At dusk", "Ann"}) == ({4}, {0}, True)
    assert tagged == {"Clinic", "gpu-hcp|sky", "gpu-hcp|sea", "gpu-hcp|Tiere|Haustiere|Hund"}
    assert "darktable:history" in sidecar_of(photo).read_text()
    check_that_the_record_survived(photo)


def test_the_manuals_recipe_puts_the_tags_inside_the_photos(tmp_path):
    def run_recipe():
        subprocess.run(["sh", "-ec", recipe], cwd=tmp_path, capture_output=True, check=True)
        (found,) = json.loads(exiftool("-json", "-struct", photo))
        return set(found.get("Subject", [])), set(found.get("HierarchicalSubject", [])), found["Rating"]

    program("exiftool")
    page = (Path(__file__).parents[2] / "docs/sidecars.md").read_text()
    (recipe,) = re.findall(r"```sh\n(exiftool .*?)```", page, re.DOTALL)
    (tmp_path / "photos").mkdir()
    photo = write_photo(tmp_path / "photos/a b.jpg", 'xmp:Rating="4"', listed("dc:subject", "Anna"))
    untouched = (untagged := write_photo(tmp_path / "photos/b.jpg", elements=listed("dc:subject", "Bo"))).read_bytes()
    sidecar_of(untagged).write_bytes(packet(elements=listed("dc:subject", "Other")))
    export(photo, "sky", "sea", DOG)
    paths = {"Anna", "gpu-hcp|sky", "gpu-hcp|sea", "gpu-hcp|Tiere|Haustiere|Hund"}
    assert run_recipe() == ({"Anna", "sky", "sea", "Hund"}, paths, 4)
    assert (list(read_labels(photo).concepts), untagged.read_bytes()) == (["anna"], untouched)

    edit(sidecar_of(photo), "dc:subject", remove="sea")
    edit(sidecar_of(photo), "dc:subject", remove="Anna")
    export(photo, "sea")
    assert run_recipe() == (set(), set(), 4)
