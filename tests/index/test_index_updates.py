import hashlib
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp import Index, InputError, StorageError
from gpu_hcp.index import scan
from gpu_hcp.index.tags import all_tags, scores_for, tags_of
from gpu_hcp.model.tags import ranked
from reference.index import read_rows

COUNTS = ("indexed", "unchanged", "moved", "failed", "new_failed", "missing", "ignored")


def counts(update):
    assert update.found == update.indexed + update.unchanged + update.moved + update.failed
    return {name: getattr(update, name) for name in COUNTS if getattr(update, name)}


def by_path(index):
    photos = list(index.annotations())
    assert len(photos) == len(index) == len({photo.image for photo in photos})
    return {photo.path: photo for photo in photos}


def test_rows_hold_what_the_model_and_the_files_say(index, model, photos, tmp_path):
    expected = list(model.annotate([photos], top=16))
    for row, annotation in zip(read_rows(tmp_path / "photos.idx"), expected, strict=True):
        file = photos / os.path.basename(annotation.image)
        assert row["image"] == str(file)
        assert row["stamp"] == [file.stat().st_size, file.stat().st_mtime_ns + file.stat().st_ctime_ns]
        assert row["content_hash"] == hashlib.sha256(file.read_bytes()).hexdigest()[:32]
        assert [model.concepts[c] for c in row["concepts"][:16]] == [tag.concept for tag in annotation.tags]
        assert row["scores"][:16] == pytest.approx([tag.score for tag in annotation.tags])
    assert [photo.tags for photo in index.annotations(3)] == [photo.tags[:3] for photo in expected]


@given(st.integers(0, 2**32), st.sampled_from([1, 5, 16, 17, 40, 300]))
def test_a_row_keeps_the_16_best_and_all_that_reach_their_threshold(seed, concepts):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 9, (4, concepts)).astype(np.float32) / 8
    thresholds = rng.integers(3, 9, concepts) / 8
    rows = tags_of(ranked(scores, 16, thresholds), thresholds)
    owners, stored, values = all_tags(rows)
    for number, row in enumerate(scores):
        order = sorted(range(concepts), key=lambda c: (-row[c], c))
        kept = order[:16] + [c for c in order[16:] if row[c] >= thresholds[c]]
        assert (stored[owners == number].tolist(), values[owners == number].tolist()) == (kept, row[kept].tolist())
        assert [scores_for(rows, c)[number] for c in order] == [row[c] if c in kept else -1 for c in order]


def test_a_rerun_decodes_and_writes_nothing(index, photos, tmp_path, decoded):
    before = (tmp_path / "photos.idx/manifest.json").read_bytes()
    assert counts(Index.open(tmp_path / "photos.idx").update(photos)) == {"unchanged": 6}
    assert not decoded
    assert (tmp_path / "photos.idx/manifest.json").read_bytes() == before


def test_only_new_content_is_decoded(index, photos, scenes, decoded, monkeypatch, segments_of):
    monkeypatch.setattr(scan, "_BLOCK", 3)
    segments_of(2)
    before = by_path(index)
    added, edited = (file.read_bytes() for file in sorted((scenes / "images").iterdir())[6:8])
    (photos / "added.jpg").write_bytes(added)
    (photos / "0.jpg").write_bytes(edited)
    os.utime(photos / "1.jpg", (1, 1))
    (photos / "trip").mkdir()
    (photos / "2.jpg").rename(photos / "trip/2.jpg")
    (photos / "3.jpg").unlink()
    (photos / "notes.txt").touch()

    expected = {"indexed": 2, "unchanged": 3, "moved": 1, "missing": 1, "ignored": 1}
    assert counts(index.update([photos])) == expected
    assert sorted(decoded) == sorted([added, edited])
    after = by_path(index)
    assert set(after) == set(before) - {"2.jpg"} | {"trip/2.jpg", "added.jpg"}
    assert after["trip/2.jpg"].tags == before["2.jpg"].tags
    assert (after["1.jpg"], after["3.jpg"]) == (before["1.jpg"], before["3.jpg"])
    assert after["0.jpg"].content_hash == hashlib.sha256(edited).hexdigest()[:32]
    assert counts(index.update([photos])) == {"unchanged": 6, "missing": 1, "ignored": 1}


def test_a_copy_is_indexed_and_a_row_moves_only_once(index, photos):
    shutil.copy(photos / "0.jpg", photos / "copy.jpg")
    shutil.copy(photos / "1.jpg", photos / "a.jpg")
    (photos / "1.jpg").rename(photos / "b.jpg")
    assert counts(index.update([photos])) == {"indexed": 2, "moved": 1, "unchanged": 5}
    assert len(by_path(index)) == 8


