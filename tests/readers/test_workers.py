"""The feed's workers: what their ends cost, and where they can be started from."""

import logging
import os
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Files, Finder, Source, Sources, read_batches
from gpu_hcp.readers.batch import Rebatcher
from gpu_hcp.workers import pool as worker_pool
from gpu_hcp.workers import prefetch
from needs import lacking, program

TROUBLE = """
import ctypes, os, signal, time
from gpu_hcp.decode import decoder
from gpu_hcp.readers import worker_jobs

def decode(data, *how, decode=decoder._decode):
    if data.endswith(b"crash\\xff\\xd9"):
        ctypes.string_at(0)
    if data.endswith(b"killed\\xff\\xd9"):
        os.kill(os.getpid(), signal.SIGKILL)
    if data.endswith(b"hang\\xff\\xd9"):
        ctypes.PyDLL(None).sleep(600)  # With Python's lock held.
    return decode(data, *how)

def read_file(path, *how, read=worker_jobs.read_file):
    return time.sleep(600) if path.endswith("stuck.jpg") else read(path, *how)

decoder._decode, worker_jobs.read_file = decode, read_file
"""
UNGUARDED = """
import sys
from gpu_hcp.readers import DecodeOptions, Finder, read_batches
print("started")
print(sum(len(batch.pixels) for batch in read_batches(Finder(sys.argv[1]), DecodeOptions(512), 64, 2)))
"""


def read(images, batch_size=4, workers=2):
    batches = list(read_batches(Finder(images), DecodeOptions(16), batch_size, workers))
    failed = [batch.failed for batch in batches if batch.failed]
    problems = {
        os.path.basename(name): problem
        for each in failed
        for name, problem in zip(each.sources.names(), each.problem, strict=True)
    }
    return np.concatenate([batch.pixels for batch in batches]), problems


def spoil(photos, word):
    (photos / f"2{word}.jpg").write_bytes((photos / "2.jpg").read_bytes() + word.encode() + b"\xff\xd9")


def workers_of(owner=None):
    return [child for child in psutil.Process(owner).children() if "workers.worker" in " ".join(child.cmdline())]


def soon(holds):
    deadline = time.monotonic() + 60
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)
    return holds()


@pytest.mark.parametrize(
    ("word", "problem"),
    [
        ("crash", ("the decoder crashed on it (Segmentation fault)", False)),
        ("killed", ("the worker that read it was ended (Killed)", True)),
        ("hang", ("the decoder did not finish within 3 seconds", False)),
        ("stuck", ("reading did not finish within 3 seconds", True)),
    ],
)
def test_a_worker_that_dies_or_hangs_costs_one_named_photo(word, problem, photos, in_children, monkeypatch):
    expected, _ = read(photos)
    spoil(photos, word)
    in_children(TROUBLE)
    monkeypatch.setattr(worker_pool, "HANG_SECONDS", 3.0)
    pixels, problems = read(photos, batch_size=8, workers=1)
    assert problems == {f"2{word}.jpg": problem}
    assert np.array_equal(pixels, expected)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_is_lost_between_jobs_costs_nothing(number, photos, monkeypatch):
    expected, _ = read(photos)
    monkeypatch.setattr(worker_pool, "HANG_SECONDS", 3.0)
    for worker in worker_pool._idle:
        worker.process.send_signal(number)
    pixels, problems = read(photos)
    assert (np.array_equal(pixels, expected), problems) == (True, {})


def test_workers_are_used_again_and_busy_ones_end_with_the_reading(photos, in_children):
    in_children(TROUBLE)
    read(photos)
    first = set(workers_of())
    read(photos)
    assert (set(workers_of()), len(first)) == (first, 2)
    spoil(photos, "hang")
    batches = read_batches(Finder(photos), DecodeOptions(16), 2, 2)
    next(batches)
    batches.close()
    assert len(workers_of()) < 2


def test_an_idle_worker_ends_by_itself(photos, in_children):
    in_children("from gpu_hcp.workers import worker; worker.IDLE_SECONDS = 0.2")
    expected, _ = read(photos)
    assert soon(lambda: all(worker.process.poll() == 0 for worker in worker_pool._idle))
    assert np.array_equal(read(photos)[0], expected)


def test_a_hung_worker_does_not_outlive_a_killed_owner(photos, tmp_path):
    spoil(photos, "hang")
    (tmp_path / "sitecustomize.py").write_text(
        TROUBLE.replace("ctypes.PyDLL", f"open({str(tmp_path / 'hung')!r}, 'w'); ctypes.PyDLL")
    )
    with subprocess.Popen(
        [sys.executable, "-c", UNGUARDED, photos], env=os.environ | {"PYTHONPATH": tmp_path}
    ) as owner:
        assert soon((tmp_path / "hung").exists)
        workers = workers_of(owner.pid)
        owner.kill()
    assert workers
    assert soon(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers))


