"""``rescore`` to a model that needs the photos again."""

import os
import tarfile

import pytest

import gpu_hcp
from gpu_hcp import Index, InputError, Model
from gpu_hcp.index import rereading


@pytest.fixture
def linear(linear_path):
    return Model.load(linear_path, "cpu")


def rows(folder):
    return {row.path: (row.content_hash, [tag.concept for tag in row.tags]) for row in Index.open(folder).annotations()}


def test_the_rows_are_those_of_indexing_afresh(index, linear, photos, tmp_path):
    with tarfile.open(photos / "more.tar", "w") as shard:
        shard.add(photos / "0.jpg", "inner.jpg")
    (photos / "bad.jpg").write_text("no photo")
    index.update(photos)
    index.rescore(linear)
    Index.create(tmp_path / "fresh", linear).update(photos)
    assert rows(tmp_path / "photos.idx") == rows(tmp_path / "fresh")
    update = index.update(photos)
    assert (update.unchanged, update.failed, update.new_failed, index.verify()) == (7, 1, 0, [])
    assert not (tmp_path / "photos.idx" / rereading.STAGING).exists()


def test_a_missing_photo_changes_nothing_and_the_rest_is_not_read_twice(index, linear, photos, tmp_path, decoded):
    before = rows(tmp_path / "photos.idx")
    (photos / "2.jpg").unlink()
    with pytest.raises(InputError, match=r"1 cannot be read .*2\.jpg: no such file"):
        index.rescore(linear)
    assert rows(tmp_path / "photos.idx") == before
    (photos / "4.jpg").unlink()
    index.update(photos, prune=True)
    decoded.clear()
    index.rescore(linear)
    assert (sorted(rows(tmp_path / "photos.idx")), decoded) == (["0.jpg", "1.jpg", "3.jpg", "5.jpg"], [])
    assert index.model.fingerprint == linear.fingerprint


def test_rows_staged_for_another_model_are_not_used(index, linear, backbone, photos, tmp_path, decoded):
    os.rename(photos / "2.jpg", tmp_path / "away")
    with pytest.raises(InputError):
        index.rescore(gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["a"]))
    os.rename(tmp_path / "away", photos / "2.jpg")
    decoded.clear()
    index.rescore(linear)
    assert len(decoded) == 6


def test_a_photo_that_changed_after_it_was_staged_is_read_again(index, linear, photos, tmp_path):
    os.rename(photos / "2.jpg", tmp_path / "away")
    with pytest.raises(InputError):
        index.rescore(linear)
    os.replace(tmp_path / "away", photos / "0.jpg")
    index.update(photos, prune=True)
    index.rescore(linear)
    Index.create(tmp_path / "fresh", linear).update(photos)
    assert rows(tmp_path / "photos.idx") == rows(tmp_path / "fresh")
