"""Kills, failing disks, damage and other processes."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from gpu_hcp import Index, IndexLockedError, Model, StorageError, train
from gpu_hcp.app.cli import main
from gpu_hcp.index import writer
from gpu_hcp.index.folder import locked
from gpu_hcp.io import files
from reference.index import read_rows

# Commits two shards, writes a third, and waits to be killed before the manifest that would name it.
STALLING_WRITER = """
import sys
from gpu_hcp.app.cli import main
from gpu_hcp.index import writer

def write_manifest(folder, manifest, write=writer.write_manifest):
    if manifest.generation == 3:
        print("stalled", file=sys.__stdout__, flush=True)
        sys.stdin.read()
    write(folder, manifest)

writer.SHARD_ROWS, writer.SHARD_SECONDS, writer.write_manifest = 2, float("inf"), write_manifest
main(sys.argv[1:])
"""

POISON = """
import os, signal
from gpu_hcp.io.images import decoder

def crash_or_decode(data, *how, decode=decoder._decode):
    if b"poison" in data:
        os.kill(os.getpid(), signal.SIGSEGV)
    return decode(data, *how)

decoder._decode = crash_or_decode
"""


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(writer, "SHARD_ROWS", 2)


def assert_same_rows(folder, other):
    rows, expected = (sorted(read_rows(path), key=lambda row: row["image"]) for path in (folder, other))
    for row, wanted in zip(rows, expected, strict=True):
        assert row == wanted | {"scores": pytest.approx(wanted["scores"], abs=1e-5)}


def assert_no_strays(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    named = {manifest["model"]["name"], *(entry["file"]["name"] for entry in manifest["shards"])}
    assert set(os.listdir(folder)) == named | {"manifest.json", "lock"}


@contextmanager
def failing_at(fault, lasting, monkeypatch):
    """Sync or rename number ``fault`` and all later ones fail if ``lasting``; else Ctrl-C follows that one."""
    steps = itertools.count()

    def faulty(call):
        def step(*arguments):
            number = next(steps)
            if lasting and number >= fault:
                raise OSError(errno.ENOSPC, "No space left on device")
            call(*arguments)
            if number == fault:
                raise KeyboardInterrupt

        return step

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", faulty(lambda _: None))
        patch.setattr(files.os, "replace", faulty(os.replace))
        yield


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def test_a_killed_writer_loses_nothing_that_it_committed(index, photos, model_path, tmp_path, decoded):
    folder = tmp_path / "killed.idx"
    command = ["index", str(photos), "--model", str(model_path), "--out", str(folder), "--device", "cpu"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STALLING_WRITER, *command], **pipes) as process:
        try:
            assert process.stdout.readline() == b"stalled\n"
            assert main(command) == 4
            assert len(Index.open(folder).search(like=photos / "0.jpg")) == 4
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert len(list(folder.glob("shard-*"))) == 3
    decoded.clear()
    assert main(command) == 0
    assert len(decoded) == 2
    assert_same_rows(folder, tmp_path / "photos.idx")
    assert_no_strays(folder)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_commits_what_is_done(number, code, photos, model_path, tmp_path, monkeypatch, capsys):
    command = ["index", str(photos), "--model", str(model_path), "--out", str(tmp_path / "i")]
    calls, change = itertools.count(1), writer.Writer.change

    def change_then_signal(*arguments):
        change(*arguments)
        if next(calls) == 3:
            signal.raise_signal(number)

    monkeypatch.setattr(writer.Writer, "change", change_then_signal)
    # A shell starts background jobs with SIGINT ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main(command) == code
    finally:
        signal.signal(signal.SIGINT, previous)
    assert "the same command resumes" in capsys.readouterr().err
    assert len(Index.open(tmp_path / "i")) == 3
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["indexed"] == 3


@pytest.mark.parametrize("lasting", [False, True], ids=["interrupt", "full disk"])
def test_a_fault_at_each_sync_and_rename(lasting, index, photos, tmp_path, monkeypatch):
    """An update that adds, moves and replaces rows; the fault strikes just after each step in turn."""
    start, folder = shutil.copytree(tmp_path / "photos.idx", tmp_path / "start"), tmp_path / "faulty"
    shutil.copy(photos / "0.jpg", photos / "new.jpg")
    (photos / "1.jpg").rename(photos / "moved.jpg")
    os.utime(photos / "2.jpg", (1, 1))
    index.update([photos])

    for fault in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(start, folder)
        with failing_at(fault, lasting, monkeypatch), suppress(StorageError if lasting else KeyboardInterrupt):
            Index.open(folder, "cpu").update([photos])
            break
        survivor = Index.open(folder, "cpu")
        assert len(survivor) == len({row["image"] for row in read_rows(folder)}) in (6, 7)
        survivor.update([photos])
        assert_same_rows(folder, tmp_path / "photos.idx")
    assert fault == 1 + 3 * 6  # The sweep's sync; two commits and a compaction, of two files each.


def test_a_fault_at_each_step_of_a_rescore_leaves_the_old_rows_or_the_new(
    linear_path, backbone, photos, tmp_path, monkeypatch
):
    start, done, folder = tmp_path / "start", tmp_path / "done", tmp_path / "faulty"
    Index.create(start, Model.load(linear_path, "cpu")).update(photos)
    model = train(method="zero-shot", features=backbone, device="cpu")
    Index.open(shutil.copytree(start, done)).rescore(model)
    outcomes = []
    for fault in range(1 + 3 * 5):  # The sweep's sync; three shards, the model and the manifest.
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(start, folder)
        with failing_at(fault, True, monkeypatch), pytest.raises(StorageError):
            Index.open(folder).rescore(model)
        rescored = len(Index.open(folder).model.concepts) > 9
        assert read_rows(folder) == read_rows(done if rescored else start)
        outcomes.append(rescored)
    assert outcomes == [False] * 15 + [True]


def test_a_file_that_kills_the_decoder_is_recorded_on_the_rerun(photos, model_path, tmp_path):
    """Python's start-up hook makes the decoder crash on one file, in the program and in its children alike."""
    (photos / "2.jpg").write_bytes((photos / "2.jpg").read_bytes() + b"poison")
    (tmp_path / "sitecustomize.py").write_text(POISON)
    command = [sys.executable, "-m", "gpu_hcp", "index", photos, "--model", model_path, "--out", tmp_path / "i"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    codes = [subprocess.run([*command, *more], env=environment).returncode for more in ([], [], ["--retry-failed"])]
    assert codes == [-signal.SIGSEGV, 3, 0]
    described = Index.open(tmp_path / "i").info()
    assert described["images"] == 5
    assert described["failed"] == [
        {"image": f"{photos}/2.jpg", "reason": "the decoder crashed on it (Segmentation fault)"}
    ]


def test_damaged_embeddings_are_named_and_rebuilt(linear_path, photos, tmp_path, decoded):
    Index.create(tmp_path / "i", Model.load(linear_path, "cpu")).update(photos)
    flip_a_bit(file := next((tmp_path / "i").glob("embeddings-*")))
    index = Index.open(tmp_path / "i", verify=False)
    with pytest.raises(StorageError, match=f"{file.name} is damaged"):
        index.search(text="sea")
    assert [file.name in problem for problem in index.verify()] == [True]
    assert (index.update(photos).indexed, len(index.search(text="sea")), index.verify()) == (2, 6, [])


def test_a_shard_closes_by_time(model, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_SECONDS", 0)
    index = Index.create(tmp_path / "i", model)
    index.update([photos])
    assert index.info()["shards"] == 6


@pytest.mark.parametrize("harm", [flip_a_bit, os.unlink])
def test_a_damaged_shard_is_named_and_only_its_rows_are_rebuilt(harm, index, photos, tmp_path, decoded):
    folder = shutil.copytree(tmp_path / "photos.idx", tmp_path / "damaged")
    shard = next(folder.glob("shard-*"))
    harm(shard)
    with pytest.raises(StorageError, match=shard.name):
        Index.open(folder)
    damaged = Index.open(folder, verify=False)
    assert [shard.name in problem for problem in damaged.verify()] == [True]
    update = damaged.update([photos])
    assert (update.indexed, update.unchanged, len(decoded)) == (2, 4, 2)
    assert shard.name in update.warnings[0]
    assert str(photos) in update.warnings[0]
    assert_same_rows(folder, tmp_path / "photos.idx")


def test_a_damaged_model_can_be_replaced_as_advised(index, model_path, tmp_path):
    copy = next((tmp_path / "photos.idx").glob("model-*"))
    flip_a_bit(copy)
    with pytest.raises(StorageError, match=f"{copy.name} is damaged.*Copy the model"):
        Index.open(tmp_path / "photos.idx")
    shutil.copy(model_path, copy)
    assert len(Index.open(tmp_path / "photos.idx")) == 6


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"dead":[]', '"dead":[1]', "is damaged"),
        ("]}\n", "", "is damaged"),
        ('"format_version":2', '"format_version":3', "newer format version 3.*Upgrade"),
        ("gpu-hcp-index", "web-app", "not an index"),
    ],
)
def test_an_unusable_manifest_is_named(old, new, cause, index, tmp_path):
    manifest = tmp_path / "photos.idx/manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(StorageError, match=cause):
        Index.open(tmp_path / "photos.idx")


