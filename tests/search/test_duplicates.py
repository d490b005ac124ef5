import csv
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy.fft import dctn
from tqdm import tqdm

from gpu_hcp import Index, UsageError
from gpu_hcp.analyzers.sketch import FREQUENCY, WAVES, sketches_of, waves_of
from gpu_hcp.checks.comparing import picture
from gpu_hcp.search.duplicates import comparing, forest, grouping
from gpu_hcp.search.duplicates.finding import MAX_DISTANCE


def photo(seed, size=(320, 240)):
    return Image.fromarray(picture(seed, *size))


def groups(found):
    numbers = sorted({each.group for each in found})
    return [[Path(each.image).stem for each in found if each.group == number] for number in numbers]


def sketches(images):
    return sketches_of(np.stack([np.asarray(image.resize((128, 128))) for image in images]))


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


def test_copies_are_grouped_and_the_largest_is_kept(copies):
    found = copies.duplicates()
    first, second = groups(found)
    assert (first[0], sorted(first[1:])) == ("original", ["bright", "cornered", "cropped", "half", "poor"])
    assert second == ["other3", "same"]
    assert [each.keep for each in found] == [True, *[False] * 5, True, False]
    distances = [each.distance for each in found]
    assert distances[0] == distances[6] == distances[7] == 0 < distances[1] <= distances[5] <= MAX_DISTANCE
    assert groups(copies.duplicates(0)) == [second]


def test_equal_pixels_in_other_bytes_are_not_at_distance_zero(model, tmp_path):
    for name in ("a.png", "b.bmp"):
        photo(1).save(tmp_path / name)
    index = Index.create(tmp_path / "i", model)
    index.update([tmp_path / "a.png", tmp_path / "b.bmp"])
    assert ([each.distance > 0 for each in index.duplicates()], index.duplicates(0)) == ([False, True], [])


@pytest.mark.parametrize("kind", ["pan", "fade"])
def test_a_chain_of_near_ones_is_no_group(kind):
    wide, ends = photo(1, (640, 240)), (photo(1), photo(2))
    frames = [wide.crop((x, 0, x + 320, 240)) for x in range(0, 320, 16)]
    frames = frames if kind == "pan" else [Image.blend(*ends, step / 29) for step in range(30)]
    made = sketches(frames)[np.random.default_rng(0).permutation(len(frames))]
    firsts, _ = grouping.grouped(made, MAX_DISTANCE, tqdm(disable=True))
    together = np.argwhere(np.triu(firsts == firsts[:, None], 1))
    assert len(together) > 0
    assert len(set(firsts)) >= 4
    assert comparing.distances(made, together, 1).max() <= MAX_DISTANCE * 1.05


def test_many_copies_in_tight_clusters_are_one_group():
    random, image = np.random.default_rng(0), photo(1)
    kinds = [
        np.asarray(each.resize((128, 128)))
        for each in (image, image.crop((16, 12, 304, 228)), image.crop((12, 0, 320, 240)))
    ]
    noisy = [
        (each + random.integers(-3, 4, each.shape)).clip(0, 255).astype(np.uint8) for each in kinds for _ in range(15)
    ]
    assert set(grouping.grouped(sketches_of(np.stack(noisy)), MAX_DISTANCE, tqdm(disable=True))[0]) == {0}


def test_photos_of_one_kind_of_scene_are_no_duplicates_and_their_copies_are(data):
    files = sorted((data / "osr/images").glob("coast_n2*.jpg"))
    images = [Image.open(file) for file in files]
    made = sketches([*images, *(image.crop((13, 13, 243, 243)).resize((115, 115)) for image in images)])
    firsts, _ = grouping.grouped(made, MAX_DISTANCE, tqdm(disable=True))
    assert firsts[: len(files)].tolist() == [*range(len(files))]
    assert (firsts[len(files) :] == range(len(files))).mean() > 0.95
    assert len(files) > 15


def test_a_sketch_holds_the_cosine_transform_of_the_middle():
    pixels = np.stack([picture(seed, 160, 160) for seed in range(3)])
    expected = (
        dctn(pixels[:, 10:-10, 10:-10] @ [0.299, 0.587, 0.114], axes=(1, 2), norm="ortho")[:, :WAVES, :WAVES] / 140
    )
    for made in (sketches_of(pixels), sketches_of(torch.from_numpy(pixels)).numpy()):
        np.testing.assert_allclose(waves_of(made).brightness, expected * (FREQUENCY < WAVES), atol=0.51, rtol=0)
        assert np.abs(waves_of(made).brightness - expected)[:, (FREQUENCY > 3) & (FREQUENCY < WAVES)].max() < 0.1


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
    assert [sorted(group) for group in groups(copies.duplicates())] == list(map(sorted, expected))
    (tmp_path / "photos/half.png").unlink()
    shutil.copy(tmp_path / "photos/original.png", tmp_path / "photos/other2.png")
    assert [len(group) for group in groups(copies.duplicates())] == [5, 2]
    assert caplog.messages[-1].endswith("match only equal bytes: 2")


def test_the_command_writes_every_format_and_deletes_nothing(copies, tmp_path, run):
    before, records = sorted((tmp_path / "photos").iterdir()), run("duplicates", tmp_path / "i").records
    assert records == [vars(each) for each in copies.duplicates()]
    for suffix in ("csv", "parquet"):
        run("duplicates", tmp_path / "i", "--out", tmp_path / f"d.{suffix}")
    columns = ("group", "image", "distance", "keep")
    assert pq.read_table(tmp_path / "d.parquet", columns=list(columns)).to_pylist() == [
        {name: record[name] for name in columns} for record in records
    ]
    assert [row["keep"] for row in csv.DictReader((tmp_path / "d.csv").read_text().splitlines())][:2] == [
        "True",
        "False",
    ]
    assert sorted((tmp_path / "photos").iterdir()) == before


def test_an_empty_index_and_a_limit_that_matches_anything(model, tmp_path):
    index = Index.create(tmp_path / "i", model)
    assert index.duplicates() == []
    with pytest.raises(UsageError, match=r"from 0 to 0\.5"):
        index.duplicates(0.9)
