"""Files with equal bytes go through the model once, and get the rows that they would have got from it."""

from itertools import product

import numpy as np
import pytest

from cuda_offline.simulated_gpu import simulated_gpu
from gpu_hcp import Index, Model
from gpu_hcp.index import copies, plan, writer
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.model.pipeline import Pipeline
from reference.index import read_rows
from sidecar_files import write_photo


@pytest.fixture
def scored(monkeypatch):
    """Gets the size of each batch that goes through a model."""
    sizes, compute = [], Pipeline.compute

    def counting(pipeline, pixels, options):
        sizes.append(len(pixels))
        return compute(pipeline, pixels, options)

    monkeypatch.setattr(Pipeline, "compute", counting)
    return sizes


def commit_every_change(monkeypatch):
    add = writer.Writer.change
    monkeypatch.setattr(writer.Writer, "change", lambda self, change: add(self, change) or self.commit())


def write(folder, pictures):
    folder.mkdir(exist_ok=True)
    for name, picture in pictures.items():
        write_photo(folder / f"{name}.jpg", picture=picture)
    return folder


def assert_as_if_scored(index_folder, photos, model):
    """Each file's row is the one that it gets in an index of the files with its name alone."""
    rows = {row["image"]: row for row in read_rows(index_folder) if "embedding" in row}
    assert sorted(rows) == sorted(str(photo) for photo in photos.glob("?.jpg"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies.SeenContent, "add", lambda self, hashes: np.zeros(len(hashes), bool))
        Index.create(plain := index_folder.with_name("plain"), model).update(list(rows))
    for expected in read_rows(plain):
        row = rows[expected["image"]]
        for name in ("stamp", "content_hash", "picture_hash", "dimensions", "sketch"):
            np.testing.assert_array_equal(row[name], expected[name])
        for name in ("embedding", "scores"):
            np.testing.assert_allclose(row[name], expected[name], atol=2e-3)


def test_copies_are_scored_once_within_a_run_and_against_the_index(animals_model, tmp_path, scored):
    photos, index = (
        write(tmp_path / "p", {"a": 0, "b": 0, "c": 1, "d": 0, "e": 1}),
        Index.create(tmp_path / "i", animals_model),
    )
    (photos / "bad.jpg").write_text("no photo")
    update = index.update(photos, batch_size=2)
    assert (update.indexed, update.copies, update.failed, sum(scored)) == (5, 3, 1, 2)
    update = index.update(write(photos, {"f": 1, "g": 2, "h": 2, "b": 1}))
    assert (update.indexed, update.copies, update.unchanged, sum(scored)) == (4, 3, 4, 3)
    assert index.update(photos).unchanged == len(index) == 8
    assert_as_if_scored(tmp_path / "i", photos, animals_model)


def test_a_copy_is_scored_after_all_if_its_original_is_replaced_in_the_same_run(animals_model, tmp_path, scored):
    index = Index.create(tmp_path / "i", animals_model)
    index.update(photos := write(tmp_path / "p", {"a": 0}))
    update = index.update(write(photos, {"a": 1, "b": 0}))
    assert (update.indexed, update.copies, sum(scored)) == (2, 0, 3)
    assert_as_if_scored(tmp_path / "i", photos, animals_model)


def test_files_that_swap_their_content_get_the_right_rows_while_commits_delete_the_old(
    animals_model, tmp_path, monkeypatch
):
    index = Index.create(tmp_path / "i", animals_model)
    index.update(photos := write(tmp_path / "p", {"a": 0}))
    index.update(write(photos, {"b": 1}))
    monkeypatch.setattr("gpu_hcp.index.update._COPIED_AT_ONCE", 1)
    commit_every_change(monkeypatch)
    assert index.update(write(photos, {"a": 1, "b": 0})).indexed == 2
    assert_as_if_scored(tmp_path / "i", photos, animals_model)


def test_a_damaged_row_is_not_copied(animals_model, tmp_path):
    index = Index.create(tmp_path / "i", animals_model)
    index.update(photos := write(tmp_path / "p", {"a": 0}))
    (file,) = (tmp_path / "i").glob("embeddings-*")
    file.write_bytes(bytes(file.stat().st_size))
    update = Index.open(tmp_path / "i", verify=False).update(write(photos, {"b": 0}))
    assert (update.indexed, update.copies) == (2, 1)
    assert_as_if_scored(tmp_path / "i", photos, animals_model)


def test_a_gpu_skips_copies_too(animals_model, tmp_path, scored, monkeypatch):
    monkeypatch.setenv("GPU_HCP_DECODE", "cores")
    monkeypatch.setenv("GPU_HCP_DTYPE", "float32")
    photos = write(tmp_path / "p", {"a": 0, "b": 0, "c": 1})
    with simulated_gpu():
        update = Index.create(tmp_path / "i", Model(animals_model.record, "cuda")).update(photos)
    assert (update.device, update.copies, scored) == ("cpu:0", 1, [2])
    # The shared model may have started its backbone in another precision.
    assert_as_if_scored(tmp_path / "i", photos, Model(animals_model.record, "cpu"))


def test_the_filter_knows_all_that_was_added_and_little_else(tmp_path):
    hashes = np.random.default_rng(0).integers(256, size=(100_000, 16), dtype=np.uint8)
    seen = copies.SeenContent(Snapshot.unwritten(tmp_path), len(hashes))
    assert sum(seen.add(part).sum() for part in np.split(hashes, 100)) < 5
    assert seen.add(hashes).all()


def test_a_new_photo_may_come_after_moved_ones_whose_old_files_are_deleted(animals_model, tmp_path, monkeypatch):
    index = Index.create(tmp_path / "i", animals_model)
    index.update(photos := write(tmp_path / "p", {"a": 0, "b": 1}))
    monkeypatch.setattr(plan, "_HASHED_AT_ONCE", 1)
    commit_every_change(monkeypatch)
    update = index.update(write(photos.rename(tmp_path / "moved"), {"y": 2, "z": 0}))
    assert (update.moved, update.indexed, update.copies) == (2, 2, 1)


def test_copies_tie_in_a_search_and_so_come_in_the_order_of_their_names(animals_model, tmp_path):
    index = Index.create(tmp_path / "i", animals_model)
    index.update(write(tmp_path / "p", {f"{number:02}": 0 for number in range(40)}))
    for text, metric in product(("a dog", "the sea", "snow"), ("regions", "cosine")):
        hits = index.search(text=text, metric=metric, top=40)
        assert len({hit.distance for hit in hits}) == 1
        assert [hit.path for hit in hits] == sorted(hit.path for hit in hits)
