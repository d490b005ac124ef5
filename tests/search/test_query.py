"""The filters, alike in every command; and what a search is asked with and prints."""

import os
import shutil
import subprocess
import sys
import tarfile
from datetime import date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gpu_hcp
from gpu_hcp import Index, InputError, Model, UsageError
from gpu_hcp.core.arrays import unit
from gpu_hcp.search import bounded
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec
from gpu_hcp.tagging.patch_search import best_patches
from gpu_hcp.tagging.text_embeddings import PROMPTS
from reference.index import read_code, read_rows
from scenes import dated

MOMENTS = {
    "trip/a.jpg": "2024:06:01 00:00:00",
    "trip/day/b.jpg": "2024:06:30 23:59:59",
    "trip 2/c.jpg": "2024:07:01 00:00:00",
    "trips/d.jpg": "2023:12:31 23:59:59",
    "e.jpg": "2024:02",
    "f.jpg": "2024",
    "g.jpg": None,
}


@pytest.fixture(scope="module")
def home(linear_path, scenes, tmp_path_factory):
    """Each photo is there twice, so that it is a duplicate too."""
    folder = tmp_path_factory.mktemp("query")
    for photo, (name, moment) in zip(sorted((scenes / "images").iterdir()), MOMENTS.items(), strict=False):
        dated(photo, folder / "photos" / name, moment)
        shutil.copy(folder / "photos" / name, folder / "photos" / name.replace(".jpg", ".jpeg"))
    with tarfile.open(folder / "photos/shard.tar", "w") as shard:
        for name in ("h.jpg", "h.jpeg"):
            shard.add(sorted((scenes / "images").iterdir())[9], name)
    (folder / "link").symlink_to("photos/trip")
    Index.create(folder / "i", Model.load(linear_path, "cpu")).update(folder / "photos")
    return folder


@pytest.fixture
def worded(backbone, scenes, tmp_path, segments_of):
    segments_of(30)
    index = Index.create(tmp_path / "w", gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["sea"]))
    index.update(scenes / "images")
    return index


def letters(records):
    return "".join(sorted({os.path.basename(record["image"].replace("::", "/"))[0] for record in records}))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--taken-from 2024", "abcef"),
        ("--taken-to 2024-06", "abde"),
        ("--taken-from 2024-06 --taken-to 2024-06", "ab"),
        ("--taken-from 2024-06-30 --taken-to 2024-06-30", "b"),
        ("--taken-from 2024-02-01 --taken-to 2024-02-29", "e"),
        ("--taken-from 2024-02-02 --taken-to 2024-03", ""),
        ("--under photos/trip", "ab"),
        ("--under photos/trip/ --under ./photos/trips", "abd"),
        ("--under link", "ab"),
        ("--under trip/day", "b"),
        ("--under photos/shard.tar", "h"),
        ("--under .", "abcdefgh"),
        ("--under /", "abcdefgh"),
        ("--under photos/tri", ""),
        ("--under photos/trip --taken-to 2024-06-29", "a"),
    ],
)
def test_every_command_takes_the_same_photos(words, expected, home, run, monkeypatch):
    monkeypatch.chdir(home)
    ranked = ["search", "i", "--like", "photos/g.jpg", "--top", max(1, 2 * len(expected))]
    for command in (["search", "i", "--all"], ranked, ["export", "i"], ["duplicates", "i", "--max-distance", 0]):
        found = run(*command, *words.split()).records
        assert (letters(found), len(found)) == (expected, 2 * len(expected))


def test_python_takes_dates_and_paths_as_objects(home):
    index = Index.open(home / "i")
    filters = {"under": home / "photos", "taken_from": date(2024, 6, 30), "taken_to": datetime(2024, 7, 1, 9)}
    assert letters(map(vars, index.search(top=None, **filters))) == "bc"
    assert letters(index.to_arrow(**filters).read_all().to_pylist()) == "bc"
    assert letters(map(vars, index.annotations(taken_to=2023))) == "d"


