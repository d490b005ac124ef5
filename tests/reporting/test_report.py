"""``gpu-hcp report``: its counts beside plain counting, its commands, and indexes that are unusual."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpu_hcp
from browsing import HOSTILE
from gpu_hcp.core.flags import FLAGS
from gpu_hcp.index import column_file
from gpu_hcp.reporting import outliers
from gpu_hcp.reporting.commands import quoted
from gpu_hcp.reporting.cooccurrence import context_of
from gpu_hcp.reporting.photos import Photos
from gpu_hcp.search.query import Query
from index_checks import flip_a_bit
from reference.index import read_rows, spot_of
from scenes import dated
from tagged_rows import SUBJECTS, index_of, subject_of, tagged, words_model
from write_released import RELEASED


def findings_in(part):
    if isinstance(part, dict) and "command" in part:
        yield part
    if isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from findings_in(each)


def listed_by(finding, run, code=0):
    program, *words = shlex.split(finding["command"])
    assert program == "gpu-hcp"
    return [record["image"] for record in run(*words, "--quiet", code=code).records]


def assert_commands_list_their_photos(report, run, code=0):
    findings = list(findings_in(report))
    assert any(finding["images"] for finding in findings)
    for finding in findings:
        assert (finding["command"] is None) == (finding["images"] == 0)
        if finding["images"]:
            listed = listed_by(finding, run, code)
            assert len(set(listed)) == finding["images"], finding["command"]
            assert {example["image"] for example in finding.get("examples", ())} <= set(listed)


@pytest.fixture(scope="module")
def words(backbone, tmp_path_factory):
    return words_model(backbone, tmp_path_factory.mktemp("words"))


@pytest.fixture(scope="module")
def collection(scenes, linear_path, tmp_path_factory):
    """Forty scenes, of which some are dated or resized, with a copy, a black frame and a file that is no photo."""
    home = tmp_path_factory.mktemp("collection")
    moments = [None, "2023:12:31 23:59:59", "2024:01:01 00:00:00", "2024:06:30 12:00:00"]
    for number, photo in enumerate(sorted((scenes / "images").iterdir())[::2][:40]):
        dated(photo, home / f"photos/{'ab'[number % 5 > 0]}/{number}.jpg", moments[number % 4])
    Image.open(scenes / "images/city_002.jpg").resize((256, 63)).save(home / "photos/b/wide.jpg")
    Image.new("RGB", (300, 200)).save(home / "photos/b/black.png")
    shutil.copy(home / "photos/a/0.jpg", home / "photos/b/copy.jpg")
    (home / "photos/b/bad.jpg").write_text("no photo")
    gpu_hcp.Index.create(home / "photos.idx", gpu_hcp.Model.load(linear_path, "cpu")).update(home / "photos")
    return home / "photos.idx"


def test_the_patterns_of_a_sample_come_with_counts_of_all_photos(collection, run, monkeypatch):
    monkeypatch.setattr("gpu_hcp.reporting.photos.MAX_SAMPLE", 25)
    context = gpu_hcp.Index.open(collection).ask(lambda *view: context_of(Photos.of(Query(), *view)))
    rows = [{tag["concept"] for tag in row["tags"]} for row in run("export", collection, "--confident").records]
    both = [[sum(a != b and {a, b} <= row for row in rows) for a in context.concepts] for b in context.concepts]
    assert np.any(both)
    assert context.network.counts.toarray().tolist() == both


def test_the_counts_are_those_of_an_export(collection, run):
    report, rows = run("report", collection).fields, run("export", collection, "--confident").records
    assert report == gpu_hcp.Index.open(collection).report()
    assert (report["images"], report["distinct"], report["failed"]["images"]) == (43, 42, 1)
    assert {name: each["images"] for name, each in report["concepts"].items()} == Counter(
        tag["concept"] for row in rows for tag in row["tags"]
    )
    flagged = {name: each["images"] for name, each in report["flags"].items() if each and each["images"]}
    assert flagged == Counter(flag for row in rows for flag in row["flags"]) != {}
    assert [(each["from"], each["images"]) for each in report["sizes"]["widths"]] == [(128, 41), (256, 2)]
    assert [(each["from"], each["images"]) for each in report["sizes"]["heights"]] == [(0, 1), (64, 41), (128, 1)]
    assert {each["taken"]: each["images"] for each in report["dates"]["years"]} == {"2023": 10, "2024": 20}
    assert [each["taken"] for each in report["dates"]["months"]] == ["2023-12", "2024-01", "2024-06"]
    copies = run("duplicates", collection).records
    assert report["duplicates"]["groups"] == len({row["group"] for row in copies}) > 0
    assert report["duplicates"]["deletable_bytes"] == sum(row["bytes"] for row in copies if row["keep"] is False)
    assert_commands_list_their_photos(report, run)


@pytest.mark.parametrize(
    "filters",
    [
        ["--under", "photos/b", "--taken-from", "2024", "--where", "width < 200"],
        ["--with", "sky", "--min-score", "0.9"],
    ],
)
def test_commands_repeat_the_filters_and_work_in_any_folder(filters, collection, run, monkeypatch, tmp_path):
    monkeypatch.chdir(collection.parent)
    report = run("report", collection.name, "--no-duplicates", *filters).fields
    assert 0 < report["images"] == len(run("search", collection, "--all", *filters).records)
    assert report["duplicates"] is None
    monkeypatch.chdir(tmp_path)
    assert_commands_list_their_photos(report, run)


@pytest.mark.parametrize("word", [HOSTILE, "$(echo no) `echo no` *", "-a\n\x1b%s\\n'\n", os.fsdecode(b"\xff"), "é\xa0"])
def test_a_shell_reads_a_quoted_word_as_it_was(word):
    assert subprocess.check_output(["sh", "-c", f"printf %s {quoted(word)}"]) == os.fsencode(word)
    assert quoted(word).replace("\n", "").isprintable()


def test_hostile_names_stay_arguments(collection, tmp_path, run):
    index = gpu_hcp.Index.open(shutil.copytree(collection, tmp_path / "it's $(a) b.idx"))
    for name in (HOSTILE, "--all", "$(echo no); echo"):
        index.tag(name, yes=[collection.parent / f"photos/b/{number}.jpg" for number in (1, 2)])
    report = index.report(with_concepts="--all", duplicates=False)
    assert [report["concepts"][name]["images"] for name in (HOSTILE, "--all", "$(echo no); echo")] == [2, 2, 2]
    assert_commands_list_their_photos(report["concepts"], run)


def test_themes_are_the_groups_of_concepts_that_occur_together(words, tmp_path, run):
    rows = tagged(600, seed=0)
    themes = index_of(tmp_path / "a.idx", words, rows).report()["themes"]
    assert [theme["theme"] for theme in themes] == ["1", "2", "3"]
    assert [theme["images"] for theme in themes] == sorted((theme["images"] for theme in themes), reverse=True)
    for theme in themes:
        listed = listed_by(theme, run)
        ((subject, count),) = Counter(subject_of(name) for name in listed).most_common(1)
        assert count >= 0.97 * max(len(listed), 200)
        assert set(theme["name"].split(", ")) <= set(SUBJECTS[subject])
        assert theme["share"] == len(listed) / 600


def test_a_theme_is_divided_where_its_photos_differ(words, tmp_path, run):
    rows = tagged(900, seed=0)
    for number, tags in enumerate(rows.values()):
        if number % 3 == 0:
            tags |= {f"thing {3 * (number % 2) + each}" for each in range(3)}
    themes = index_of(tmp_path / "a.idx", words, rows).report()["themes"]
    (theme,) = (theme for theme in themes if theme["concepts"][0] in SUBJECTS[0])
    assert [part["theme"] for part in theme["themes"]] == [f"{theme['theme']}.{number}" for number in (1, 2)]
    kinds = [{int(name.split()[1]) % 6 for name in listed_by(part, run)} for part in theme["themes"]]
    assert sorted(map(sorted, kinds)) == [[0], [3]]


def test_concepts_that_never_occur_together_are_themes_of_their_own(words, tmp_path):
    rows = {f"row {number}": {"sea" if number < 30 else "road"} for number in range(50)} | {"odd": {"moss"}}
    themes = index_of(tmp_path / "a.idx", words, rows).report()["themes"]
    assert [(theme["name"], theme["images"]) for theme in themes] == [("sea", 30), ("road", 20)]


def test_the_order_of_rows_changes_nothing(words, tmp_path, monkeypatch, segments_of):
    monkeypatch.setattr("gpu_hcp.reporting.photos.MAX_SAMPLE", 150)
    segments_of(64)
    rows, reports = tagged(300, seed=1), []
    for each in (rows, dict(reversed(rows.items()))):
        index = index_of(tmp_path / "a.idx", words, each)
        reports.append(json.loads(json.dumps(index.report()).replace(str(index.generation), "0")))
        shutil.rmtree(tmp_path / "a.idx")
    assert reports[0] == reports[1]
    assert sum(theme["images"] for theme in reports[0]["themes"]) == 300


def test_a_theme_of_an_index_that_has_changed_is_refused(words, tmp_path, run):
    index = index_of(tmp_path / "a.idx", words, tagged(90, seed=0))
    command = shlex.split(index.report()["themes"][0]["command"])[1:]
    assert "The themes: 1, 2, 3" in run("report", tmp_path / "a.idx", "--theme", 9, code=1).err
    index.add_signatures(["new"], [[0.9]], concepts=["sea"])
    assert "Make the report again" in run(*command, code=1).err


def test_outliers_are_those_beyond_the_fence(collection, run, monkeypatch):
    monkeypatch.setattr(outliers, "MIN_DISTANCE", 0)
    monkeypatch.setattr(outliers, "_FIRST_NEIGHBOURS", outliers.NEIGHBOURS + 1)
    rows = read_rows(collection, ["photos"])
    distinct = {str(row["content_hash"]): np.array(row["embedding"], float) for row in rows}
    distances = {
        key: sorted(1 - own @ other for other_key, other in distinct.items() if other_key != key)[9]
        for key, own in distinct.items()
    }
    low, high = np.percentile(list(distances.values()), [25, 75])
    expected = {row["image"]: distances[str(row["content_hash"])] for row in rows}
    expected = {image: distance for image, distance in expected.items() if distance > high + 1.5 * (high - low)}
    listed = run("report", collection, "--outliers").records
    assert {row["image"]: row["distance"] for row in listed} == pytest.approx(expected, abs=1e-4)
    assert listed[0]["image"].endswith("black.png")


def test_rows_without_embeddings_are_compared_by_their_scores(words, tmp_path):
    found = index_of(tmp_path / "a.idx", words, tagged(90, seed=0) | {"odd": {"thing 1"}}).report()["outliers"]
    assert (found["examples"][0]["image"], found["compared_by"], found["compared"]) == ("odd", "scores", 91)


def test_differences_from_another_index(words, tmp_path, run):
    ours, theirs = tagged(450, seed=0), tagged(600, seed=1)
    for tags in list(theirs.values())[:150]:
        tags.add("thing 2")
    index_of(tmp_path / "a.idx", words, ours), index_of(tmp_path / "b.idx", words, theirs)
    report = run("report", tmp_path / "a.idx", "--against", tmp_path / "b.idx").fields
    (difference,) = report["differences"]
    counts = [sum("thing 2" in tags for tags in rows.values()) for rows in (ours, theirs)]
    assert (difference["concepts"], difference["commoner_in"]) == (["thing 2"], "against")
    assert [difference[side]["images"] for side in ("index", "against")] == counts
    assert difference["ratio"] == pytest.approx((counts[1] / 600) / (counts[0] / 450))
    assert "they have no file" in report["leaks"]["warnings"][0]
    assert_commands_list_their_photos(report["differences"], run)
    itself = run("report", tmp_path / "a.idx", "--against", tmp_path / "a.idx").fields
    assert (itself["differences"], itself["leaks"]) == ([], None)


def test_a_name_that_one_index_lacks_is_no_difference(collection, tmp_path):
    ours = gpu_hcp.Index.open(shutil.copytree(collection, tmp_path / "ours.idx"))
    ours.tag("checked", yes=[photo.image for photo in ours.annotations()])
    report = ours.report(against=collection, duplicates=False)
    assert (report["differences"], report["against"]["concepts_left_out"]) == ([], ["checked"])


def test_leaks_and_a_different_model(collection, model, tmp_path, run):
    (tmp_path / "test").mkdir()
    shutil.copy(collection.parent / "photos/a/0.jpg", tmp_path / "test/same.jpg")
    ImageOps.mirror(Image.open(collection.parent / "photos/b/1.jpg")).save(tmp_path / "test/mirrored.png")
    gpu_hcp.Index.create(tmp_path / "test.idx", model).update(tmp_path / "test")
    error = run("report", collection, "--against", tmp_path / "test.idx", code=2).err
    assert "different models" in error
    run(*shlex.split(error.rpartition("gpu-hcp ")[2]))
    leaks = run("report", collection, "--against", tmp_path / "test.idx").fields["leaks"]
    assert {"0.jpg", "copy.jpg", "1.jpg"} <= set(map(os.path.basename, listed_by(leaks, run)))
    assert (leaks["leaked_against"], leaks["share"]) == (2, leaks["leaked"] / 43)
    assert_commands_list_their_photos(leaks, run)


@pytest.mark.parametrize(("count", "filters"), [(0, []), (1, []), (40, ["--where", "image = nothing"])])
def test_hardly_any_photos(count, filters, words, tmp_path, run):
    index_of(tmp_path / "a.idx", words, tagged(count, seed=0)), index_of(tmp_path / "b.idx", words, tagged(9, seed=1))
    command = "report", tmp_path / "a.idx", "--against", tmp_path / "b.idx", *filters
    report = run(*command, "--out", tmp_path / "report.html", "--json").fields
    assert report["images"] == (0 if filters else count)
    assert (report["themes"], report["differences"], report["outliers"]["compared"]) == ([], [], 0)
    assert (tmp_path / "report.html").read_text().rstrip().endswith("</html>")


@pytest.mark.parametrize("stored", ["format-1/linear.idx", "format-2/words.idx"])
def test_rows_of_an_earlier_release_are_not_counted_as_clean(stored, tmp_path, run):
    folder = shutil.copytree(RELEASED / stored, tmp_path / "old.idx")
    report = run("report", folder, "--out", tmp_path / "report.html", "--json").fields
    assert report["flags"] == dict.fromkeys(FLAGS)
    assert report["unmeasured"]["images"] == report["images"] > 0
    assert "has not been measured" in (tmp_path / "report.html").read_text()
    assert_commands_list_their_photos(report, run)


@pytest.mark.parametrize("column", ["concept", "embedding", "position"])
def test_damaged_rows_are_left_out_and_counted(column, linear_path, photos, tmp_path, run, monkeypatch):
    monkeypatch.setattr(column_file, "BLOCK_ROWS", 2)
    gpu_hcp.Index.create(tmp_path / "a.idx", gpu_hcp.Model.load(linear_path, "cpu")).update(photos)
    flip_a_bit(*spot_of(tmp_path / "a.idx", column, row=3))
    report = run("report", tmp_path / "a.idx", code=3).fields
    assert (report["images"], report["damaged"], report["sizes"]["commonest"][0]["images"]) == (4, 2, 4)


def test_the_outputs(collection, tmp_path, run, monkeypatch):
    command = "report", collection, "--no-duplicates"
    assert run(*command, "--out", tmp_path / "report.json").out == ""
    report = json.loads((tmp_path / "report.json").read_text())
    assert report == run(*command).fields
    theme = "report", collection, "--theme", 1
    assert run(*theme, "--null").out.split("\0")[:-1] == [row["image"] for row in run(*theme).records]
    run(*theme, "--out", tmp_path / "theme.csv")
    assert len((tmp_path / "theme.csv").read_text().splitlines()) == 1 + report["themes"][0]["images"]
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    shown = run(*command, "--against", collection).out
    assert all(text in shown for text in ("photos.idx: 43", "differences from", report["themes"][0]["command"]))
    assert "bad.jpg" in run("report", collection, "--failed").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "report.csv"], "not a table"),
        (["--out", "photos.idx/manifest.json"], "inside an index"),
        (["--paths"], "for a list of photos"),
        (["--outliers", "--against", "photos.idx"], "does not apply"),
        (["--outliers", "--null", "--out", "a.csv"], "standard output"),
        (["--failed", "--out", "a.html"], "no pictures"),
        (["--failed", "--with", "sky"], "Leave out the filters"),
    ],
)
def test_wrong_usage(words, message, collection, run, monkeypatch):
    monkeypatch.chdir(collection.parent)
    assert message in run("report", "photos.idx", *words, code=2).err


def test_torch_is_not_imported(collection):
    script = "import sys, gpu_hcp; index = gpu_hcp.Index.open(sys.argv[1]); index.report(against=index)"
    assert (
        subprocess.run([sys.executable, "-c", f"{script}; sys.exit('torch' in sys.modules)", collection]).returncode
        == 0
    )
