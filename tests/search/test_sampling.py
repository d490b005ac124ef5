"""``export --sample``: which photos it chooses, and that every kind of export has the same ones."""

import csv
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from gpu_hcp import Index, Model, UsageError
from gpu_hcp.core.arrays import unit
from gpu_hcp.core.flags import bits_of
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import KEPT_SCORES, tags_of
from gpu_hcp.index.writer import Change, Writer
from gpu_hcp.model.tags import ranked
from gpu_hcp.search import coverage, sampling
from reference.index import spot_of


def names_in(index, sample, **options):
    return [photo.path for photo in index.annotations(sample=sample, **options)]


def index_with(folder, model, scores, **columns):
    """An index whose rows are named by their numbers, with those scores [n, concepts] and other stored columns."""
    Index.create(folder, model)
    rows = Rows.at([None] * len(scores), list(map(str, range(len(scores)))), stamp=np.full((len(scores), 2), -3))
    tags = tags_of(ranked(scores.astype(np.float32), KEPT_SCORES, model.thresholds), model.thresholds)
    with (writer := Writer(Snapshot.latest(folder))).committing():
        writer.change(Change([rows | tags | Rows(columns)]))
    return Index.open(folder)


@pytest.fixture
def embedded(linear_path, photos, tmp_path):
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    index.update(photos)
    return index


def test_rare_concepts_are_covered_with_no_embeddings(model, tmp_path):
    scores = np.full((5000, 9), 0.001)
    scores[:, :2] = np.random.default_rng(0).uniform(0.7, 1, (5000, 2))
    rare = [10, 800, 1700, 2500, 3300, 4100, 4999]
    scores[rare, range(2, 9)] = 0.9
    (index := Index.create(tmp_path / "i", model)).add_signatures(list(map(str, range(5000))), scores)
    assert set(map(str, rare)) <= set(chosen := names_in(index, 12))
    assert len(set(chosen)) == 12


def test_a_concept_beyond_the_best_16_counts(animals_model, tmp_path):
    scores = np.zeros((200, len(animals_model.concepts)))
    scores[:, :KEPT_SCORES], scores[77, -1] = 1, 0.999
    assert "77" in names_in(index_with(tmp_path / "i", animals_model, scores), 2)


def test_near_duplicates_give_way_to_other_photos(linear_path, tmp_path):
    """Half of the photos are one burst, whose tags are the strongest."""
    model, random = Model.load(linear_path, "cpu"), np.random.default_rng(0)
    embeddings, scores = random.standard_normal((400, model.record.embedding_width)), np.full((400, 9), 0.6)
    embeddings[:200], scores[:200] = embeddings[0] + 0.03 * embeddings[:200], 0.9
    index = index_with(tmp_path / "i", model, scores, embedding=unit(embeddings).astype(np.float16))
    assert sum(int(name) < 200 for name in names_in(index, 40)) == 1


@pytest.mark.parametrize("steps", [3, 1000])
@pytest.mark.parametrize(("junk_score", "flagged"), [(0.9, 4), (0.01, 0)])
def test_flagged_photos_get_at_most_their_share(junk_score, flagged, steps, model, tmp_path, monkeypatch):
    monkeypatch.setattr(coverage, "_MAX_STEPS", steps)
    scores, flags = np.full((300, 9), 0.3), np.zeros(300, np.uint8)
    scores[:30], flags[:30] = junk_score, bits_of("blurry")
    index = index_with(tmp_path / "i", model, scores, flags=flags)
    chosen = names_in(index, 45)
    assert (len(chosen), sum(int(name) < 30 for name in chosen)) == (45, flagged)
    assert len(names_in(index, 7, flag="blurry")) == 7


@pytest.mark.parametrize("count", [1, 2, 37, 150, 299, 300, 301])
def test_it_has_exactly_the_size_asked_for(count, model, tmp_path, monkeypatch):
    for module, name, value in (
        (coverage, "_MAX_STEPS", 10),
        (coverage, "_EVALUATIONS", 100),
        (sampling, "MAX_CANDIDATES", 50),
    ):
        monkeypatch.setattr(module, name, value)
    random = np.random.default_rng(count)
    index = index_with(
        tmp_path / "i", model, random.random((300, 9)), flags=random.integers(2, size=300, dtype=np.uint8)
    )
    assert len(set(names_in(index, count))) == min(count, 300)


