"""``gpu-hcp audit`` on generated scenes, with a tiny backbone."""

import csv
import json
import shutil

import pyarrow.parquet as pq
import pytest

import gpu_hcp
from browsing import HOSTILE, PHONE, assert_fits, watched_page
from gpu_hcp.auditing import parts
from gpu_hcp.labels import read_labels
from tables import write_table

WRONG, LOST = ("coast_000.jpg", "road"), ("city_002.jpg", "road")


@pytest.fixture(scope="module")
def indexed(scenes, linear_path, tmp_path_factory):
    """The folder of an index of all the scenes."""
    folder = tmp_path_factory.mktemp("audit") / "scenes.idx"
    gpu_hcp.Index.create(folder, gpu_hcp.Model.load(linear_path, "cpu")).update(scenes / "images")
    return folder


@pytest.fixture(scope="module")
def clean(scenes):
    splits = (read_labels(scenes / name).images for name in ("train.json", "test.json"))
    return {str(image.path): list(image.concepts) for images in splits for image in images}


@pytest.fixture
def noisy(scenes, clean):
    """The labels with one wrong and one missing."""
    labels = {photo: list(concepts) for photo, concepts in clean.items()}
    labels[str(scenes / "images" / WRONG[0])].append(WRONG[1])
    labels[str(scenes / "images" / LOST[0])].remove(LOST[1])
    return labels


def write_csv(path, labels):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("image", "tags"), *((photo, ";".join(tags)) for photo, tags in labels.items())])
    return path


def found(findings):
    return {(each.image.rpartition("/")[2], each.concept, each.problem) for each in findings}


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


BOTH = {(*WRONG, "doubtful"), (*LOST, "missing")}


def test_the_planted_errors_are_listed_and_nothing_is_read_or_changed(indexed, noisy, scenes, decoded):
    before = contents(scenes, indexed)
    findings = gpu_hcp.audit(noisy, index=indexed)
    assert found(findings) == BOTH
    assert (findings.images, findings.skipped, decoded) == (84, [], [])
    assert contents(scenes, indexed) == before


def test_clean_labels_give_no_rows(indexed, clean, run, tmp_path):
    outcome = run("audit", write_csv(tmp_path / "tags.csv", clean), "--index", indexed)
    assert outcome.out == ""
    assert "photos checked: 84; doubtful labels: 0; missing: 0" in outcome.err


def test_top_gives_the_likeliest_errors_in_every_format(indexed, noisy, run, tmp_path):
    command = "audit", write_csv(tmp_path / "tags.csv", noisy), "--index", indexed, "--top", 7
    records = run(*command).records
    assert [list(record) for record in records] == [["image", "concept", "problem", "score"]] * 7
    scores = [record["score"] for record in records]
    assert scores == sorted(scores, reverse=True)
    assert 1 >= scores[1] > 0.5 > scores[2] > 0
    assert all((record["concept"] in noisy[record["image"]]) == (record["problem"] == "doubtful") for record in records)
    run(*command, "--out", tmp_path / "found.parquet")
    assert pq.read_table(tmp_path / "found.parquet", columns=list(records[0])).to_pylist() == records


def test_a_photo_in_the_wrong_class_folder_gets_the_right_one(indexed, scenes, tmp_path, decoded):
    for photo in (scenes / "images").iterdir():
        folder = tmp_path / ("city" if photo.name == "coast_000.jpg" else photo.name.partition("_")[0])
        folder.mkdir(exist_ok=True)
        shutil.copy(photo, folder)
    findings = gpu_hcp.audit(tmp_path, index=indexed)
    assert found(findings) == {("coast_000.jpg", "city", "doubtful"), ("coast_000.jpg", "coast", "missing")}
    assert (findings[0].image, decoded) == (str(tmp_path / "city/coast_000.jpg"), [])


def test_copies_of_a_photo_do_not_vouch_for_its_label(indexed, noisy, scenes, tmp_path):
    original = scenes / "images" / WRONG[0]
    copies = {str(shutil.copy(original, tmp_path / f"copy-{n}.jpg")): noisy[str(original)] for n in range(20)}
    expected = BOTH | {(f"copy-{n}.jpg", WRONG[1], "doubtful") for n in range(20)}
    assert found(gpu_hcp.audit(noisy | copies, index=indexed)) == expected


@pytest.mark.parametrize("regions", [None, 0])
def test_only_the_photos_that_the_index_lacks_are_read(indexed, noisy, scenes, run, tmp_path, decoded, regions):
    lacking = [scenes / "images" / name for name, _ in (WRONG, LOST)]
    index = gpu_hcp.Index.create(tmp_path / "most.idx", gpu_hcp.Index.open(indexed).model, regions=regions)
    index.update(sorted(set((scenes / "images").iterdir()) - set(lacking)))
    (tmp_path / "broken.jpg").write_bytes(b"no picture")
    labels = write_csv(tmp_path / "tags.csv", {tmp_path / "broken.jpg": ["sky"]} | noisy)
    decoded.clear()
    outcome = run("audit", labels, "--index", tmp_path / "most.idx", code=3)
    assert {(row["image"].rpartition("/")[2], row["concept"], row["problem"]) for row in outcome.records} == BOTH
    assert sorted(decoded) == sorted([b"no picture", *(photo.read_bytes() for photo in lacking)])
    assert f"skipped {tmp_path}/broken.jpg" in outcome.err
    assert "broken.jpg" in run("audit", labels, "--index", tmp_path / "most.idx", "--strict", code=1).err


