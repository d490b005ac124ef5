"""A fault at each write, sync, rename, link and deletion in turn, through every kind of change."""

import errno
import itertools
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from gpu_hcp import Index, Model, StorageError, train
from gpu_hcp.index import compaction
from index_checks import assert_no_strays, assert_same_rows
from write_released import RELEASED, ROOT


class Killed(BaseException):
    """Nothing reaches the disk after it."""


@contextmanager
def failing_at(fault, how, monkeypatch):
    """Yields a list that says, afterwards, whether step number ``fault`` was reached."""
    steps, reached, opener = itertools.count(), [], Path.open

    def faulty(call):
        def step(*arguments, **options):
            number = next(steps)
            reached[:] = [True] * (number >= fault)
            if how != "interrupt" and number >= fault:
                raise Killed if how == "kill" else OSError(errno.ENOSPC, "No space left on device")
            result = call(*arguments, **options)
            if number == fault:
                raise KeyboardInterrupt
            return result

        return step

    class Torn:
        """Its first write is a step, which a fault leaves half done."""

        def __init__(self, stream):
            self.stream, self.rest = stream, faulty(stream.write)

        def write(self, content):
            content, rest, self.rest = bytes(content), self.rest, self.stream.write
            return self.stream.write(content[: len(content) // 2]) + rest(content[len(content) // 2 :])

        def __getattr__(self, name):
            return getattr(self.stream, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.stream.close()

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda *how, **rest: (Torn if "wb" in how else lambda s: s)(opener(*how, **rest)))
        patch.setattr(os, "fsync", faulty(lambda _: None))
        for name in ("replace", "link"):
            patch.setattr(os, name, faulty(getattr(os, name)))
        unlink, deleting = os.unlink, faulty(os.unlink)
        patch.setattr(os, "unlink", lambda *a, **k: (deleting if os.path.exists(a[0]) else unlink)(*a, **k))
        with suppress(StorageError, KeyboardInterrupt, Killed, OSError):
            yield reached


@pytest.fixture(autouse=True)
def _models_are_parsed_once(monkeypatch):
    """The same model is opened after each of hundreds of faults. Its file is still read and checked every time."""
    parsed, from_bytes = {}, Model.from_bytes

    def remembered(content, *arguments):
        if content not in parsed:
            parsed[content] = from_bytes(content, *arguments)
        return parsed[content]

    monkeypatch.setattr(Model, "from_bytes", remembered)


def tags(folder):
    photos = list(Index.open(folder, "cpu", verify=True).annotations(3))
    assert len({photo.image for photo in photos}) == len(photos)
    return {photo.image: (photo.content_hash, [tag.concept for tag in photo.tags]) for photo in photos}


def slow(fault):
    return pytest.param(fault, marks=pytest.mark.slow)


@pytest.fixture(params=["interrupt", slow("full disk"), "kill"])
def through_faults(request, tmp_path, monkeypatch, segments_of):
    """Yields the tags before, after each fault, and after an unbroken change; each broken one is then repeated."""
    segments_of(3)
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def run(start, change):
        done, folder = shutil.copytree(start, tmp_path / "done"), tmp_path / "faulty"
        change(Index.open(done, "cpu"))
        before, after, states = tags(start), tags(done), []
        for fault in itertools.count():
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(start, folder)
            with failing_at(fault, request.param, monkeypatch) as reached:
                change(Index.open(folder, "cpu"))
            if not reached:
                return before, states, after
            states.append(tags(folder))
            change(survivor := Index.open(folder, "cpu"))
            assert len(survivor.search(signature=[0.5] * len(survivor.model.concepts), top=None)) == len(after)
            assert_same_rows(folder, done)
            del survivor

    return run


@pytest.fixture
def linear(linear_path):
    return Model.load(linear_path, "cpu")


@pytest.fixture
def embedded(linear, photos, tmp_path, through_faults):
    Index.create(tmp_path / "start", linear).update(photos)
    return tmp_path / "start"


def assert_all_or_nothing(before, states, after):
    changed = [state == after for state in states]
    assert changed == sorted(changed)
    assert 10 < changed.count(False) == states.count(before) < len(states)


@pytest.mark.parametrize("through_faults", ["interrupt", "full disk", "kill"], indirect=True)
def test_an_update_that_adds_moves_prunes_and_compacts(through_faults, embedded, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "SMALL_SEGMENTS", 2)
    shutil.copy(photos / "0.jpg", photos / "new.jpg")
    (photos / "1.jpg").rename(photos / "moved.jpg")
    (photos / "4.jpg").unlink()
    os.utime(photos / "2.jpg", (1, 1))
    before, states, after = through_faults(embedded, lambda index: index.update(photos, prune=True))
    assert (before in states, after in states, len(states) > 40) == (True, True, True)
    for state in states:
        assert all(row in (before.get(image), after.get(image)) for image, row in state.items())
        assert {each for each, _ in state.values()} >= {each for each, _ in after.values()}
    assert_no_strays(tmp_path / "done")


def test_a_rescore_from_stored_rows(through_faults, embedded, backbone):
    words = train(method="zero-shot", features=backbone, vocabulary=["sea", "dog", "zorb"], device="cpu")
    assert_all_or_nothing(*through_faults(embedded, lambda index: index.rescore(words)))


def test_a_rescore_from_the_photos(through_faults, linear, backbone, photos, tmp_path):
    for number in range(2, 6):
        (photos / f"{number}.jpg").unlink()
    Index.create(tmp_path / "start", linear, regions=0).update(photos)
    words = train(method="zero-shot", features=backbone, vocabulary=["sea", "dog", "zorb"], device="cpu")
    assert_all_or_nothing(*through_faults(tmp_path / "start", lambda index: index.rescore(words)))


def test_teaching(through_faults, embedded, photos):
    assert_all_or_nothing(*through_faults(embedded, lambda index: index.teach("zorb", yes=photos / "0.jpg")))


def test_an_answer(through_faults, embedded, photos):
    assert_all_or_nothing(*through_faults(embedded, lambda index: index.tag("zorb", yes=photos / "0.jpg")))


def test_a_rescore_of_what_was_taught(through_faults, embedded, backbone, photos):
    Index.open(embedded).teach("bay", yes=photos / "0.jpg")
    words = train(method="zero-shot", features=backbone, vocabulary=["sea", "dog", "zorb"], device="cpu")
    assert_all_or_nothing(*through_faults(embedded, lambda index: index.rescore(words)))


@pytest.mark.parametrize("through_faults", [slow("interrupt"), slow("full disk"), "kill"], indirect=True)
def test_a_migration_and_a_relocation(through_faults, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-1", tmp_path / "released"))
    start = Path("linear.idx").absolute()
    assert_all_or_nothing(*through_faults(start, lambda index: index.update("photos", relocate=(ROOT, "photos"))))