def test_concepts_filter_an_export_as_they_do_a_search(home, run):
    confident = {each["image"]: each["tags"] for each in run("export", home / "i", "--confident").records}
    counts = []
    for concept in Index.open(home / "i").model.concepts:
        expected = {image for image, tags in confident.items() if concept in [tag["concept"] for tag in tags]}
        assert {each["image"] for each in run("export", home / "i", "--with", concept).records} == expected
        assert {each["image"] for each in run("export", home / "i", "--without", concept).records} == {
            *confident
        } - expected
        counts.append(len(expected))
    assert any(0 < count < len(confident) for count in counts)


@pytest.mark.parametrize(
    "bad", ["24", "2024-13", "2023-02-29", "2024/06/30", "30.06.2024", "2024-6", "", "0000", "٢٠٢٤"]
)
def test_a_bad_date_says_what_is_accepted(bad, run):
    assert "2024, 2024-06 or 2024-06-30" in run("export", "no such index", f"--taken-from={bad}", code=2).err


def test_dates_in_the_wrong_order_are_refused(home, run):
    assert "earlier date first" in run("search", home / "i", "--taken-from", 2025, "--taken-to", 2024, code=2).err


def test_dates_as_cameras_write_them(model, data, tmp_path):
    index = Index.create(tmp_path / "i", model)
    index.update(data / "formats/metadata")
    assert [hit.taken for hit in index.search(taken_from="2023-11-15", taken_to="2023")] == ["2023-11-15T12:30:00Z"]


@pytest.mark.parametrize(
    ("typed", "meant"), [("doog", "dog"), ("dogs", "dog"), ("auto", "car"), ("sign", "stop sign"), ("qq", "")]
)
def test_an_unknown_concept_gets_the_nearest_names(typed, meant, backbone, tmp_path):
    (tmp_path / "words.txt").write_text("dog\ncar\n\t{auto}\nstop sign\nsea\n")
    index = Index.create(
        tmp_path / "i", gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=tmp_path / "words.txt")
    )
    with pytest.raises(InputError, match=f"Did you mean '{meant}"):
        index.annotations(with_concepts=typed)


def test_l1_is_that_between_signatures(home):
    index, rows = Index.open(home / "i"), list(Index.open(home / "i").annotations(9))
    dense = {p.image: np.array([dict(p.tags)[name] for name in index.model.concepts]) for p in rows}
    query = dense[rows[3].image] / dense[rows[3].image].sum()
    hits = index.search(like=rows[3].image, metric="l1", top=None)
    assert {hit.image: hit.distance for hit in hits} == pytest.approx(
        {image: np.abs(scores / scores.sum() - query).sum() for image, scores in dense.items()}, abs=1e-5
    )
    assert [hit.distance for hit in hits] == sorted(hit.distance for hit in hits)


@pytest.mark.parametrize("metric", ["emd", "cosine"])
def test_a_photo_that_the_index_holds_is_read_from_its_row(metric, linear_path, photos, tmp_path, monkeypatch):
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    index.update(photos)

    def found(like):
        return [(hit.image, pytest.approx(hit.distance, abs=3e-3)) for hit in index.search(like=like, metric=metric)]

    expected, other = found(Image.open(photos / "2.jpg").copy()), found(photos / "4.jpg")
    shutil.copy(photos / "4.jpg", photos / "3.jpg")
    assert found(photos / "3.jpg") == other
    moved = (photos / "2.jpg").rename(tmp_path / "elsewhere.jpg")
    monkeypatch.setattr(Model, "score_batches", None)
    assert [(hit.image, hit.distance) for hit in index.search(like=moved, metric=metric)][:1] == expected[:1]
    assert [(hit.image, hit.distance) for hit in index.search(like=photos / "2.jpg", metric=metric)][:1] == expected[:1]