def test_a_photo_moved_over_another_leaves_one_row(index, photos, decoded):
    before = by_path(index)
    (photos / "0.jpg").replace(photos / "1.jpg")
    assert counts(index.update([photos])) == {"moved": 1, "unchanged": 4}
    assert (by_path(index)["1.jpg"].tags, len(index), decoded) == (before["0.jpg"].tags, 5, [])


def test_a_renamed_root_is_followed_and_its_old_segment_is_swept(index, photos, tmp_path, decoded):
    renamed = photos.rename(tmp_path / "renamed")
    assert counts(index.update([renamed])) == {"moved": 6}
    assert counts(index.update([renamed])) == {"unchanged": 6}
    assert not decoded
    assert index.info()["roots"] == [str(renamed)]
    assert len(list((tmp_path / "photos.idx").glob("tags-*"))) == 1


def test_other_spellings_of_a_photo_find_its_row(index, photos, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(photos)
    monkeypatch.chdir(photos)
    assert counts(index.update([tmp_path / "link"])) == {"unchanged": 6}
    assert counts(index.update(["0.jpg", "../photos/1.jpg"])) == {"unchanged": 2}
    assert counts(index.update([tmp_path])) == {"unchanged": 6, "ignored": 1}


def test_missing_counts_only_what_this_run_named(index, photos, tmp_path):
    other = tmp_path / "photos2"
    other.mkdir()
    shutil.copy(photos / "0.jpg", other)
    (photos / "5.jpg").unlink()
    assert counts(index.update([other])) == {"indexed": 1}
    assert counts(index.update([photos / "4.jpg", photos / "5.jpg"])) == {"unchanged": 1, "missing": 1}
    shutil.rmtree(photos)
    assert counts(index.update([other, photos]))["missing"] == 6
    photos.mkdir()
    assert counts(index.update([other, photos])) == {"unchanged": 1, "missing": 6}
    assert (len(index), index.info()["failed"]) == (7, [])


def test_failures_are_recorded_and_not_tried_again(index, photos, decoded):
    (photos / "bad.jpg").write_text("not a photo")
    (photos / "link.jpg").symlink_to("nowhere")
    update = index.update([photos])
    assert counts(update) == {"unchanged": 6, "failed": 2, "new_failed": 2}
    assert [failure.image for failure in update.failures] == [f"{photos}/bad.jpg", f"{photos}/link.jpg"]
    assert index.info()["failed"] == [failure._asdict() for failure in update.failures]
    assert counts(index.update([photos])) == {"unchanged": 6, "failed": 2}
    assert len(decoded) == 1
    assert counts(index.update([photos], retry_failed=True)) == {"unchanged": 6, "failed": 2}
    assert (len(decoded), len(index.info()["failed"])) == (2, 2)

    shutil.copy(photos / "0.jpg", photos / "bad.jpg")
    (photos / "link.jpg").unlink()
    assert counts(index.update([photos])) == {"unchanged": 6, "indexed": 1}
    assert (len(index), index.info()["failed"]) == (7, [])


def test_a_mistyped_path_is_forgotten(index, photos, tmp_path):
    assert index.update([photos, tmp_path / "typo"]).new_failed == 1
    index.update([photos])
    assert index.info()["failed"] == []


def test_awkward_names_are_distinct_rows_that_open_again(model, photos, tmp_path):
    root = photos.rename(tmp_path / os.fsdecode(b"r\xe9"))
    names = ["a\nb.jpg", "é.jpg", "e\u0301.jpg", os.fsdecode(b"\xff.jpg"), os.fsdecode(b"\xfe.jpg"), " .jpg"]
    for number, name in enumerate(names):
        (root / f"{number}.jpg").rename(root / name)
    Index.create(root / "inside.idx", model).update([root])
    index = Index.open(root / "inside.idx")
    assert set(by_path(index)) == set(names)
    assert all(os.path.isfile(photo.image) for photo in index.annotations())
    assert counts(index.update([root])) == {"unchanged": 6, "ignored": 1}


def test_create_never_takes_over_existing_files(index, model, photos, tmp_path):
    for path, cause in [
        (photos, "holds other files"),
        (photos / "0.jpg", "it is a file"),
        (tmp_path / "photos.idx", "is an index already"),
        (tmp_path / "no/such", "there is no folder"),
    ]:
        with pytest.raises(StorageError, match=cause):
            Index.create(path, model)
    assert len(os.listdir(photos)) == 6
    for manifest in (tmp_path / "photos.idx").glob("manifest*"):
        manifest.unlink()
    with pytest.raises(StorageError, match="is an index already"):
        Index.create(tmp_path / "photos.idx", model)


def test_images_in_memory_without_keys_are_refused(index):
    with pytest.raises(InputError, match="needs a key"):
        index.update([np.zeros((8, 8, 3), np.uint8)])