def test_a_reader_outlives_the_shards_that_it_opened(index, photos, tmp_path):
    searcher, exporter = (Index.open(tmp_path / "photos.idx") for _ in range(2))
    renamed = photos.rename(tmp_path / "renamed")
    index.update([renamed])
    assert {photo.root for photo in exporter.annotations()} == {str(photos)}
    (tmp_path / "photos.idx/notes.txt").touch()
    index.update([renamed])
    assert [hit.root for hit in searcher.search(like=renamed / "0.jpg")] == [str(renamed)] * 6
    with pytest.raises(StorageError, match="rewritten while it was read"):
        list(exporter.annotations())
    assert (tmp_path / "photos.idx/notes.txt").exists()


def test_a_second_writer_in_the_same_process_is_refused(index, photos, tmp_path):
    with locked(tmp_path / "photos.idx"), pytest.raises(IndexLockedError):
        index.update([photos])
    assert index.update([photos]).unchanged == 6


def test_a_forked_child_does_not_keep_the_lock(tmp_path):
    script = """
import os, pathlib, sys
from gpu_hcp.index.folder import locked
folder, (ready, started), (done, finished) = pathlib.Path(sys.argv[1]), os.pipe(), os.pipe()
with locked(folder):
    if os.fork() == 0:
        os.close(finished), os.write(started, b"."), os.read(done, 1), os._exit(0)
    os.read(ready, 1)
with locked(folder):
    pass
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0