def test_neither_a_row_nor_a_filter_loads_torch_even_beside_a_driver(home):
    script = f"""
import sys
from gpu_hcp.cli import main
from gpu_hcp.core import devices
devices.has_driver = lambda: True
like = ["--like", "{home}/photos/e.jpg"]
for words in (like, [*like, "--metric", "cosine"], ["--with", "sky"]):
    assert main(["search", "{home}/i", *words]) == 0
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_box_searches_for_that_part_of_the_upright_photo(home, tmp_path, run):
    parts = [Image.open(home / "photos" / name) for name in ("e.jpg", "trip/a.jpg")]
    both, exif = Image.new("RGB", (300, 200)), Image.Exif()
    both.paste(parts[0], (10, 90)), both.paste(parts[1], (160, 20))
    exif[0x0112] = 6
    both.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "both.png", exif=exif)
    search = "search", home / "i", "--like", tmp_path / "both.png", "--metric", "cosine", "--top", 1, "--box"
    assert [letters(run(*search, box).records) for box in ("10,90,128,96", "[160, 20, 128, 96]")] == ["e", "a"]
    assert "which is 300x200 when upright" in run(*search, "200,0,101,10", code=1).err
    for wrong in ("1,2,3", "0.1,0.1,0.5,0.5", "0,0,0,9"):
        assert "width and height" in run(*search, wrong, code=2).err
    with pytest.raises(UsageError, match="exactly one"):
        Index.open(home / "i").search(text="a boat", box=(0, 0, 9, 9))


def test_paths_are_the_file_systems_own_bytes(model, photos, tmp_path, run):
    odd = os.fsencode(photos) + b"/caf\xe9 'x'.jpg"
    os.rename(photos / "0.jpg", odd)
    index = Index.create(tmp_path / "i", model)
    index.update(photos)
    command = [sys.executable, "-m", "gpu_hcp", "search", tmp_path / "i", "--under", photos]
    expected = sorted(os.fsencode(photo) for photo in photos.iterdir())
    assert subprocess.check_output([*command, "--paths"]).split(b"\n") == [*expected, b""]
    (photos / "1.jpg").rename(photos / "two\nlines.jpg")
    index.update(photos, prune=True)
    assert subprocess.check_output([*command, "--paths", "--null"]).count(b"\0") == 6
    refused = run(*command[3:], "--paths", code=2)
    assert (refused.out, "Use --null" in refused.err) == ("", True)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("text", "weight"), [("a red boat", 1.8), ("two boats on a lake at dusk", 1.8 * 3 / 7)])
def test_a_text_is_looked_for_in_the_regions_and_the_best_are_exact(
    text, weight, compiled, worded, tmp_path, monkeypatch
):
    monkeypatch.setattr(bounded, "FIRST_ROWS", 3)
    monkeypatch.setattr(bounded, "MANY_ROWS", 0 if compiled else 1000)
    forms = [prompt.format("red boat") for prompt in PROMPTS] if weight == 1.8 else [text]
    direction, coding = unit(worded.model.embed_text(forms).sum(0)), worded.model.pipeline.extractor.coding
    expected = []
    for row in read_rows(tmp_path / "w"):
        own = coding(len(direction))
        patches, totals = read_code(np.asarray(row["code"], np.uint8), own.regions, own.patches, own.width)
        share = np.sort(LOGIT_SCALE * patches @ direction - totals)[-2:].mean()
        cosine = unit(np.asarray(row["embedding"], float)) @ direction
        expected.append((1 - cosine + weight * np.log1p(np.exp(-share)) / LOGIT_SCALE, row["image"]))
    for top in (1, 7, None):
        hits = worded.search(text=text, top=top)
        assert [hit.distance for hit in hits] == pytest.approx([each for each, _ in sorted(expected)[:top]], abs=1e-5)
        assert all(hit.distance == pytest.approx({b: a for a, b in expected}[hit.image], abs=1e-5) for hit in hits)


@given(st.integers(0, 999), st.sampled_from([4, 9, 100, 196]), st.sampled_from([12, 64, 100]), st.integers(1, 30))
def test_the_kernel_agrees_with_decoding(seed, patches, width, regions):
    random, coding = np.random.default_rng(seed), PatchCodec(patches, width).keeping(regions)
    codes = random.integers(256, size=(3, coding.size), dtype=np.uint8)
    codes[:, : 6 + 4 * coding.regions] = random.normal(size=(3, 3 + 2 * coding.regions)).astype("<f2").view(np.uint8)
    direction = random.normal(size=width).astype(np.float32)
    found, expected = (best_patches(codes, coding, direction, compiled) for compiled in (True, False))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-2)


def test_without_regions_a_text_goes_by_the_whole_photo(worded):
    expected = worded.search(text="a boat", metric="cosine")
    assert worded.search(text="a boat") != expected
    worded.rescore(worded.model, regions=0)
    assert worded.search(text="a boat") == expected
    with pytest.raises(UsageError, match="keeps no regions"):
        worded.search(text="a boat", metric="regions")
