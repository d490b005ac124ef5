"""The filters --flag, --without-flag and --where, and the quality columns of an index."""

import csv
import operator
import re
import shutil
from contextlib import contextmanager
from importlib.resources import files

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

import gpu_hcp
from gpu_hcp import Index, UsageError
from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.model.pipeline import Pipeline

FLAGS = {"good.jpg": [], "blurry.jpg": ["blurry"], "dark.jpg": ["dark"], "black.png": ["dark", "blank"], "é.png": []}
SIDECAR = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:exif="http://ns.adobe.com/exif/1.0/" exif:DateTimeOriginal="{}"/></rdf:RDF></x:xmpmeta>"""


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    folder, photo = tmp_path_factory.mktemp("crawl"), Image.open(files("skimage") / "data/astronaut.png")
    photo.save(folder / "good.jpg")
    photo.filter(ImageFilter.GaussianBlur(5)).resize((600, 400)).save(folder / "blurry.jpg")
    photo.point(lambda level: level // 8).resize((400, 600)).save(folder / "dark.jpg")
    Image.new("RGB", (300, 200)).save(folder / "black.png")
    photo.resize((32, 32)).save(folder / "é.png")
    (folder / "good.jpg.xmp").write_text(SIDECAR.format("2024-06-30T18:05:10"))
    (folder / "dark.jpg.xmp").write_text(SIDECAR.format("2023"))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("measured") / "crawl.idx"


@pytest.fixture(scope="module")
def measured(crawl, model_path, folder):
    index = Index.create(folder, gpu_hcp.Model.load(model_path, "cpu"))
    index.update(crawl)
    return index


@contextmanager
def without_quality():
    earlier = tuple(each for each in ANALYZERS if each.name in ("metadata", "sketch"))
    with pytest.MonkeyPatch.context() as patch:
        for module in ("executor", "refreshing"):
            patch.setattr(f"gpu_hcp.index.{module}.ANALYZERS", earlier)
        yield


def paths(index, **filters):
    return {row.path for row in index.annotations(**filters)}


def test_every_format_has_the_quality_fields(measured, folder, run, tmp_path):
    rows = {row["path"]: row for row in run("export", folder).records}
    assert {path: row["flags"] for path, row in rows.items()} == FLAGS
    assert {row.path: row.flags for row in measured.annotations()} == FLAGS
    assert rows["blurry.jpg"]["sharpness"] < 0.3 < rows["good.jpg"]["sharpness"]
    assert (rows["black.png"]["sharpness"], rows["black.png"]["brightness"], rows["é.png"]["sharpness"]) == (
        None,
        0,
        None,
    )
    for name in ("tags.csv", "tags.parquet"):
        run("export", folder, "--out", tmp_path / name)
    with open(tmp_path / "tags.csv", encoding="utf-8-sig") as file:
        assert {row["path"]: row["flags"] for row in csv.DictReader(file)} == {
            k: "; ".join(v) for k, v in FLAGS.items()
        }
    for table in (pq.read_table(tmp_path / "tags.parquet"), measured.to_arrow().read_all()):
        assert {row["path"]: row["flags"] for row in table.to_pylist()} == FLAGS
        assert {row["path"] for row in table.to_pylist() if row["sharpness"] is None} == {"black.png", "é.png"}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--flag", "dark"], {"dark.jpg", "black.png"}),
        (["--flag", " Dark", "--flag", "blank"], {"black.png"}),
        (["--flag", "dark", "--without-flag", "blank"], {"dark.jpg"}),
        (["--without-flag", "dark", "--without-flag", "blurry"], {"good.jpg", "é.png"}),
        (["--where", "width >= 512", "--where", "Height<512"], {"blurry.jpg"}),
        (["--where", "sharpness = null"], {"black.png", "é.png"}),
        (["--where", "sharpness != 2"], {"good.jpg", "blurry.jpg", "dark.jpg"}),
        (["--where", "path = “e\u0301.png”"], {"é.png"}),
        (["--where", "taken = 2024"], {"good.jpg"}),
        (["--where", "taken <= 2024-06-30"], {"good.jpg", "dark.jpg"}),
        (["--where", "taken > 2024-06-30 18:05"], set()),
        (["--where", "taken > 2023-03"], {"good.jpg"}),
        (["--where", "taken_source == 'sidecar'"], {"good.jpg", "dark.jpg"}),
        (["--where", "start >= 0"], set()),
    ],
)
def test_the_filters_select_alike_in_export_and_search(measured, folder, run, words, expected):
    for command in (["export"], ["search", "--all"]):
        assert {row["path"] for row in run(command[0], folder, *command[1:], *words).records} == expected


@given(
    st.data(),
    st.sampled_from(["width", "brightness", "sharpness", "path"]),
    st.sampled_from(["lt", "le", "eq", "ne", "ge", "gt"]),
)
def test_a_comparison_holds_for_the_exported_values(measured, data, name, comparison):
    values = {row.path: value for row in measured.annotations() if (value := getattr(row, name)) is not None}
    value = data.draw(st.sampled_from(sorted(values.values())))
    symbol = {"lt": "<", "le": "<=", "eq": "=", "ne": "!=", "ge": ">=", "gt": ">"}[comparison]
    expected = {path for path, own in values.items() if getattr(operator, comparison)(own, value)}
    assert paths(measured, where=f"{name} {symbol} {value}") == expected


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"flag": "blury"}, "Did you mean 'blurry'?"),
        ({"without_flag": "dark,blank"}, "Repeat the option"),
        ({"flag": "dark", "without_flag": "dark"}, "both with and without"),
        ({"without_flag": "screenshot"}, "cannot recognise a screenshot"),
        ({"where": "width"}, "not a comparison"),
        ({"where": "widht > 5"}, "Did you mean 'width'?"),
        ({"where": "width => 5"}, "is not one of"),
        ({"where": "width > 5 and height > 5"}, "Repeat --where"),
        ({"where": "sharpness > 0,5"}, "Write it as 512 or 0.5"),
        ({"where": "sharpness > nan"}, "not a number"),
        ({"where": "width > null"}, "null can only follow"),
        ({"where": "flags = dark"}, "Use --flag"),
        ({"where": "taken > 30.6.2024"}, "not a date"),
        ({"where": "taken_source = exif"}, "taken_source is one of"),
    ],
)
def test_a_wrong_filter_is_refused_with_its_cause(measured, filters, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        paths(measured, **filters)


def test_older_rows_are_not_taken_for_clean_and_gain_quality_with_no_backbone(
    measured, crawl, tmp_path, monkeypatch, caplog
):
    index, extra = Index.create(tmp_path / "older.idx", measured.model), tmp_path / "extra.png"
    with without_quality():
        index.update(crawl)
    assert [(row.flags, row.sharpness) for row in index.annotations()] == [(None, None)] * 5
    for filters in ({"without_flag": "dark"}, {"where": "brightness > 0"}):
        with pytest.raises(UsageError, match=r"have no \w+ yet. Run gpu-hcp index"):
            paths(index, **filters)
    shutil.copy(files("skimage") / "data/coffee.png", extra)
    with monkeypatch.context() as patch:
        patch.setattr("gpu_hcp.index.refreshing.ANALYZERS", ANALYZERS[:2])
        index.update(extra)
    assert paths(index, without_flag="dark") == {"extra.png"}
    assert "photos that have no flags yet, and so are left out: 5" in caplog.text

    monkeypatch.setattr(Pipeline, "compute", None)
    assert (index.update(crawl).backfilled, index.update(crawl).backfilled) == (5, 0)
    assert set(map(repr, index.annotations(under=crawl))) == set(map(repr, measured.annotations()))
