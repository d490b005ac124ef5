"""Searching and looking at photos on the served page, in browsers."""

import re
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from browsing import HOSTILE, PHONE, assert_fits, chips, enter, plain, settled, write_clip_and_table
from gpu_hcp.core.errors import StorageError
from gpu_hcp.search import browsing
from gpu_hcp.web.server import searching
from serving import id_of


def open_photo(page, image):
    page.click(f".open[value='{id_of(image)}']")
    expect(page.locator("dialog")).to_be_visible()


@pytest.mark.always_in_firefox
def test_searches_equal_the_librarys_and_live_in_the_address(page, served):
    index, first = served(), settled(page)
    page.click("#later")
    assert len({*first, *settled(page)}) == 86
    by_concept = index.search(with_concepts="sea", top=None)
    assert enter(page, "#concept", " Sea") == plain(by_concept)[:48]
    share = round(100 * len(index.search(with_concepts=["sea", "boat"], top=None)) / len(by_concept))
    expect(page.locator("#together")).to_contain_text(f"{len(by_concept)} photos.")
    expect(page.locator("#together")).to_contain_text(f"boat {share}%")
    by_text = plain(index.search(text="a red boat", with_concepts="sea", top=48))
    assert enter(page, "#text", "a red boat") == by_text
    page.reload()
    assert (settled(page), page.input_value("#text")) == (by_text, "a red boat")
    page.evaluate("history.back()")
    expect(page.locator("#text")).to_have_value("")
    assert settled(page) == plain(by_concept)[:48]


def test_a_name_is_never_guessed_and_a_suggestion_keeps_its_button(page, served):
    everything = settled(page)
    page.fill("#concept", "see")
    page.click("[value=without]")
    expect(page.locator("#message")).to_contain_text("There is no concept “see”")
    assert (settled(page), chips(page)) == (everything, [])
    page.click("#message [value=sea]")
    assert (len(settled(page)), chips(page)) == (48, ["without sea"])
    assert set(settled(page)) <= set(plain(served().search(without_concepts="sea", top=None)))


def test_every_filter_is_a_chip_and_stays_in_its_view(page, served, home):
    Image.new("RGB", (600, 400)).save(black := home / "photos/black.jpg")
    (home / "photos/black.jpg.xmp").write_text(
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:subject><rdf:Bag><rdf:li>Oma</rdf:li>'
        "</rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"
    )
    served().update(home / "photos")
    for field, text in {"#keyword": "oma", "#where": "width >= 512", "#name": "BLACK"}.items():
        assert enter(page, field, text) == [str(black)]
        assert text in chips(page)[0]
        page.click("#chips .chosen")
    page.select_option("#flag", index=list(served().model.flags).index("blank") + 1)
    assert (settled(page), chips(page)) == ([str(black)], ["flagged blank"])
    open_photo(page, black)
    page.click("dialog [value=Oma]")
    assert (settled(page), chips(page)) == ([str(black)], ["keyword Oma"])
    page.click("#chips .chosen")

    enter(page, "#under", "nowhere")
    expect(page.locator("#message")).to_contain_text("no photo in a folder named “nowhere”")
    page.click("#views [value=search]")
    found = enter(page, "#under", "ODD")
    assert sorted(name.rpartition("odd/")[2] for name in found) == [f"{HOSTILE}.jpg", "\\udcff#?%.jpg"]
    assert page.locator("main img").evaluate_all("all => Promise.all(all.map(i => i.decode().then(() => 1)))") == [1, 1]
    enter(page, "#from", "2024")
    assert page.locator("main p").all_inner_texts() == [
        "Photos that have no date, and so are left out: 2.",
        "No photo matches.",
    ]
    assert chips(page) == ["in photos/odd", "from 2024"]
    page.click("#views [value=duplicates]")
    assert (len(settled(page)) > 0, chips(page)) == (True, [])


def test_nothing_matches_is_said_and_the_nearest_are_offered(page, served, monkeypatch):
    monkeypatch.setattr(searching, "can_judge", lambda *_: True)
    answer = searching.Index.answer
    monkeypatch.setattr(searching.Index, "answer", lambda *given: [] if given[1].confident else answer(*given))
    assert enter(page, "#text", "a volcano") == []
    expect(page.locator("main")).to_contain_text("Nothing matches: no photo likely shows “a volcano”")
    page.get_by_text("Show the nearest photos anyway").click()
    assert settled(page) == plain(served().search(text="a volcano", top=48))
    expect(page.locator("main")).to_contain_text("may not show them")


def test_results_and_errors_come_into_view_and_a_request_can_be_tried_again(page, monkeypatch):
    page.locator("main .tag").last.click()
    assert (len(settled(page)) > 0, page.evaluate("scrollY")) == (True, 0)

    def fail(*_):
        raise StorageError("the disk is away")

    for retry in (page.get_by_text("Try again"), page.get_by_role("button", name="Search", exact=True)):
        with monkeypatch.context() as patch:
            patch.setattr(browsing, "newest", fail)
            page.click("#chips .chosen")
            expect(page.locator("#message")).to_contain_text("The disk is away.")
            expect(page.locator("#message")).to_be_in_viewport()
        retry.click()
        expect(page.locator("figure")).to_have_count(48)
        expect(page.locator("#message")).to_be_empty()
        page.locator("main .tag").last.click()
        settled(page)


