"""Generations and recorded removals say exactly what has changed since any earlier commit."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from gpu_hcp import Index, Model, train
from gpu_hcp.index import compaction
from reference.index import changes_since, read_manifest, read_rows


def exported(index, **filters):
    return {photo.image: photo for photo in index.annotations(**filters)}


def replayed(rows, changes):
    rows = dict(rows)
    for photo in changes:
        rows.pop(photo.image, None)
        rows |= {} if photo.change == "removed" else {photo.image: replace(photo, change=None)}
    return rows


@pytest.mark.parametrize("seed", range(4))
def test_replaying_the_changes_gives_todays_rows(
    seed, linear_path, backbone, photos, tmp_path, segments_of, monkeypatch
):
    segments_of(4)
    monkeypatch.setattr(compaction, "SMALL_SEGMENTS", 2)
    random, folder = np.random.default_rng(seed), tmp_path / "i"
    models = [Model.load(linear_path, "cpu"), train(method="zero-shot", features=backbone, vocabulary=["sea", "dog"])]
    index, earlier = Index.create(folder, models[0], regions=seed % 2 * 4), {0: {}}
    filters, filtered = {"with_concepts": "sea", "under": [photos, tmp_path / "photos 5"]}, {0: {}}
    for step in range(14):
        one, other = random.permutation(sorted(photos.iterdir()))[:2]
        name, relocate = photos / f"{random.integers(9)}.jpg", None
        if (action := random.integers(7)) == 0 and name != one:
            shutil.copy(one, name)
        elif action == 1 and len(os.listdir(photos)) > 3:
            one.replace(name)
        elif action == 2 and len(os.listdir(photos)) > 3:
            other.unlink()
        elif action == 3:
            os.utime(one, (step, step))
        elif action == 4:
            index.rescore(models[step % 2])
        elif action == 5 and step:
            relocate = photos, (photos := photos.rename(tmp_path / f"photos {step}"))
        elif action == 6:
            one.write_bytes(b"broken")
        generation = index.update(photos, prune=True, relocate=relocate).generation
        now = earlier[generation] = exported(index)
        filtered[generation] = exported(index, **filters)
        assert generation == index.info()["generation"]
        for since, then in earlier.items():
            added, updated, removed = changes_since(folder, since)
            assert (added, removed) == (now.keys() - then.keys(), then.keys() - now.keys())
            assert all(now[image] == then[image] for image in now.keys() - added - updated)
            changes = list(index.annotations(since=since))
            kinds = {"added": added, "updated": updated, "removed": removed}
            assert sorted((each.change, each.image) for each in changes) == sorted(
                (kind, image) for kind, images in kinds.items() for image in images
            )
            assert replayed(then, changes) == now
            assert replayed(filtered[since], index.annotations(since=since, **filters)) == filtered[generation]


def test_a_new_time_alone_is_no_change(index, photos, tmp_path):
    os.utime(photos / "0.jpg", (1, 1))
    before = index.generation
    assert index.update(photos).generation == before + 1
    assert changes_since(tmp_path / "photos.idx", before) == (set(),) * 3


def test_old_removals_are_forgotten_and_the_manifest_says_since_when(model, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "KEPT_REMOVALS", 5)
    index = Index.create(tmp_path / "i", model)
    for _ in range(7):
        index.add_signatures(["a", "b"], np.ones((2, 9)))
    oldest = read_manifest(tmp_path / "i")["oldest_generation"]
    assert (len(read_rows(tmp_path / "i", ["removals"])), oldest > 2) == (6, True)
    offset = read_manifest(tmp_path / "i")["generation_offset"]
    assert changes_since(tmp_path / "i", offset + oldest) == (set(), {"a", "b"}, set())
