"""Damage is named, costs only its own rows, and is repaired by the next update."""

import os
import shutil
import time

import numpy as np
import pytest

from gpu_hcp import Index, Model, StorageError, train
from gpu_hcp.index import column_file
from index_checks import assert_no_strays, assert_same_rows, flip_a_bit
from reference.index import read_manifest, spot_of
from write_released import RELEASED, ROOT


@pytest.fixture
def folder(linear_path, photos, tmp_path, monkeypatch):
    """One segment of three blocks, with a sound copy beside it."""
    monkeypatch.setattr(column_file, "BLOCK_ROWS", 2)
    Index.create(tmp_path / "sound", Model.load(linear_path, "cpu")).update(photos)
    return shutil.copytree(tmp_path / "sound", tmp_path / "damaged")


def names(outcome):
    return "".join(sorted(record["path"][0] for record in outcome.records))


@pytest.mark.parametrize(
    ("column", "by_emd", "by_cosine", "exported"),
    [
        ("path", "0145", "0145", "0145"),
        ("root", "0145", "0145", "0145"),
        ("taken", "0145", "0145", "0145"),
        ("concept", "0145", "0145", "0145"),
        ("embedding", "0145", "0145", "012345"),
        ("stamp", "012345", "012345", "012345"),
        ("generation", "012345", "012345", "012345"),
        ("code", "012345", "012345", "012345"),
    ],
)
def test_a_damaged_block(column, by_emd, by_cosine, exported, folder, photos, tmp_path, run, decoded, caplog):
    file, at = spot_of(folder, column, row=3)
    flip_a_bit(file, at)
    named, like = f"{file.name} is damaged in block 1 of {column} (rows 2 to 3)", ["--like", photos / "2.jpg"]
    for words, expected in [
        (["search", folder, *like], by_emd),
        (["search", folder, *like, "--metric", "cosine"], by_cosine),
        (["export", folder], exported),
    ]:
        caplog.clear()
        assert names(run(*words, code=3 * (len(expected) < 6))) == expected
        assert caplog.text.count(named) == (len(expected) < 6)
    assert len(run("search", folder, *like, "--top", 3, code=3 * (len(by_emd) < 6)).records) == 3
    assert named in run("info", folder, "--verify", code=1).err
    decoded.clear()
    assert run("index", photos, "--out", folder, "--dry-run").fields["indexed"] == 2
    repair = run("index", photos, "--out", folder)
    assert (repair.fields["indexed"], repair.fields["unchanged"], repair.fields["found"], len(decoded)) == (2, 4, 6, 2)
    assert named in repair.err
    assert_same_rows(folder, tmp_path / "sound")


def test_a_photo_whose_path_is_damaged_is_not_just_called_unknown(folder, photos):
    flip_a_bit(*spot_of(folder, "path", row=3))
    index, sought = Index.open(folder, verify=False), {str(photos / f"{number}.jpg") for number in (2, 3)}
    for image in sought:
        assert index.ask(lambda catalogue, _, image=image: catalogue.rows_at({image})) == {}
        assert "block 1 of path" in index.damage[0]
        index = Index.open(folder, verify=False)
    assert index.ask(lambda catalogue, _: catalogue.rows_at({str(photos / "4.jpg")})) == {str(photos / "4.jpg"): 4}


def test_no_single_byte_costs_more_than_a_block(folder):
    files = sorted(folder.glob("*.columns"))
    for file, at in [(each, at) for each in files for at in range(0, each.stat().st_size, 37)]:
        flip_a_bit(file, at)
        index = Index.open(folder, verify=False)
        assert [file.name in problem for problem in index.verify()] == [True]
        assert len(index._snapshot.lost()) in (0, 2)
        flip_a_bit(file, at)