def test_copies_come_last_and_evenly(index, photos):
    for number in range(6):
        content = (photos / f"{number}.jpg").read_bytes()
        (photos / f"{number}-copy.jpg").write_bytes(content)
        (photos / f"{number}-comment.jpg").write_bytes(content[:2] + b"\xff\xfe\0\4hi" + content[2:])
    index.update(photos)
    for count, expected in ((5, [0, 1, 1, 1, 1, 1]), (6, [1] * 6), (13, [2, 2, 2, 2, 2, 3]), (99, [3] * 6)):
        assert sorted(np.bincount([int(name[0]) for name in names_in(index, count)], minlength=6)) == expected


def test_the_order_of_indexing_does_not_matter(linear_path, scenes, tmp_path):
    files, samples = sorted((scenes / "images").iterdir())[:30], []
    for number, parts in enumerate(([files], [files[20:], files[:20]])):
        index = Index.create(tmp_path / str(number), Model.load(linear_path, "cpu"))
        for part in parts:
            index.update(part)
        samples.append(sorted(names_in(index, 6)))
    assert samples[0] == samples[1]
    assert {name.partition("_")[0] for name in samples[0]} == {file.name.partition("_")[0] for file in files}


def test_every_format_has_the_same_photos(embedded, run, tmp_path):
    embedded.tag("mine", yes=[tmp_path / f"photos/{number}.jpg" for number in (0, 2, 3, 5)])
    expected = [photo.image for photo in embedded.annotations(sample=3, with_concepts="mine")]
    assert len(set(expected) - {str(tmp_path / f"photos/{number}.jpg") for number in (1, 4)}) == 3
    assert embedded.to_arrow(sample=3, with_concepts="mine").read_all()["image"].to_pylist() == expected
    command = "export", tmp_path / "i", "--sample", 3, "--with", "mine", "--top", 1
    for more in ([], ["--boxes"]):
        assert [record["image"] for record in run(*command, *more).records] == expected
    for name in ("a.csv", "a.parquet", "a.html"):
        run(*command, "--out", tmp_path / name)
    run(*command, "--embeddings", "--out", tmp_path / "b.parquet")
    run(*command, "--format", "label-studio", "--out", tmp_path / "tasks")
    assert [row["image"] for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines())] == expected
    assert [pq.read_table(tmp_path / f"{name}.parquet")["image"].to_pylist() for name in "ab"] == [expected] * 2
    assert [task["data"]["source"] for task in json.loads((tmp_path / "tasks/tasks.json").read_text())] == expected
    assert (tmp_path / "a.html").read_text().count("data:image/jpeg") == 3


def test_with_since_it_samples_the_changes_and_keeps_all_removals(index, photos, scenes):
    before, others = index.generation, sorted((scenes / "images").iterdir())[6:]
    (photos / "0.jpg").unlink()
    for name, other in zip(("1", "2", "3", "new"), others, strict=False):
        shutil.copy(other, photos / f"{name}.jpg")
    index.update(photos, prune=True)
    removed, *changed = index.annotations(since=before, sample=2)
    assert (removed.change, removed.path, len(changed)) == ("removed", "0.jpg", 2)
    assert all(photo.change != "removed" and photo.path not in ("4.jpg", "5.jpg") for photo in changed)


def test_damaged_rows_are_replaced_by_others(linear_path, scenes, run, tmp_path, segments_of, caplog):
    segments_of(8)
    Index.create(tmp_path / "i", Model.load(linear_path, "cpu")).update(sorted((scenes / "images").iterdir())[:16])
    path, offset = spot_of(tmp_path / "i", "embedding")
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
    done = run("export", tmp_path / "i", "--sample", 7, code=3)
    assert (len(done.records), "damaged" in caplog.text) == (7, True)


def test_bad_sizes_are_refused(index, run, tmp_path):
    for sample in (0, -1, 0.05, True, "3"):
        with pytest.raises(UsageError, match="whole number of 1 or more"):
            index.annotations(sample=sample)
    assert "whole number" in run("export", tmp_path / "photos.idx", "--sample", 0, code=2).err
    assert "Leave out --sample" in run("export", tmp_path / "photos.idx", "--sample", 2, "--xmp", code=2).err
    assert names_in(index, 3, taken_from="2999") == []