def test_the_keyboard_passes_a_grid_in_a_few_stops_and_turns_pages(page):
    first = settled(page)
    page.locator(".open").first.focus()
    for _ in range(page.locator("figure").first.locator("button").count()):
        page.keyboard.press("Tab")
    expect(page.locator("#later")).to_be_focused()
    page.locator(".open").last.focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#page")).to_have_text("Page 2")
    expect(page.locator(".open").first).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("dialog h2")).to_have_text(settled(page)[0])
    page.keyboard.press("ArrowLeft")
    expect(page.locator("dialog h2")).to_have_text(first[-1])
    page.keyboard.press("Escape")
    expect(page.locator(".open").last).to_be_focused()


def test_a_photo_opens_with_its_tags_and_leads_to_similar_ones(page, served):
    page.set_viewport_size(PHONE)
    page.click("#search summary")
    assert_fits(page)
    open_photo(page, image := settled(page)[3])
    page.reload()
    photo = next(each for each in served().annotations(boxes=True) if each.image == image)
    expect(tag := page.locator("#tags button").first).to_have_text("{} {:.2f}".format(*photo.tags[0]))
    tag.focus()
    frame, box = (page.locator(f"dialog {part}").bounding_box() for part in ("img", ".box"))
    assert box["width"] == pytest.approx(photo.boxes[0][2] * frame["width"] / 128, abs=1.5)
    assert_fits(page)
    page.get_by_text("Similar photos").press("Enter")
    expect(page.locator("dialog")).to_be_hidden()
    assert settled(page) == plain(served().search(like=image, top=48))


def test_a_dropped_photo(page, served, scenes, tmp_path):
    Image.open(sorted((scenes / "images").iterdir())[7]).rotate(3).save(photo := tmp_path / "a.png")
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "a"));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.locator("figure").last.scroll_into_view_if_needed()
    page.evaluate(drop, list(photo.read_bytes()))
    expect(page.get_by_text("like this photo")).to_be_in_viewport()
    page.reload()
    assert settled(page) == plain(served().search(like=photo, top=48))
    page.set_input_files("#file", scenes / "train.csv")
    expect(page.locator("#message")).to_contain_text("not a JPEG")


def test_an_open_photo_is_always_the_file_as_it_is_now(page, served, home):
    def width_shown():
        open_photo(page, new)
        width = page.locator("dialog img").evaluate("i => i.decode().then(() => i.naturalWidth)")
        page.click("#close")
        return width

    Image.open(home / "photos/coast_000.jpg").resize((200, 200)).save(new := home / "photos/new.jpg")
    served().update(new)
    expect(page.locator("main .name").first).to_contain_text("new.jpg")
    expect(page.locator("#status")).to_contain_text("87 photos")
    before = width_shown()
    Image.open(new).resize((100, 200)).save(new)
    open_photo(page, new)
    expect(page.locator("dialog")).to_contain_text("has changed since it was indexed")
    served().update(new)
    page.click("#close")
    assert width_shown() == before / 2
    new.unlink()
    open_photo(page, new)
    expect(page.locator("dialog")).to_contain_text("This photo is gone.")
    served().update(home / "photos", prune=True)
    page.reload()
    expect(page.locator("dialog")).to_contain_text("The index holds no such photo.")


def test_duplicates_give_their_reasons_and_follow_a_prune(page, served, home):
    page.set_viewport_size(PHONE)
    page.click("#views [value=duplicates]")
    expected = [each for each in served().duplicates() if each.group <= 12]
    assert settled(page) == plain(expected)
    assert page.locator("figure .reason").all_inner_texts().count("equal bytes") == 2
    assert page.locator("figure.copy").count() == sum(each.keep is False for each in expected)
    assert re.fullmatch(r"128.96, [\d.]+ kB", page.locator("figure small").first.inner_text())
    assert_fits(page)
    shutil.rmtree(home / "photos/odd")
    served().update(home / "photos", prune=True)
    expect(page.locator("main")).not_to_contain_text("equal bytes")


def test_the_overview_leads_to_a_themes_photos(page, served):
    page.set_viewport_size(PHONE)
    page.click("#views [value=overview]")
    settled(page)
    assert_fits(page)
    theme = served().report(duplicates=False)["themes"][0]
    page.locator("article h3 button").first.click()
    assert (len(settled(page)), chips(page)) == (theme["images"], [f"theme 1 {theme['name']}"])
    assert settled(page)[0].endswith(theme["examples"][0]["image"])


# Firefox can do so only where the system has FFmpeg's libraries.
PLAYS_H264 = """document.createElement("video").canPlayType('video/mp4; codecs="avc1.64001e"')"""


def test_a_shot_plays_from_its_start_and_rows_with_no_file_are_searched_by(page, served, home):
    photo, index = home / "photos/coast_003.jpg", served()
    clip, table = write_clip_and_table(home, photo)
    index.update([clip, table], videos=True)
    index.update({"no file": photo.read_bytes() + b"\0"})
    page.reload()
    expect(page.locator("main figure").first).to_contain_text("This photo has no file to show.")
    captions = {f"{table}::a/b/c": f"{table}::a/b/c", f"{clip}::t=1.20": f"{clip} 0:01\N{EN DASH}0:03"}
    for image, caption in (captions | {"no file": "no file"}).items():
        open_photo(page, image)
        expect(page.locator("dialog h2")).to_have_text(caption)
        if image.endswith("t=1.20") and not page.evaluate(PLAYS_H264):
            expect(page.locator("dialog")).to_contain_text("This video cannot be played here.")
        elif image.endswith("t=1.20"):
            start = "v => v.readyState ? v.currentTime : new Promise(say => v.onseeked = () => say(v.currentTime))"
            assert page.locator("dialog video").evaluate(start) == pytest.approx(1.2, abs=0.05)
        page.get_by_text("Similar photos").click()
        assert set(captions.values()) <= set(settled(page))
