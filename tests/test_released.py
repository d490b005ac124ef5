"""What earlier releases stored, and the names that they offered, still work."""

import inspect
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from gpu_hcp import Index, Model
from gpu_hcp.index import manifest
from gpu_hcp.model import record
from write_released import RELEASED, ROOT, index_facts, model_facts, signatures, surface

MAY_CHANGE = ("format_version", "fingerprint", "shards", "generation")
"""By a migration."""


def each(pattern):
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("stored", paths, ids=[str(path.relative_to(RELEASED)) for path in paths])


@pytest.fixture
def expected(stored, tmp_path, monkeypatch):
    """Moves into a copy of the release's folder."""
    monkeypatch.setenv("GPU_HCP_DTYPE", "float32")
    monkeypatch.chdir(shutil.copytree(stored.parent, tmp_path / "copy"))
    facts = json.loads(stored.with_name("expected.json").read_text())[stored.name]
    facts.pop("copies", None)  # These depend on the photos' files. search/test_duplicates.py checks the sketches.
    return facts


def assert_holds(found, expected, error, where=""):
    """Fields may have been added."""
    if isinstance(expected, dict):
        for name in expected.keys() - MAY_CHANGE:
            assert_holds(found[name], expected[name], error, f"{where}/{name}")
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair, error, where)
    else:
        assert found == (pytest.approx(expected, abs=error) if isinstance(expected, float) else expected), where


def test_every_earlier_format_has_stored_files():
    """The newest format gets its own when it is released, and may change until then."""
    for version in range(1, max(record.FORMAT_VERSION, manifest.FORMAT_VERSION)):
        assert (RELEASED / f"format-{version}/expected.json").exists()


@each("*.h5")
def test_a_model_opens_whole(stored, expected):
    found = model_facts(Model.load(stored.name, "cpu"))
    # Another processor's rounding can give a photo another code, or move a SIFT point to another word.
    if "scores_of_codes" in expected:
        assert_holds(found["scores"], expected.pop("scores"), 0.1)
    assert_holds(found, expected, 0.02 if stored.stem == "exemplar-svm" else 3e-3)


def rows_to_fill_in(stored):
    """Rows of the first two formats have no keywords and no quality. Each counts once."""
    return 5 if stored.parent.name in ("format-1", "format-2") else 0


@each("*.idx")
def test_an_index_opens_whole_and_can_be_updated(stored, expected, decoded):
    index = Index.open(stored.name, "cpu")
    assert_holds(index_facts(index), expected, 3e-3)
    decoded.clear()
    Image.open("photos/0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("photos/new.png")
    update = index.update("photos", relocate=(ROOT, "photos"))
    assert (update.unchanged, update.indexed, update.missing) == (5, 1, 0)
    assert (update.backfilled, len(decoded)) == (rows_to_fill_in(stored), rows_to_fill_in(stored) + 1)
    assert [row.keywords for row in index.annotations() if row.root] == [[]] * 6
    assert [row.width for row in index.annotations() if row.root] == [64] * 6
    assert (len(index), index.verify()) == (7, [])


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).iterdir()}


@each("*.idx")
def test_reading_an_index_and_a_dry_run_write_nothing(stored, expected, run):
    Path(stored.name, "lock").unlink()
    before = contents(stored.name), os.stat(stored.name).st_mtime_ns
    for command in (["search", "--like", "photos/0.png"], ["export", "--confident"], ["info", "--verify"]):
        assert run(command[0], stored.name, *command[1:]).records
    dry = run("index", "photos", "--out", stored.name, "--relocate", ROOT, "photos", "--dry-run").fields
    assert (dry["unchanged"], dry["indexed"], dry["backfilled"]) == (5, 0, rows_to_fill_in(stored))
    assert (contents(stored.name), os.stat(stored.name).st_mtime_ns) == before


@each("*.idx")
def test_an_index_is_whole_after_its_migration(stored, expected, monkeypatch):
    index = Index.open(stored.name, "cpu")
    confident = list(index.annotations(confident=True))
    with monkeypatch.context() as patch:
        patch.setattr("gpu_hcp.workers.WorkerPool.submit", None)
        index.update([])
    assert index.info()["format_version"] == manifest.FORMAT_VERSION
    assert_holds(index_facts(Index.open(stored.name, "cpu", verify=True)), expected, 3e-3)
    assert list(index.annotations(confident=True)) == confident
    assert not list(Path(stored.name).glob("shard-*"))


@each("expected.json")
def test_no_public_name_has_gone(stored):
    now = surface()
    for name, members in json.loads(stored.read_text())["surface"].items():
        assert set(members) <= set(now[name]), name


CHANGED_DEFAULTS = {("Index.update", "max_prune"), ("Index.rescore", "model")}
"""The changelog gives each one's upgrade step, or the parameter had no default."""


@each("signatures.json")
def test_parameters_keep_their_order_and_defaults(stored):
    for name, before in json.loads(stored.read_text()).items():
        now = signatures()[name]
        positional = [parameter for parameter, (kind, _) in before.items() if kind == "POSITIONAL_OR_KEYWORD"]
        assert list(now)[: len(positional)] == positional, name
        changed = {(name, parameter) for parameter in before if now.get(parameter) != before[parameter]}
        assert changed <= CHANGED_DEFAULTS
        added = (now[parameter] for parameter in now.keys() - before.keys())
        assert all(default != repr(inspect.Parameter.empty) for _, default in added), name