def test_rows_with_no_file_keep_their_keys(indexed, noisy, scenes, tmp_path):
    index = gpu_hcp.Index.create(tmp_path / "keys.idx", gpu_hcp.Index.open(indexed).model)
    index.update({photo.name: photo.read_bytes() for photo in (scenes / "images").iterdir()})
    findings = gpu_hcp.audit({photo.rpartition("/")[2]: tags for photo, tags in noisy.items()}, index=index)
    assert {(each.image, each.concept) for each in findings} == {WRONG, LOST}


def test_nothing_is_missing_where_unlisted_concepts_are_unknown(indexed, noisy):
    findings = gpu_hcp.audit(noisy, index=indexed, unlisted="unknown", top=10_000)
    assert found(findings[:1]) == {(*WRONG, "doubtful")}
    assert [each.problem for each in findings] == ["doubtful"] * sum(map(len, noisy.values()))


def test_a_vocabulary_selects_concepts_and_a_broader_one_is_not_missing(indexed, noisy, tmp_path):
    (tmp_path / "words.txt").write_text("sea\ngrass\nroad\n\tbuilding\n")
    findings = gpu_hcp.audit(noisy, index=indexed, vocabulary=tmp_path / "words.txt", top=10_000)
    assert {each.concept for each in findings} == {"sea", "grass", "road", "building"}
    assert found(findings) & BOTH == {(*WRONG, "doubtful")}


def test_a_large_set_is_audited_in_parts(indexed, noisy, monkeypatch):
    for name, value in {"MAX_PHOTOS": 50, "MIN_PHOTOS": 10, "RUN": 2}.items():
        monkeypatch.setattr(parts, name, value)
    photos = list(noisy)
    first, second = ({photos[at]: noisy[photos[at]] for at in part} for part in parts.parts_of(list(noisy.values())))
    separately = gpu_hcp.audit(first, index=indexed, top=20) + gpu_hcp.audit(second, index=indexed, top=20)
    findings = gpu_hcp.audit(noisy, index=indexed, top=20)
    assert (findings, findings.images) == (sorted(separately, key=lambda each: -each.score)[:20], 84)
    assert found(findings[:1]) == {(*WRONG, "doubtful")}


def test_what_cannot_be_audited_is_refused(indexed, clean, index, tmp_path):
    with pytest.raises(gpu_hcp.InputError, match="10 different photos or more, and found 9"):
        gpu_hcp.audit(dict(list(clean.items())[:9]), index=indexed)
    with pytest.raises(gpu_hcp.UsageError, match="has no embeddings"):
        gpu_hcp.audit(clean, index=index)
    with pytest.raises(gpu_hcp.InputError, match="no concept of the vocabulary"):
        gpu_hcp.audit(clean, index=indexed, vocabulary=["zebra"])
    with pytest.raises(gpu_hcp.UsageError, match="1 or more"):
        gpu_hcp.audit(clean, index=indexed, top=0)


def test_the_output_never_replaces_labels(indexed, clean, run, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "set")
    labels = write_csv(tmp_path / "set/metadata.csv", clean)
    table = write_table(tmp_path / "part-0.parquet", image=list(clean), tags=list(clean.values()))
    before = contents(tmp_path)
    for given, out in (
        (labels, tmp_path / "link/metadata.csv"),
        (labels.parent, labels),
        (labels.parent, tmp_path / "link/new.csv"),
        (tmp_path / "part-*.parquet", table),
    ):
        assert "--out" in run("audit", given, "--index", indexed, "--out", out, code=2).err
    assert contents(tmp_path) == before


def test_hostile_names_stay_text_in_a_table_and_in_the_page(indexed, noisy, scenes, run, browser, tmp_path):
    concept, photo = f"={HOSTILE}", tmp_path / f"{HOSTILE}.jpg"
    original = scenes / "images" / WRONG[0]
    noisy[str(shutil.copy(original, photo))] = noisy.pop(str(original))
    rows = (
        {"image": name, "tags": [concept if tag == "road" else tag for tag in tags]} for name, tags in noisy.items()
    )
    (tmp_path / "tags.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for out in ("found.csv", "found.html"):
        run("audit", tmp_path / "tags.jsonl", "--index", indexed, "--out", tmp_path / out)
    with (tmp_path / "found.csv").open(newline="") as stream:
        assert [row["concept"] for row in csv.DictReader(stream)] == [f"'{concept}"] * 2

    with watched_page(browser, "file:") as page:
        page.set_viewport_size(PHONE)
        page.goto((tmp_path / "found.html").as_uri())
        assert page.locator(".finding b").all_inner_texts() == [concept] * 2
        assert page.locator("img").count() == 2
        assert_fits(page)
        page.click("#problems [value=doubtful]")
        assert page.locator("figure:visible .name").all_inner_texts() == [f"{tmp_path.name}/{photo.name}"]
        page.click("figure:visible .open")
        assert concept in page.inner_text("#details")