@pytest.mark.parametrize("group", ["rows", "tags", "embeddings", "regions"])
@pytest.mark.parametrize("size", [None, 0, 20, 0.4, 0.6, 0.999])
def test_a_file_that_is_missing_or_cut_short(group, size, folder, photos, tmp_path):
    file = next(folder.glob(f"{group}-*"))
    file.unlink() if size is None else os.truncate(file, int(size * (file.stat().st_size if size < 1 else 1)))
    with pytest.raises(StorageError, match=f"{file.name} is {'missing' if size is None else 'damaged'}"):
        Index.open(folder)
    index = Index.open(folder, "cpu", verify=False)
    # This search reads no regions. A file ends with a copy of its directory, which is most of some tiny files.
    costs_no_row = group == "regions" or size == 0.999 or (group in ("rows", "tags") and size == 0.6)
    found = len(index.search(like=photos / "0.jpg", metric="fused"))
    assert (found == 6) if costs_no_row else (found < 6 and file.name in index.damage[0])
    assert file.name in index.update(photos).warnings[0]
    assert_same_rows(folder, tmp_path / "sound")
    assert_no_strays(folder)


def test_rot_that_leaves_no_trace_is_found_by_reading(folder, photos, monkeypatch):
    flip_a_bit(*spot_of(folder, "embedding"))
    os.utime(folder / "manifest.json", (time.time() + 9,) * 2)
    index = Index.open(folder, "cpu")
    assert (len(index.search(text="sea")), len(index.damage)) == (4, 1)
    with pytest.raises(StorageError, match="block 0 of embedding"):
        Index.open(folder, verify=True)
    assert (Index.open(folder, "cpu").update(photos).indexed, index.verify()) == (2, [])


def test_rows_are_rebuilt_whichever_photos_are_named_and_go_if_theirs_have(folder, photos, tmp_path):
    flip_a_bit(*spot_of(folder, "code"))
    (photos / "0.jpg").unlink()
    index = Index.open(folder, "cpu", verify=False)
    update = index.update(photos / "5.jpg")
    assert (update.indexed, update.unchanged, update.found, len(index), index.verify()) == (1, 1, 2, 5, [])
    assert "dropped, as their photos are not there: 1" in update.warnings[1]


def test_a_damaged_row_is_not_carried_over_and_stops_a_rescore(folder, photos, backbone, tmp_path):
    flip_a_bit(*spot_of(folder, "code"))
    index = Index.open(folder, "cpu", verify=False)
    with pytest.raises(StorageError, match=r"block 0 of code.*Run gpu-hcp index"):
        index.rescore(train(method="zero-shot", features=backbone, vocabulary=["sea"]))
    os.utime(photos / "0.jpg", (1, 1))
    (photos / "1.jpg").rename(photos / "moved.jpg")
    assert (index.update(photos).indexed, len(index), index.verify()) == (2, 6, [])


def test_damaged_failures_and_removals(folder, photos):
    (photos / "bad.jpg").write_text("no photo")
    (photos / "5.jpg").unlink()
    index = Index.open(folder, "cpu")
    index.update(photos, prune=True)
    for column in ("reason", "removed"):
        flip_a_bit(*spot_of(folder, column))
    update = index.update(photos)
    assert (update.failed, update.new_failed, len(index.info()["failed"]), index.verify()) == (1, 0, 1, [])
    assert read_manifest(folder)["oldest_generation"] > 2


def test_a_damaged_model_is_named_and_restored_from_its_copy(index, photos, tmp_path, run):
    (model,) = (folder := tmp_path / "photos.idx").glob("model-*.h5")
    content = model.read_bytes()
    flip_a_bit(model)
    with pytest.raises(StorageError, match=f"{model.name} is damaged.*Run gpu-hcp index"):
        Index.open(folder)
    assert len(run("export", folder, code=3).records) == 6
    assert f"{model.name} was damaged" in run("index", photos, "--out", folder).err
    assert (model.read_bytes(), Index.open(folder).verify()) == (content, [])


