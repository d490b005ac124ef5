"""Pruning, relocation, compaction, and inputs other than folders."""

import os
import shutil
import tarfile

import numpy as np
import pytest

from gpu_hcp import Index, InputError, Model
from gpu_hcp.index import compaction, known, writer
from reference.index import read_manifest, read_rows


def images(index):
    return sorted(photo.image for photo in index.annotations())


def pack(shard, members):
    with tarfile.open(shard, "w") as archive:
        for name, file in members:
            archive.add(file, name)


def test_prune_removes_only_what_has_gone_from_the_named_roots(index, photos, tmp_path):
    other = shutil.copytree(photos, tmp_path / "photos2")
    index.update(other)
    index.add_signatures([f"{photos}/by name.jpg"], np.ones((1, 9)))
    for gone in (photos / "0.jpg", other / "1.jpg"):
        gone.unlink()
    (photos / "2.jpg").rename(photos / "moved.jpg")
    update = index.update(photos, prune=True)
    assert (update.missing, update.removed, update.moved, len(index)) == (1, 1, 1, 12)
    assert {f"{other}/1.jpg", f"{photos}/by name.jpg", f"{photos}/moved.jpg"} <= set(images(index))
    assert index.update(photos, prune=True).removed == 0


@pytest.mark.parametrize("mount_point_stays", [True, False])
def test_prune_refuses_an_empty_root(index, photos, tmp_path, mount_point_stays):
    other = shutil.copytree(photos, tmp_path / "other")
    shutil.rmtree(photos)
    if mount_point_stays:
        (photos / "empty").mkdir(parents=True)
    with pytest.raises(InputError, match=f"refusing to prune: {photos} has no photo left"):
        index.update([other, photos], prune=True)
    assert images(index) == [f"{photos}/{n}.jpg" for n in range(6)]


def test_prune_spares_a_folder_that_cannot_be_read_and_a_link_to_a_missing_drive(index, photos, tmp_path, monkeypatch):
    (photos / "private").mkdir()
    shutil.copy(photos / "0.jpg", photos / "private")
    (photos / "link.jpg").symlink_to(shutil.copy(photos / "0.jpg", tmp_path / "drive.jpg"))
    index.update(photos)
    (photos / "private/0.jpg").unlink()
    (tmp_path / "drive.jpg").unlink()
    scandir = os.scandir

    def guarded(path):
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    update = index.update(photos, prune=True)
    assert (update.removed, update.failed, len(index)) == (0, 1, 8)


def test_relocation_of_a_moved_folder_reads_nothing_and_can_be_repeated(index, photos, tmp_path, monkeypatch):
    (tmp_path / "mnt").mkdir()
    moved = photos.rename(tmp_path / "mnt/photos")
    monkeypatch.setattr("gpu_hcp.io.workers.Crew.submit", None)
    for _ in range(2):
        assert index.update(moved, relocate=(tmp_path, tmp_path / "mnt")).unchanged == 6
        assert images(index) == [f"{moved}/{n}.jpg" for n in range(6)]
    photos.mkdir()
    for old, new, cause in [("/nowhere", photos, "no photo of the index"), (moved, "/nowhere", "no such folder")]:
        with pytest.raises(InputError, match=cause):
            index.update(moved, relocate=(old, new))


def test_relocating_onto_indexed_copies_leaves_each_row_once(index, photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "copy")
    index.update(copy)
    index.update(copy, relocate=(photos, copy))
    assert images(index) == [f"{copy}/{n}.jpg" for n in range(6)]


