"""The pages that are written to files, in browsers."""

import os
import re
from collections import Counter

import pytest
from PIL import Image
from playwright.sync_api import expect

import gpu_hcp
from browsing import HOSTILE, PHONE, assert_fits, watched_page, write_clip_and_table
from gpu_hcp.labels import read_labels
from gpu_hcp.web.pages import gallery
from gpu_hcp.web.pages.matches import write_matches


@pytest.fixture(scope="module")
def hostile_labels(scenes, tmp_path_factory):
    path = tmp_path_factory.mktemp("hostile") / "labels.json"
    path.write_text((scenes / "train.json").read_text().replace('"boat"', '"' + HOSTILE.replace('"', '\\"') + '"'))
    gpu_hcp.train(path, images=scenes / "images", features="gist").save(path.with_suffix(".h5"))
    return path


@pytest.mark.always_in_firefox
def test_the_gallery_filters_by_concept(show, run, scenes, model_path):
    command = "annotate", scenes / "images", "--model", model_path, "--confident"
    scores = [tag["score"] for row in run(*command).records for tag in row["tags"] if tag["concept"] == "sea"]
    page = show(*command)
    assert page.locator("figure:visible").count() == 84
    assert page.locator("img").first.evaluate("i => i.decode().then(() => [i.naturalWidth, i.naturalHeight])") == [
        224,
        168,
    ]
    page.fill("#concept", " Sea")
    assert page.locator("figure:visible").count() == len(scores)
    assert page.locator("figure:visible .chosen").first.get_attribute("data-score") == str(max(scores))
    page.reload()
    assert (page.input_value("#concept"), page.locator("figure:visible").count()) == ("sea", len(scores))
    page.locator(".chosen").first.click()
    assert page.inner_text("#shown") == "84 photos"
    page.evaluate("history.back()")
    expect(page.locator("#shown")).to_have_text(f"{len(scores)} photos with “sea” among their confident tags")
    for typed, suggested in {"bo": "boat", "ocean": "sea"}.items():
        page.fill("#concept", typed)
        page.keyboard.press("Enter")
        assert page.inner_text("#shown").startswith(f"No photo with “{typed}”")
        assert page.locator("#suggestions button").all_inner_texts() == [suggested]


def test_the_gallery_says_what_it_filters_by_and_a_reload_keeps_the_photo(show, scenes, model_path):
    page = show("annotate", scenes / "images", "--model", model_path, "--top", 3)
    page.locator("figure").last.locator(".tag").last.click()
    assert (page.evaluate("scrollY"), "among their 3 best tags" in page.inner_text("#shown")) == (0, True)
    page.locator(".open:visible").nth(2).click()
    name = page.locator("figure:visible .name").nth(2).get_attribute("title")
    page.reload()
    expect(page.locator("dialog h2")).to_have_text(name)