HARMS = {
    "gone": os.unlink,
    "empty": lambda path: os.truncate(path, 0),
    "cut": lambda path: os.truncate(path, 200),
    "edited": lambda path: path.write_text(path.read_text().replace('"dead":"0"', '"dead":"1"')),
    "zeros": lambda path: path.write_bytes(bytes(900)),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("both", [False, True])
def test_a_damaged_manifest_is_recovered_with_no_photo_decoded(harm, both, folder, photos, tmp_path, run, decoded):
    shutil.copy(photos / "5.jpg", photos / "0.jpg")
    for each in (folder, tmp_path / "sound"):
        generation = run("index", photos, "--out", each).fields["generation"]
    decoded.clear()
    for name in ["manifest.json", "manifest-copy.json"][: 1 + both]:
        HARMS[harm](folder / name)
    with pytest.raises(StorageError, match=r"manifest\.json is (damaged|missing).*Run gpu-hcp index"):
        Index.open(folder)
    assert set(names(run("export", folder, code=3))) == set("012345")
    repair = run("index", photos, "--out", folder)
    assert ("restored" in repair.err, repair.fields["unchanged"], decoded) == (True, 6, [])
    assert repair.fields["generation"] >= generation + both
    assert_same_rows(folder, tmp_path / "sound")
    assert_no_strays(folder)


def test_a_rebuilt_manifest_does_not_vouch_for_a_damaged_block(folder, photos, tmp_path):
    flip_a_bit(*spot_of(folder, "embedding"))
    for manifest in folder.glob("manifest*"):
        manifest.unlink()
    assert Index.open(folder, "cpu", verify=False).update(photos).indexed == 2
    assert_same_rows(folder, tmp_path / "sound")


def test_a_manifest_is_rebuilt_among_the_files_that_a_reader_kept(folder, photos, backbone, tmp_path):
    reader, words = Index.open(folder), train(method="zero-shot", features=backbone, vocabulary=["sea"])
    for each in (folder, tmp_path / "sound"):
        Index.open(each, "cpu").rescore(words)
    assert len(list(folder.glob("model-*.h5"))) == 2
    for manifest in folder.glob("manifest*"):
        manifest.unlink()
    assert Index.open(folder, "cpu", verify=False).update(photos).unchanged == len(reader)
    assert_same_rows(folder, tmp_path / "sound")


@pytest.mark.parametrize("with_manifest", [True, False])
def test_a_later_format_is_refused_and_left_as_it_is(with_manifest, folder, photos, linear_path, run):
    for manifest in folder.glob("manifest*"):
        manifest.write_text(manifest.read_text().replace('"format_version":3', '"format_version":4'))
    for name in ["lock", "manifest.json"][: 2 - with_manifest]:
        (folder / name).unlink()
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    for words in (
        ["index", photos, "--out", folder],
        ["rescore", folder, "--model", linear_path],
        ["search", folder, "--with", "sky"],
        ["export", folder],
        ["info", folder, "--verify"],
    ):
        assert "newer format version 4" in run(*words, code=1).err
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_what_is_no_index_is_told_apart(tmp_path, run):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    assert "is not an index" in run("info", tmp_path, code=1).err
    for command in ("info", "export"):
        assert "does not exist" in run(command, tmp_path / "missing.idx", code=1).err


def test_a_damaged_shard_of_format_1_costs_its_own_rows(tmp_path, monkeypatch, decoded):
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-1", tmp_path / "released"))
    flip_a_bit(file := max((tmp_path / "released/linear.idx").glob("shard-*"), key=os.path.getsize))
    index = Index.open("linear.idx", "cpu", verify=False)
    assert (len(index.search(signature=np.ones(9))), [file.name in each for each in index.damage]) == (2, [True])
    with pytest.raises(StorageError, match=file.name):
        index.add_signatures(["more"], np.ones((1, 9)))
    update = index.update("photos", relocate=(ROOT, "photos"))
    assert (file.name in update.warnings[0], len(index), index.verify()) == (True, 6, [])
    assert (update.indexed, update.backfilled, len(decoded)) == (4, 1, 5)