def test_compaction_keeps_every_row(linear_path, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    (photos / "bad.jpg").write_text("no photo")
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    index.update(photos, batch_size=1)
    before = read_rows(tmp_path / "i")
    assert index.info()["shards"] == 7
    index.add_signatures(["named"], np.ones((1, 9)))
    for number in (6, 7):
        shutil.copy(photos / "0.jpg", photos / f"{number}.jpg")
    index.update(photos)
    assert index.info()["shards"] == 3  # The failure and the named row have no embedding, and stay apart.
    after = {row["image"]: row for row in read_rows(tmp_path / "i")}
    assert [after[row["image"]] for row in before] == before

    for number in range(4):
        (photos / f"{number}.jpg").unlink()
    index.update(photos, prune=True)
    assert {entry["dead"] for entry in read_manifest(tmp_path / "i")["segments"]} == {"0"}
    assert len(index) == 5


def test_a_long_run_merges_its_own_segments_as_it_goes(model, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(writer, "OWN_SEGMENTS", 3)
    monkeypatch.setattr(compaction, "SMALL_SEGMENTS", 3)
    monkeypatch.setattr(writer.Writer, "compact", writer.Writer.commit)
    Index.create(tmp_path / "i", model).update(photos, batch_size=1)
    assert [entry["rows"] for entry in read_manifest(tmp_path / "i")["segments"]] == [5, 1]
    assert [row["image"] for row in read_rows(tmp_path / "i")] == [f"{photos}/{n}.jpg" for n in range(6)]
    assert len(list((tmp_path / "i").glob("tags-*"))) == 2


@pytest.mark.parametrize("target", ["photos/2024/trip", "elsewhere"])
def test_a_subfolder_is_relocated(target, index, photos, tmp_path, monkeypatch):
    old, new = photos / "trip", tmp_path / target
    for folder in (old, photos / "trip 2"):
        shutil.copy(photos / "0.jpg", os.makedirs(folder / "day") or folder / "day")
    index.update(photos)
    new.parent.mkdir(exist_ok=True)
    old.rename(new)
    monkeypatch.setattr("gpu_hcp.io.workers.Crew.submit", None)
    for dry_run in (True, False, False):
        update = index.update([photos, new], relocate=(old, new), dry_run=dry_run)
        assert (update.unchanged, update.found, update.missing) == (8, 8, 0)
        assert (f"{old}/day/0.jpg" in images(index), f"{new}/day/0.jpg" in images(index)) == (dry_run, not dry_run)
    assert index.info()["roots"] == sorted({str(photos), str(new if target == "elsewhere" else photos)})


def test_tar_members_are_rows_of_their_own(model, photos, tmp_path, decoded):
    shard, index = tmp_path / "a.tar", Index.create(tmp_path / "i", model)
    names = ["x/k.1.jpg", "x/k.1.jpg", "y.jpg"]
    pack(shard, zip(names, sorted(photos.iterdir()), strict=False))
    assert index.update(shard).indexed == 3
    assert images(index) == [f"{shard}::x/k.1.jpg", f"{shard}::x/k.1.jpg#2", f"{shard}::y.jpg"]
    assert index.update(shard).unchanged == 3
    # A member that is still in its shard has not moved to a loose copy.
    assert index.update(photos / "0.jpg").indexed == 1
    decoded.clear()
    pack(shard, [("x/k.1.jpg", photos / "0.jpg"), ("z.jpg", photos / "2.jpg")])
    update = index.update(shard, prune=True)
    assert (update.unchanged, update.moved, update.removed, decoded) == (1, 1, 1, [])
    assert index.search(like=f"{shard}::z.jpg", top=1)[0].image == f"{shard}::z.jpg"
    shard.write_bytes(shard.read_bytes()[:700])
    assert index.update(shard, prune=True).removed == 0


def test_a_list_of_paths(index, photos, tmp_path):
    (tmp_path / "list.txt").write_text(f"{photos}/0.jpg\r\n{photos}/1.jpg\r\n")
    (photos / "1.jpg").unlink()
    update = index.update(f"@{tmp_path}/list.txt", prune=True)
    assert (update.found, update.unchanged, update.removed, len(index)) == (1, 1, 1, 5)


def test_paths_that_share_a_hash_stay_apart(index, photos, monkeypatch):
    keys = known._keys
    monkeypatch.setattr(known, "_keys", lambda names: keys(names) * [0, 1])
    shutil.copy(photos / "0.jpg", photos / "new.jpg")
    update = index.update(photos)
    assert (update.unchanged, update.indexed, len(index)) == (6, 1, 7)