@pytest.mark.parametrize("how", ["file", "input"])
def test_a_script_with_no_guard_runs_once(how, photos, tmp_path):
    """A notebook's code has no file at all, like that from standard input."""
    (tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, "-W", "error", tmp_path / "script.py" if how == "file" else "-", photos]
    done = subprocess.run(command, input=UNGUARDED, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n6\n", "")


def test_a_small_dev_shm_is_no_limit(photos):
    apart = [program("unshare"), "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*apart, "true"]).returncode:
        lacking("needs the right to make namespaces")
    shrunk = 'mount -t tmpfs -o size=4k none /dev/shm && exec "$@"'
    done = subprocess.run(
        [*apart, "sh", "-c", shrunk, "sh", sys.executable, "-c", UNGUARDED, photos], capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"started\n6\n", b"")


def test_a_forked_child_has_workers_of_its_own(photos):
    script = f"{UNGUARDED}\nimport os\nsys.stdout.flush()\nchild = os.fork()\nchild and os.wait()\n{UNGUARDED}"
    done = subprocess.run([sys.executable, "-c", script, photos], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n6\n" * 3, "")


def test_threads_read_side_by_side(photos):
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda number: read(photos / f"{number}.jpg")[0], range(6)))
    assert np.array_equal(np.concatenate(found), read(photos)[0])


def test_a_path_to_one_of_our_descriptors_means_ours(photos):
    with open(photos / "3.jpg") as file:
        assert np.array_equal(read(f"/dev/fd/{file.fileno()}")[0], read(photos / "3.jpg")[0])


@pytest.mark.parametrize("executable", ["/no/such/python", "/bin/false"])
def test_with_no_workers_to_be_had_the_photos_are_still_read(executable, photos, monkeypatch, caplog):
    expected, _ = read(photos)
    worker_pool.end_idle()
    monkeypatch.setattr(sys, "executable", executable)
    with caplog.at_level(logging.WARNING):
        assert np.array_equal(read(photos)[0], expected)
    assert ["workers cannot be started" in message for message in caplog.messages] == [True]


def test_jobs_and_replies_larger_than_a_socket_holds():
    names = [f"{number:0100}" for number in range(20_000)]
    errand = prefetch.Prefetcher()
    errand._spent = float("inf")
    results = [errand.start(sorted, names[::-1]) for _ in range(5)]
    assert all(result() == names for result in results)
    with pytest.raises(FileNotFoundError):
        errand.start(os.listdir, "/no/such/folder")()
    errand.close()


def test_workers_list_what_this_process_would(photos, monkeypatch):
    for number in range(12):
        (folder := photos / f"d{number // 3}/e{number}").mkdir(parents=True)
        with tarfile.open(folder / "shard.tar", "w") as shard:
            for name in ("a.jpg", "a.txt", ".b.jpg", "skip.jpg"):
                shard.add(photos / "0.jpg", name)
        (folder / "plain.jpg").touch()
    (photos / "d1/bad.tar").write_text("no tar")
    inputs = [photos / "d3/e10/shard.tar", photos / "d3/e9/shard.tar", photos]

    def walk():
        ignored = []
        finder = Finder(inputs, exclude=["e4", "skip.*"], on_ignored=lambda *why: ignored.append(why))
        return list(finder), ignored, finder.ignored, finder.unreadable

    expected, jobs, submit = walk(), [], worker_pool.WorkerPool.submit
    monkeypatch.setattr(prefetch, "IN_PROCESS_SECONDS", 0)
    monkeypatch.setattr(worker_pool.WorkerPool, "submit", lambda *job: jobs.append(job[3]) or submit(*job))
    assert walk() == expected
    assert (len(expected[0]), expected[2], len(jobs)) == (6 + 2 * 11 + 1, 3 * 11 + 1, 4 + 11 + 12)
    assert not any("e4" in path for path in jobs)


@given(st.lists(st.integers(0, 4), max_size=8), st.integers(1, 5), st.data())
def test_sources_are_cut_and_chosen_as_a_list_is(sizes, step, data):
    runs = [
        Files(f"s{at}/", "/r", f"f{at}/", [*map(str, range(size))]) if size else Source(f"n{at}", "/r", f"p{at}")
        for at, size in enumerate(sizes)
    ]
    plain, portions = list(sources := Sources(runs)), Rebatcher(runs)
    assert [sources[row] for row in range(len(sources))] == plain
    assert (sources.names(), sources.paths()) == ([each.name for each in plain], [each.path for each in plain])
    for start in range(0, len(plain), step):
        assert list(sources.cut(start, start + step)) == list(portions.take(step).sources) == plain[start:][:step]
    chosen = np.array(data.draw(st.lists(st.booleans(), min_size=len(plain), max_size=len(plain))), bool)
    assert list(sources.where(chosen)) == [each for each, kept in zip(plain, chosen, strict=True) if kept]
