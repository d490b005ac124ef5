"""Finding candidates by their sketches, and the forms in which groups are given."""

import csv
import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy.fft import dctn
from tqdm import tqdm

from copies import groups, photo, verdicts
from gpu_hcp import Index, UsageError
from gpu_hcp.analyzers.sketch import DCT_SIZE, FREQUENCY, dct_coefficients, sketches_of
from gpu_hcp.search.duplicates import comparing, forest
from gpu_hcp.search.duplicates.candidates import components, find_candidates, near_sketches
from gpu_hcp.search.duplicates.options import MAX_DISTANCE
from gpu_hcp.self_check.comparison import picture
from write_released import RELEASED


def sketches(images):
    return sketches_of(np.stack([np.asarray(image.resize((128, 128))) for image in images]))


def heads(made):
    return components(len(made), near_sketches(made, MAX_DISTANCE, tqdm(disable=True)))


@pytest.fixture
def copies(model, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    first = photo(1)
    made = {
        "original": first,
        "half": first.resize((160, 120)),
        "cropped": first.crop((16, 12, 304, 228)),
        "cornered": first.crop((0, 0, 304, 228)).resize((200, 150)),
        "bright": ImageEnhance.Brightness(first).enhance(1.2).resize((319, 240)),
        "other colours": Image.merge("RGB", first.split()[::-1]),
        **{f"other{seed}": photo(seed) for seed in range(2, 6)},
        **{f"blank{grey}": Image.new("L", (50, 50), grey) for grey in (0, 1, 255)},
    }
    for name, image in made.items():
        image.save(folder / f"{name}.png")
    first.save(folder / "poor.jpg", quality=25)
    shutil.copy(folder / "other3.png", folder / "same.png")
    index = Index.create(tmp_path / "i", model)
    index.update(folder)
    index.add_signatures(["named", "named too"], np.ones((2, 9)))
    return index


def test_copies_are_grouped_and_the_original_is_kept(copies):
    found = copies.duplicates()
    assert verdicts(found) == {
        "original.png": (True, "it has more of the picture, more detail, tones that the other has clipped"),
        "half.png": (False, "a smaller copy"),
        "cropped.png": (False, "a cropped copy"),
        "cornered.png": (False, "a cropped copy"),
        "bright.png": (False, "a smaller copy"),
        "poor.jpg": (False, "a re-encoded copy"),
        "other3.png": (True, "it is as good as the others, and comes first by name"),
        "same.png": (False, "equal bytes"),
    }
    assert [each.bytes for each in found] == [os.path.getsize(each.image) for each in found]
    assert [each.keep for each in found] == [True, *[False] * 5, True, False]
    distances = [each.distance for each in found]
    assert distances[0] == distances[6] == distances[7] == 0 < distances[1] <= distances[5] <= MAX_DISTANCE
    assert groups(copies.duplicates(0)) == [["other3.png", "same.png"]]


def test_equal_pixels_in_other_bytes_are_not_at_distance_zero(model, tmp_path):
    for name in ("a.png", "b.bmp"):
        photo(1).save(tmp_path / name)
    index = Index.create(tmp_path / "i", model)
    index.update([tmp_path / "a.png", tmp_path / "b.bmp"])
    assert ([each.distance > 0 for each in index.duplicates()], index.duplicates(0)) == ([False, True], [])


def test_many_copies_in_tight_clusters_are_all_linked():
    random, image = np.random.default_rng(0), photo(1)
    kinds = [
        np.asarray(each.resize((128, 128)))
        for each in (image, image.crop((16, 12, 304, 228)), image.crop((12, 0, 320, 240)))
    ]
    noisy = [
        (each + random.integers(-3, 4, each.shape)).clip(0, 255).astype(np.uint8) for each in kinds for _ in range(15)
    ]
    assert set(heads(sketches_of(np.stack(noisy)))) == {0}


def test_photos_of_one_kind_of_scene_are_no_duplicates_and_their_copies_are(data):
    files = sorted((data / "osr/images").glob("coast_n2*.jpg"))
    images = [Image.open(file) for file in files]
    made = sketches([*images, *(image.crop((13, 13, 243, 243)).resize((115, 115)) for image in images)])
    firsts = heads(made)
    assert firsts[: len(files)].tolist() == [*range(len(files))]
    assert (firsts[len(files) :] == range(len(files))).mean() > 0.95
    assert len(files) > 15


def test_a_sketch_holds_the_cosine_transform_of_the_middle():
    pixels = np.stack([picture(seed, 160, 160) for seed in range(3)])
    expected = (
        dctn(pixels[:, 10:-10, 10:-10] @ [0.299, 0.587, 0.114], axes=(1, 2), norm="ortho")[:, :DCT_SIZE, :DCT_SIZE]
        / 140
    )
    for made in (sketches_of(pixels), sketches_of(torch.from_numpy(pixels)).numpy()):
        np.testing.assert_allclose(
            dct_coefficients(made).brightness, expected * (FREQUENCY < DCT_SIZE), atol=0.51, rtol=0
        )
        assert (
            np.abs(dct_coefficients(made).brightness - expected)[:, (FREQUENCY > 3) & (FREQUENCY < DCT_SIZE)].max()
            < 0.1
        )


@pytest.mark.parametrize("count", [1, 2, 300, 5001])
def test_the_forest_finds_planted_neighbours(count):
    random = np.random.default_rng(count)
    points = random.standard_normal((count, 36), np.float32)
    points[1::2] = points[:-1:2] + 0.25 * random.standard_normal((count // 2, 36), np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    found = forest.near_pairs(points, np.arange(count) < 4000, 0.85)
    assert found.tolist() == [[row, row + 1] for row in range(0, min(count - 1, 4000), 2)]


def test_rows_of_the_first_format_are_sketched_from_their_photos(copies, tmp_path, monkeypatch, caplog):
    expected = groups(copies.duplicates())
    has = type(copies._snapshot.segments[0]).has
    monkeypatch.setattr(
        "gpu_hcp.index.segment.Segment.has", lambda own, names: "sketch" not in names and has(own, names)
    )
    assert groups(copies.duplicates()) == expected
    (tmp_path / "photos/half.png").unlink()
    shutil.copy(tmp_path / "photos/original.png", tmp_path / "photos/other2.png")
    assert [len(group) for group in groups(copies.duplicates())] == [5, 2]
    assert caplog.messages[-1].endswith("their photos have gone or changed: 2")


def test_the_command_writes_every_format_and_deletes_nothing(copies, tmp_path, run):
    photo(4).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "photos/other4 mirrored.png")
    copies.update(tmp_path / "photos")
    before, done = sorted((tmp_path / "photos").iterdir()), run("duplicates", tmp_path / "i", "--similar")
    records = done.records
    assert records == [vars(each) for each in copies.duplicates(similar=True)]
    assert "groups: 3; files that can be deleted: 6 (" in done.err
    for suffix in ("csv", "parquet"):
        run("duplicates", tmp_path / "i", "--similar", "--out", tmp_path / f"d.{suffix}")
    columns = ("group", "image", "distance", "keep", "bytes", "reason")
    assert pq.read_table(tmp_path / "d.parquet", columns=list(columns)).to_pylist() == [
        {name: record[name] for name in columns} for record in records
    ]
    rows = list(csv.DictReader((tmp_path / "d.csv").read_text().splitlines()))
    assert [row["keep"] for row in rows][-4:] == ["True", "False", "", ""]
    assert [row["reason"] for row in rows] == [record["reason"] for record in records]
    assert sorted((tmp_path / "photos").iterdir()) == before


def test_an_empty_index_and_a_limit_that_matches_anything(model, tmp_path):
    index = Index.create(tmp_path / "i", model)
    assert index.duplicates() == []
    with pytest.raises(UsageError, match=r"from 0 to 0\.5"):
        index.duplicates(0.9)


def test_the_sketches_of_a_released_index_are_as_far_apart_as_they_were(tmp_path):
    folder = shutil.copytree(RELEASED / "format-2", tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())["linear.idx"]["copies"]

    def measured(catalogue, _):
        found = find_candidates(catalogue, catalogue.usable, 0.5)
        paths = [facts.path for facts in catalogue.describe(found.rows)[0]]
        contents = [found.contents[paths.index(each["path"])] for each in expected]
        return comparing.distances(found.sketches, np.array([(contents[0], each) for each in contents]), 0.5)

    found = Index.open(folder / "linear.idx").ask(measured)
    assert found.tolist() == pytest.approx([each["distance"] for each in expected], abs=3e-3)
