"""The examples of CONTRIBUTING.md work, in a copy of the package, with just the file and the line that it gives."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import gpu_hcp
from gpu_hcp.analyzers.analyzer import Analyzer
from gpu_hcp.backbones.spec import ModelSpec

TOP = Path(__file__).parents[1]
GUIDE = (TOP / "CONTRIBUTING.md").read_text()
RUN_ALL = """
import json, sys
from gpu_hcp.cli import main
for words in json.loads(sys.argv[1]):
    assert main([*words, "--quiet"]) == 0, words
"""


@pytest.fixture
def follow(tmp_path):
    """Returns a function that does what one section of the guide says, and then runs commands in one process."""
    shutil.copytree(TOP / "gpu_hcp", tmp_path / "scratch/gpu_hcp")

    def follow(heading, commands, edits=()):
        section = GUIDE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
        for old, new in edits:
            assert old in section
            section = section.replace(old, new)
        for path, code in re.findall(r"Save it as `(\S+)`:\n\n```python\n(.*?)```", section, re.DOTALL):
            (tmp_path / "scratch" / path).write_text(code)
        name, path, line = re.search(r"this line to `(\w+)` in `(\S+)`.*\n\n```text\n(.*\n)```", section).groups()
        added = re.sub(rf"(?ms)(^{name} = .*?^)(?=[)\]])", lambda m: m[1] + line, (TOP / path).read_text(), count=1)
        (tmp_path / "scratch" / path).write_text(added)
        environment = os.environ | {"PYTHONPATH": f"{tmp_path / 'scratch'}:{TOP / 'kernels'}"}
        command = [sys.executable, "-P", "-c", RUN_ALL, json.dumps(commands, default=str)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return list(map(json.loads, done.stdout.splitlines()))

    return follow


def test_an_analyzer_is_stored_filled_in_and_exported(follow, index, photos, tmp_path):
    Image.new("RGB", (64, 64), (200, 100, 100)).save(photos / "red.png")
    update, export = ["index", photos, "--out", "photos.idx"], ["export", "photos.idx", "--top", "1"]
    files = [[*export, "--out", "a.csv"], [*export, "--out", "a.parquet"]]
    printed = follow("Adding an analyzer", [export, update, update, export, *files])
    before, (first, second), after = printed[:6], printed[6:8], {row["path"]: row["saturation"] for row in printed[8:]}
    assert [row["saturation"] for row in before] == [None] * 6
    assert (first["indexed"], first["backfilled"], second["backfilled"]) == (1, 6, 0)
    assert (after["red.png"], len(set(after.values())), min(after.values()) > 0.1) == (0.5, 7, True)
    for rows in (csv.DictReader((tmp_path / "a.csv").open()), pq.read_table(tmp_path / "a.parquet").to_pylist()):
        assert {row["path"]: float(row["saturation"]) for row in rows} == after

    edits = [(".mean((1, 2))", ".mean((1, 2)) / 2"), ("float}\n", "float}, version=2\n")]
    first, second, *rows = follow("Adding an analyzer", [update, update, export], edits)
    assert (first["indexed"], first["backfilled"], second["backfilled"]) == (0, 7, 0)
    assert {row["path"]: 2 * row["saturation"] for row in rows} == after
    # The product itself does not know the column, and still reads and updates the index.
    assert gpu_hcp.Index.open(tmp_path / "photos.idx", verify=True).update(photos).unchanged == 7


def test_a_reader_is_found_in_folders_and_its_photos_are_indexed(follow, index, photos):
    with ZipFile(photos / "album.zip", "w") as archive:
        archive.write(photos / "0.jpg", "trip/a.jpg")
        archive.writestr("notes.txt", "no photo")
    update = ["index", photos, "--out", "photos.idx", "--prune"]
    first, second, *rows = follow("Adding a reader", [update, update, ["export", "photos.idx"]])
    assert (first["indexed"], first["ignored"], second["unchanged"]) == (1, 1, 7)
    hashes = {row["path"]: row["content_hash"] for row in rows}
    assert hashes["album.zip::trip/a.jpg"] == hashes["0.jpg"]


def test_a_preset_is_trained_and_run(follow, backbone, photos, tmp_path):
    tiny = ModelSpec.named(backbone)
    in_place = (
        f'"{tiny.name}", "{tiny.revision}", {tiny.input_side}, {tiny.input_side // tiny.grid}), {tiny.input_side}'
    )
    edits = [('"google/siglip2-large-patch16-256", "REVISION", 256), 256', in_place)]
    (tmp_path / "words.txt").write_text("sea\nsky\n")
    train = ["train", "--method", "zero-shot", "--vocabulary", "words.txt", "--preset", "large", "--out", "m.h5"]
    annotate = ["annotate", photos / "0.jpg", "--model", "m.h5"]
    model, photo = follow("Adding a backbone or a preset", [train, annotate], edits)
    assert (model["preset"], model["features"], model["regions"]) == ("large", "siglip2-large", True)
    assert {tag["concept"] for tag in photo["tags"]} == {"sea", "sky"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (('inputs=("pixels",)', 'inputs=("orientation",)'), "takes ['orientation']. Use any of"),
        (('outputs=("saturation",)', 'outputs=("taken",)'), "'taken', which exists already"),
    ],
)
def test_an_analyzer_that_cannot_work_is_refused_at_once(follow, edit, message):
    with pytest.raises(AssertionError, match=re.escape(message)):
        follow("Adding an analyzer", [["export", "photos.idx"]], [edit])


def test_a_field_of_the_wrong_shape_is_never_stored():
    colours = Analyzer("hue", ("pixels",), ("hue",), lambda pixels: {"hue": pixels.mean((1, 2))}, fields={"hue": float})
    with pytest.raises(ValueError, match=r"'hue' the shape \(2, 3\)"):
        colours.run_on_host({"pixels": np.zeros((2, 4, 4, 3), np.uint8)}, None)