def test_the_gallery_opens_a_photo_by_keyboard_on_a_phone(show, photos, model_path):
    Image.open(photos / "1.jpg").resize((1600, 1200)).save(photos / "1.jpg")
    page = show("annotate", photos, "--model", model_path)
    page.set_viewport_size(PHONE)
    assert_fits(page)
    for key in ("/", "s", "k", "y", "Enter"):
        page.keyboard.press(key)
    assert page.input_value("#concept") == "sky"
    for key in ("Tab", "Enter", "Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    for _ in range(2):
        expect(page.locator("dialog h2")).to_have_text(str(photos / "1.jpg"))
        assert page.locator("dialog img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 1280
        assert page.locator("dialog img").bounding_box()["width"] > 340
        assert_fits(page)
        page.reload()
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog h2")).to_have_text(str(photos / "2.jpg"))
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator(".open").nth(2)).to_be_focused()


def test_the_gallery_outlines_where_a_tag_shows(show, run, photos, linear_path):
    command = "annotate", photos / "0.jpg", "--model", linear_path, "--boxes"
    x, y, width, height = run(*command).fields["tags"][1]["box"]
    page = show(*command)
    assert page.locator(".box").count() == 0
    page.locator(".tag").nth(1).focus()
    frame, box = (page.locator(part).bounding_box() for part in ("img", ".box"))
    scale = min(frame["width"] / 128, frame["height"] / 96)
    left, top = frame["x"] + (frame["width"] - 128 * scale) / 2, frame["y"] + (frame["height"] - 96 * scale) / 2
    expected = {"x": left + x * scale, "y": top + y * scale, "width": width * scale, "height": height * scale}
    assert box == pytest.approx(expected, abs=1.5)


def test_a_huge_collection_shows_the_best_of_each_concept(show, index, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_PHOTOS", 20)
    index.add_signatures([f"row {n}" for n in range(3000)], [[n / 3000 + 1e-9] for n in range(3000)], concepts=["sky"])
    index.add_signatures(["the one boat"], [[1.0]], concepts=["boat"])
    page = show("export", tmp_path / "photos.idx", "--top", 1)
    assert page.locator("figure").count() == 20
    assert all(text in page.inner_text("body") for text in ("20 of 3,007", "row 2999", "the one boat"))


def test_matches_stand_beside_their_query(show, index, photos, tmp_path):
    page = show("search", tmp_path / "photos.idx", "--like", photos / "1.jpg", "--like", photos / "2.jpg", "--top", 3)
    assert (page.locator(".query img").count(), page.locator(".match img").count()) == (2, 6)
    assert page.locator(".match .tag").all_inner_texts()[:3] == index.search(like=photos / "1.jpg")[0].concepts
    query, match = (page.locator(name).first.bounding_box() for name in (".query", ".match"))
    assert (query["y"], query["x"] < match["x"]) == (match["y"], True)
    assert "No photo matches" in show("search", tmp_path / "photos.idx", "--with", "sky", "--without", "sky").content()


def test_matches_say_when_nothing_likely_shows_a_text(browser, index, tmp_path):
    hit = vars(index.search(with_concepts="sky")[0])
    hits = [hit | {"query": "a boat", "confident": True}, hit | {"query": "a volcano", "confident": False}]
    write_matches(tmp_path / "page.html", hits, ["a boat", "a volcano", "a comet"], [], [])
    with watched_page(browser, "file:") as page:
        page.goto((tmp_path / "page.html").as_uri())
        assert ["Nothing matches" in text for text in page.locator(".query").all_inner_texts()] == [False, True, True]


def test_shots_table_rows_and_rows_with_no_file(show, index, photos, tmp_path, monkeypatch):
    clip, table = write_clip_and_table(photos, photos / "3.jpg")
    index.update([clip, table], videos=True)
    index.update({"0.jpg": Image.open(photos / "3.jpg")})
    monkeypatch.chdir(photos)  # Here the key is also a file's name.
    shot, row = "photos/clip.mp4 0:01\N{EN DASH}0:03", "photos/part.parquet::a/b/c"
    for command, *options in [("export",), ("search", "--like", f"{clip}::t=1.20"), ("duplicates", "--similar")]:
        page = show(command, tmp_path / "photos.idx", *options)
        for name in (row,) if command == "duplicates" else (shot, row):
            picture = page.locator("figure", has_text=name).locator("img")
            assert picture.evaluate("i => i.decode().then(() => i.naturalWidth)") == 224
        if command != "duplicates":
            assert page.locator("figure:has(.blank) .name").all_inner_texts() == ["0.jpg"]


def test_the_evaluation_shows_concepts_and_mistakes(show, scenes, model_path):
    page = show("evaluate", scenes / "test.json", "--model", model_path)
    assert page.locator("tbody tr").count() == 9
    assert page.locator("tbody tr").first.locator("td").all_inner_texts()[:2] == ["sky", "24"]
    assert page.locator("figure").first.locator(".wrong").count() > 0


def test_the_patterns_of_a_model_or_an_index_are_boxes_of_concepts(show, model_path, home):
    for source in (model_path, home / "photos.idx"):
        patterns = show("patterns", source).locator(".pattern").all()
        boxes = [set(each.locator(".tag").all_inner_texts()) for each in patterns]
        assert any({"sea", "boat", "sand"} <= box and "car" not in box for box in boxes)


def test_the_patterns_say_what_occurs_with_a_concept(show, model_path, scenes):
    page, labels = show("patterns", model_path), read_labels(scenes / "train.json")
    page.set_viewport_size(PHONE)
    for key in ("/", *"boat", "Enter"):
        page.keyboard.press(key)
    page.reload()
    together = Counter(each for image in labels.images if "boat" in image.concepts for each in image.concepts)
    found = page.locator("#answer .tag").all_inner_texts()
    assert set(found) == {f"{concept} {count}" for concept, count in together.items() if concept != "boat"}
    assert [int(each.split()[1]) for each in found] == sorted(together.values(), reverse=True)[1:]
    assert "by the number of photos that have both" in page.inner_text("#answer")
    assert_fits(page)
    page.locator("#answer .tag").first.press("Enter")
    assert page.input_value("#concept") == found[0].split()[0]


@pytest.mark.always_in_firefox
def test_names_stay_text_on_every_page(show, run, hostile_labels, scenes, photos, tmp_path):
    model = hostile_labels.with_suffix(".h5")
    query = (photos / "0.jpg").rename(photos / f"{HOSTILE}.jpg")
    (photos / "1.jpg").rename(photos / os.fsdecode(b"\xff<script>.jpg"))
    run("index", photos, "--model", model, "--out", tmp_path / "i")
    for command in [
        ("search", tmp_path / "i", "--like", query, "--without", HOSTILE),
        ("evaluate", hostile_labels, "--images", scenes / "images", "--model", model),
        ("patterns", model),
        ("export", tmp_path / "i", "--top", 9),
    ]:
        page = show(*command)
        assert HOSTILE in page.inner_text("body")
        assert page.locator("img[src=x]").count() == 0
    page.fill("#concept", HOSTILE)
    assert page.locator(".chosen").count() == 6


def test_duplicates_are_shown_side_by_side_on_a_phone(show, model, photos, tmp_path):
    (photos / f"{HOSTILE}.jpg").write_bytes((photos / "3.jpg").read_bytes())
    gpu_hcp.Index.create(tmp_path / "i", model).update(photos)
    page = show("duplicates", tmp_path / "i", "--max-distance", 0)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.locator("figure b").all_inner_texts() == ["Keep", "Can be deleted"]
    assert page.locator("figure .reason").all_inner_texts()[1] == "equal bytes"
    assert re.fullmatch(r"\d+×\d+, [\d.]+ kB", page.locator("figure small").first.inner_text())  # noqa: RUF001
    assert page.locator("figure .name").all_inner_texts() == [f"{photos}/3.jpg", f"{photos}/{HOSTILE}.jpg"]
    assert len({each.bounding_box()["y"] for each in page.locator("figure img").all()}) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    Image.open(photos / "0.jpg").transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png")
    gpu_hcp.Index.create(tmp_path / "two", model).update([photos / "0.jpg", tmp_path / "turned.png"])
    page = show("duplicates", tmp_path / "two", "--similar")
    assert page.locator("figure b").all_inner_texts() == ["Similar"] * 2
    assert "Files that can be deleted: 0." in page.locator(".note").inner_text()
