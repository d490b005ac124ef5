"""Real Ray clusters, in a network namespace that has only loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gpu_hcp import Index, Model
from index_checks import assert_same_rows
from needs import lacking, program
from sidecar_files import xmp_with

PHOTOS = 84 * 4


@pytest.fixture(scope="module")
def scenario(scenes, model_path, tmp_path_factory):
    """The folder of the indexes, and how each run ended."""
    apart = [program("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if not find_spec("ray") or subprocess.run([*apart, program("ip"), "link", "set", "lo", "up"]).returncode:
        lacking("needs Ray, and the right to make namespaces")
    folder = tmp_path_factory.mktemp("ray")
    for copy in range(4):
        shutil.copytree(scenes / "images", folder / f"photos/{copy}")
    (folder / "photos/1/bad.jpg").write_text("no photo")
    for copy in range(4):
        (folder / f"photos/{copy}/coast_000.xmp").write_text(xmp_with(taken=f"199{copy}", keywords=[f"copy {copy}"]))
    Index.create(folder / "expected", Model.load(model_path, "cpu")).update(folder / "photos")
    script = [sys.executable, Path(__file__).with_name("ray_scenario.py"), folder / "photos", model_path, folder]
    command, helpers = [*apart, "sh", "-c", 'ip link set lo up && "$@"', "sh", *script], Path(__file__).parents[1]
    subprocess.run(command, check=True, timeout=1500, env=os.environ | {"PYTHONPATH": str(helpers)})
    return folder, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("name", ["local", "worker killed", "driver killed", "two gpus"])
def test_the_rows_are_those_of_the_local_executor(scenario, name):
    folder, results = scenario
    assert results[name]["counts"].get("found") == PHOTOS + 1, results[name]["err"]
    assert_same_rows(folder / name, folder / "expected")


def test_a_local_ray_reports_as_the_local_executor_does(scenario):
    local = scenario[1]["local"]
    assert (local["code"], local["counts"]["indexed"], local["counts"]["device"]) == (3, PHOTOS, "cpu")
    assert local["counts"]["copies"] >= PHOTOS // 2
    (problem,) = (line for line in local["err"].splitlines() if line.startswith("gpu-hcp:"))
    assert "bad.jpg: not a JPEG" in problem


def test_both_nodes_work_and_a_killed_driver_loses_no_commit(scenario):
    results = scenario[1]
    assert results["worker killed"]["nodes"] == 2
    assert min(results["driver killed"]["counts"][name] for name in ("unchanged", "indexed")) > 0


def test_workers_fetch_objects_themselves(scenario):
    folder, results = scenario
    assert results["store"]["counts"].get("indexed") == PHOTOS // 4 + 20, results["store"]["err"]
    rows, expected = (
        {photo.path: (photo.content_hash, photo.tags[0].concept) for photo in Index.open(folder / name).annotations()}
        for name in ("store", "expected")
    )
    in_table = [rows.pop(f"table.parquet::{number}") for number in range(20)]
    assert in_table == [expected[path] for path in sorted(expected)[:20]]
    assert rows == {path: row for path, row in expected.items() if path.startswith("1/")}


def test_the_manuals_recipe_for_map_batches(scenario):
    rows = {Path(row["path"]).name: row for row in pq.read_table(scenario[0] / "recipe/tags").to_pylist()}
    assert rows, scenario[1]["recipe"]
    assert "not a JPEG" in rows["bad.jpg"]["error"]
    expected = list(Index.open(scenario[0] / "expected").annotations(3, under="1"))
    assert [rows[Path(photo.path).name]["concepts"][0] for photo in expected] == [p.tags[0].concept for p in expected]
    assert len(expected) == PHOTOS // 4


def test_a_cluster_with_no_gpu_is_no_silent_fallback(scenario):
    result = scenario[1]["no gpu"]
    assert (result["code"], "has no GPU" in result["err"]) == (1, True)


def test_each_gpu_gets_jobs_and_what_its_worker_says_is_heard(scenario):
    result = scenario[1]["two gpus"]
    assert sorted(re.findall(r"GPU (\d): torch sees no GPU, so it runs on the CPU", result["err"])) == ["0", "1"]
    assert result["counts"]["device"] == "cpu"
