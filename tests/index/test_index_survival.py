"""Kills, signals and other processes."""

import errno
import fcntl
import json
import os
import signal
import subprocess
import sys

import pytest

from gpu_hcp import Index, IndexLockedError, StorageError
from gpu_hcp.cli import main
from gpu_hcp.index import writer
from gpu_hcp.index.locks import locked
from index_checks import assert_no_strays, assert_same_rows

# Commits two segments, writes a third, and waits to be killed before the manifest that would name it.
STALLING_WRITER = """
import sys
from gpu_hcp.cli import main
from gpu_hcp.index import compaction, writer

def write_manifest(folder, manifest, write=writer.write_manifest):
    if manifest.generation == 3:
        print("stalled", file=sys.__stdout__, flush=True)
        sys.stdin.read()
    write(folder, manifest)

compaction.SEGMENT_ROWS, writer.COMMIT_SECONDS, writer.write_manifest = 2, float("inf"), write_manifest
main([*sys.argv[1:], "--batch-size", "2"])
"""

SIGNALLED = """
import itertools, signal, sys
from gpu_hcp.cli import main
from gpu_hcp.index import writer

calls, change = itertools.count(1), writer.Writer.change

def change_then_signal(*arguments):
    change(*arguments)
    if next(calls) == 4:
        signal.raise_signal(int(sys.argv[1]))

writer.Writer.change, writer.COMMIT_SECONDS = change_then_signal, float("inf")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with SIGINT ignored.
sys.exit(main(sys.argv[2:]))
"""

POISON = """
import os, signal
from gpu_hcp.decode import decoder

def crash_or_decode(data, *how, decode=decoder._decode):
    if b"poison" in data:
        os.kill(os.getpid(), signal.SIGSEGV)
    return decode(data, *how)

decoder._decode = crash_or_decode
"""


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
    assert len(list(folder.glob("tags-*"))) == 3
    decoded.clear()
    assert main(command) == 0
    assert len(decoded) == 2
    assert_same_rows(folder, tmp_path / "photos.idx")
    assert_no_strays(folder)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_commits_what_is_done(number, code, photos, model_path, tmp_path, capsys):
    command = ["index", str(photos), "--model", str(model_path), "--out", str(tmp_path / "i"), "--batch-size", "1"]
    done = subprocess.run(
        [sys.executable, "-c", SIGNALLED, str(number.value), *command], capture_output=True, text=True
    )
    assert (done.returncode, "the same command resumes" in done.stderr) == (code, True), done.stderr
    assert len(Index.open(tmp_path / "i")) == 3
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["indexed"] == 3


def test_a_file_that_kills_the_decoder_is_recorded_and_the_job_goes_on(photos, model_path, tmp_path):
    """Python's start-up hook makes the decoder crash on one file, in the program and in its children alike."""
    (photos / "2.jpg").write_bytes((photos / "2.jpg").read_bytes() + b"poison")
    (tmp_path / "sitecustomize.py").write_text(POISON)
    command = [sys.executable, "-m", "gpu_hcp", "index", photos, "--model", model_path, "--out", tmp_path / "i"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    codes = [subprocess.run([*command, *more], env=environment).returncode for more in ([], ["--retry-failed"])]
    assert codes == [3, 0]
    described = Index.open(tmp_path / "i").info()
    assert described["images"] == 5
    assert described["failed"] == [
        {"image": f"{photos}/2.jpg", "reason": "the decoder crashed on it (Segmentation fault)"}
    ]


def test_a_segment_closes_by_time(model, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    index = Index.create(tmp_path / "i", model)
    index.update([photos], batch_size=1)
    assert index.info()["shards"] == 6


def test_a_reader_outlives_the_segments_that_it_opened(index, photos, tmp_path):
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


def test_with_no_reader_replaced_files_go_at_once(index, photos, tmp_path):
    index.update([photos.rename(tmp_path / "renamed")])
    assert_no_strays(tmp_path / "photos.idx")


@pytest.mark.parametrize("how", ["2>&-", "2>&- >&- <&-", "2>/dev/full", "2>&3"])
def test_a_job_is_done_with_nobody_listening(how, photos, model_path, tmp_path):
    """Descriptor 3 is a pipe whose reader has gone."""
    (photos / "bad.jpg").write_text("no photo")
    reader, pipe = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gpu_hcp", "index", photos, "--model", model_path, "--out", tmp_path / "i"]
    done = subprocess.run(["bash", "-c", f'exec "$@" 3>&{pipe} {how}', "-", *command], pass_fds=[pipe])
    os.close(pipe)
    assert (done.returncode, len(Index.open(tmp_path / "i", verify=True))) == (3, 6)


def test_a_file_system_that_cannot_sync_a_folder_is_no_failure(model, photos, tmp_path, monkeypatch):
    def sync(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync)
    assert Index.create(tmp_path / "i", model).update(photos).indexed == 6


def test_a_file_system_with_no_locks_is_named_and_can_be_read(index, photos, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(StorageError, match="has no flock"):
        index.update(photos)
    assert len(Index.open(tmp_path / "photos.idx").search(like=photos / "0.jpg")) == 6


def test_the_lock_is_the_one_that_the_first_release_takes(index, photos, tmp_path):
    with open(tmp_path / "photos.idx/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(IndexLockedError):
            index.update(photos)


def test_a_second_writer_in_the_same_process_is_refused(index, photos, tmp_path):
    with locked(tmp_path / "photos.idx"), pytest.raises(IndexLockedError):
        index.update([photos])
    assert index.update([photos]).unchanged == 6


def test_a_forked_child_does_not_keep_the_lock(tmp_path):
    script = """
import os, pathlib, sys
from gpu_hcp.index.locks import locked
folder, (ready, started), (done, finished) = pathlib.Path(sys.argv[1]), os.pipe(), os.pipe()
with locked(folder):
    if os.fork() == 0:
        os.close(finished), os.write(started, b"."), os.read(done, 1), os._exit(0)
    os.read(ready, 1)
with locked(folder):
    pass
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0
