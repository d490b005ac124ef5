"""Dry runs, what is excluded, the guards on pruning, and reads that fail for a time."""

import csv
import errno
import json
import os
import shutil
import tarfile

import pytest

from gpu_hcp import Index
from gpu_hcp.io.images import pieces
from gpu_hcp.io.store import Store
from gpu_hcp.io.workers import Crew
from reference.index import read_rows


@pytest.fixture
def folder(index, tmp_path):
    return tmp_path / "photos.idx"


def place(photos, *paths):
    for number, path in enumerate(paths):
        (photos / path).parent.mkdir(parents=True, exist_ok=True)
        (photos / path).write_bytes((photos / "0.jpg").read_bytes() + b"\xff\xd9" * (1 + number))


def paths(folder):
    return {photo.path for photo in Index.open(folder).annotations()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_dry_run_counts_what_the_run_then_does(folder, photos, run, decoded):
    place(photos, "new.jpg", "1.jpg")
    (photos / "2.jpg").rename(photos / "moved.jpg")
    (photos / "3.jpg").unlink()
    os.utime(photos / "4.jpg", (1, 1))
    (photos / "empty.jpg").touch()
    (photos / "notes.txt").touch()
    (folder / ".0123456789abcdef0123456789abcdef.partial").touch()
    before, command = contents(folder), ["index", photos, "--out", folder, "--prune"]
    generation = Index.open(folder).generation
    dry = run(*command, "--dry-run", code=3).fields
    assert (contents(folder), decoded) == (before, [])
    real = run(*command, code=3).fields
    assert (dry.pop("dry_run"), real.pop("dry_run")) == (True, False)
    assert generation == dry.pop("generation") < real.pop("generation")
    assert dry | {"seconds": 0} == real | {"seconds": 0}
    expected = {"indexed": 2, "unchanged": 3, "moved": 1, "failed": 1, "removed": 1, "ignored": 1}
    assert {name: real[name] for name in expected} == expected


def test_a_dry_run_makes_no_index_and_loads_no_model(photos, tmp_path, run, monkeypatch):
    monkeypatch.setattr("gpu_hcp.app.cli.options.load_model", None)
    assert run("index", photos, "--out", tmp_path / "new.idx", "--dry-run").fields["indexed"] == 6
    assert not (tmp_path / "new.idx").exists()


TREE = ["a.png", "thumbs/b.jpg", "x/thumbs/c.jpg", "x/d.jpg", "x/y/thumbs.jpg", "Trip [2019]/e.jpg"]


@pytest.mark.parametrize(
    ("glob", "gone"),
    [
        ("*.png", "a"),
        *((glob, "bc") for glob in ("thumbs", "thumbs/", "thumbs/*", "*/thumbs/*", "**/thumbs/**", "**/thumbs")),
        ("x/thumbs", "c"),
        ("x/**/*.jpg", "cdt"),
        ("./photos/x/y", "t"),
        ("photos/thumbs/*.jpg", "b"),
        ("{photos}/thumbs", "b"),
        ("Trip [2019]", "e"),
        ("[ab].*", "ab"),
        ("*photos*", ""),
        ("humbs", ""),
    ],
)
def test_what_a_glob_excludes(glob, gone, photos, tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place(photos, *TREE)
    found = run("index", "photos", "--out", "i", "--exclude", glob.format(photos=photos), "--dry-run").fields["found"]
    assert found == 12 - len(gone)


def test_ignored_files_are_listed_with_their_reasons(photos, model_path, tmp_path, run):
    place(photos, ".cache/a.jpg", "thumbs/b.jpg", "=c.gif", "d.txt", "._e.jpg")
    with tarfile.open(photos / "f.tar", "w") as shard:
        for name in ("g.json", "h.gif", "i.jpg"):
            shard.add(photos / "0.jpg", name)
    command = ["index", photos, "--model", model_path, "--out", photos / "i", "--exclude", "thumbs", "--exclude=*.gif"]
    assert run(*command, "--ignored", tmp_path / "list.csv").fields["ignored"] == 8
    rows = csv.DictReader((tmp_path / "list.csv").read_text().splitlines())
    assert {os.path.relpath(row["path"], photos): row["reason"] for row in rows} == {
        ".cache": "hidden, or a system folder",
        "._e.jpg": "hidden, or a system folder",
        "=c.gif": "excluded by *.gif",
        "d.txt": "not a photo's extension",
        "f.tar::g.json": "not a photo's extension",
        "f.tar::h.gif": "excluded by *.gif",
        "i": "the index's own folder",
        "thumbs": "excluded by thumbs",
    }
    assert (
        "no photos"
        in run(*command[:4], "--out", tmp_path / "j", "--exclude=*", "--ignored", tmp_path / "l", code=1).err
    )
    assert json.loads((tmp_path / "l").read_text().splitlines()[2])["reason"] == "excluded by *"
    assert not (tmp_path / "j").exists()
    assert "would replace it" in run(*command, "--ignored", photos / "0.jpg", code=2).err


def test_excluded_rows_are_neither_missing_nor_pruned(index, photos):
    place(photos, "away/a.jpg", "away/b.jpg")
    index.update(photos)
    (photos / "away/a.jpg").unlink()
    update = index.update(photos, exclude="away", prune=True)
    assert (update.found, update.missing, update.removed, len(index)) == (6, 0, 0, 8)


@pytest.mark.parametrize("link", [False, True])
def test_rows_under_an_unmounted_drive_stay_and_removals_are_counted_by_folder(link, folder, photos, tmp_path, run):
    if link:
        (photos / "usb").symlink_to(tmp_path / "drive", os.mkdir(tmp_path / "drive"))
    place(photos, "usb/a.jpg", "usb/deep/b.jpg", "old/c.jpg", "old/deep/d.jpg", "kept/e.jpg", "kept/f.jpg")
    run("index", photos, "--out", folder)
    shutil.rmtree(tmp_path / "drive" if link else photos / "usb")
    link or (photos / "usb").mkdir()
    shutil.rmtree(photos / "old")
    (photos / "kept/e.jpg").unlink()
    done = run("index", photos, "--out", folder, "--prune", "--quiet")
    assert done.fields["removed_by_folder"] == {f"{photos}/kept": 1, f"{photos}/old": 2}
    assert f"{photos}/usb is empty, as if its drive were not mounted, so the rows under it stay: 2" in done.err
    assert f"rows removed from {photos}/old: 2" in done.err
    assert {path for path in paths(folder) if "/" in path} == {"usb/a.jpg", "usb/deep/b.jpg", "kept/f.jpg"}
    (os.unlink if link else os.rmdir)(photos / "usb")
    assert run("index", photos, "--out", folder, "--prune").fields["removed_by_folder"] == {f"{photos}/usb": 2}


def test_max_prune_is_a_share_of_each_root_and_spares_moves(folder, photos, tmp_path, run):
    other = shutil.copytree(photos, tmp_path / "other")
    command = ["index", other, photos, "--out", folder, "--prune", "--max-prune"]
    run(*command, 0)
    for number in range(3):
        (photos / f"{number}.jpg").unlink()
    (photos / "3.jpg").rename(photos / "moved.jpg")
    before = contents(folder)
    for dry in (["--dry-run"], []):
        assert f"3 of the 6 rows under {photos} would go" in run(*command, 0.4, *dry, code=1).err
    assert contents(folder) == before
    assert [run(*command, 0.5).fields[name] for name in ("removed", "removed")] == [3, 0]
    assert "Give both" in run(*command[:5], "--max-prune", 0.5, code=2).err


def test_max_prune_holds_when_new_files_only_looked_like_moves(folder, photos, run):
    content = (photos / "0.jpg").read_bytes()
    (photos / "0.jpg").unlink()
    (photos / "new.jpg").write_bytes(content[:11] + b"\2" + content[12:])
    assert "None was removed" in run("index", photos, "--out", folder, "--prune", "--max-prune", 0.1, code=1).err
    assert {"0.jpg", "new.jpg"} < paths(folder)


@pytest.mark.parametrize(
    ("where", "error"),
    [
        ("read", OSError(errno.EIO, "Input/output error")),
        ("read", FileNotFoundError(errno.ENOENT, "No such file or directory")),
        ("read", PermissionError(errno.EACCES, "Permission denied")),
        ("size", OSError(errno.ESTALE, "Stale file handle")),
        ("decode", MemoryError()),
    ],
)
def test_a_passing_failure_spares_the_old_row_and_is_tried_again(where, error, folder, photos, run, monkeypatch):
    def fail(*_):
        raise error

    place(photos, "1.jpg", "new.jpg")
    before, command = read_rows(folder), ["index", photos, "--out", folder]
    with monkeypatch.context() as patch:
        patch.setattr(Crew, "_assign", lambda *_: None)  # This process then does the jobs.
        patch.setattr(pieces if where == "decode" else Store, where, fail)
        for new_failures in (2, 1):
            done = run(*command, "--prune", code=3)
            assert (done.fields["failed"], done.fields["new_failed"]) == (2, new_failures)
            assert "Its row stays" in done.err
            assert read_rows(folder, ["photos"]) == before
    assert run(*command).fields["indexed"] == 2
    assert Index.open(folder).info()["failed"] == []


@pytest.fixture
def caseless(tmp_path, monkeypatch):
    """Paths below the test's folder open in any letter case."""

    def stored(path):
        if isinstance(path, int) or not os.fspath(path).startswith(f"{tmp_path}/"):
            return path
        folder, name = os.path.split(path)
        names = listdir(folder := stored(folder)) if os.path.isdir(folder) else []
        return os.path.join(folder, next((each for each in names if each.lower() == name.lower()), name))

    listdir = os.listdir
    for call in (os.stat, os.lstat, os.open, os.scandir, os.listdir):
        monkeypatch.setattr(os, call.__name__, lambda path, *a, call=call, **k: call(stored(path), *a, **k))


def test_a_rename_of_letter_case_alone_leaves_one_row(index, photos, tmp_path, decoded, caseless):
    place(photos, "trip/a.jpg", "b.jpg")
    index.update(photos)
    decoded.clear()
    for old, new in [("0.jpg", "0.JPG"), ("trip", "Trip"), ("b.jpg", "B.jpg")]:
        os.rename(photos / old, photos / new)
    shutil.copy(photos / "1.jpg", photos / "B.jpg")
    update = index.update(photos, prune=True)
    assert (update.moved, update.indexed, update.removed, len(decoded), len(index)) == (2, 1, 1, 1, 8)
    assert (index.update(tmp_path / "PHOTOS").unchanged, len(index)) == (8, 8)


def test_where_case_matters_two_spellings_are_two_photos(index, photos):
    place(photos, "0.JPG")
    index.update(photos)
    update = index.update(photos / "0.JPG", prune=True)
    assert (update.unchanged, index.update(photos, exclude="*.jpg", prune=True).missing, len(index)) == (1, 0, 7)
