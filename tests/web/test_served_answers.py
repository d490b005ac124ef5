"""Correcting and teaching on the served page, in browsers."""

import threading

import pytest
from playwright.sync_api import expect

from browsing import HOSTILE, PHONE, assert_fits, chips, enter, plain, settled
from gpu_hcp import Index
from gpu_hcp.index.locks import locked


@pytest.fixture
def answers(served):
    """Returns the stored answers."""
    return lambda: {(each.image, each.concept): each.answer for each in served().answers()}


def start_teaching(page, name):
    page.click("#views [value=teach]")
    page.fill("main input", name)
    page.keyboard.press("Enter")
    page.get_by_text("as a new concept").click()
    return settled(page)


def answer_by_keys(page, start, keys):
    page.locator(".open").nth(start).focus()
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.always_in_firefox
def test_a_tag_is_removed_and_added_at_once_and_either_is_undone(page, answers, served):
    image, *_ = enter(page, "#concept", "sea")
    page.locator(".open").first.click()
    page.get_by_label("This is no “sea”").click()
    expect(page.locator("#outcome")).to_contain_text("Saved: not “sea”")
    expect(page.locator("#tags")).not_to_contain_text("sea")
    assert answers() == {(image, "sea"): "no"}
    page.get_by_text("Undo").click()
    expect(page.locator("#tags")).to_contain_text("sea")
    assert answers() == {}

    page.fill("dialog input", "Car")
    page.keyboard.press("Enter")
    expect(page.locator("#tags")).to_contain_text("car 1.00")
    page.get_by_label("This is no “car”").click()
    page.locator("#outcome", has_text="not “car”").get_by_text("Undo").click()
    expect(page.locator("#tags")).to_contain_text("car 1.00")
    page.fill("dialog input", HOSTILE)
    page.keyboard.press("Enter")
    page.get_by_text("as a new concept").click()
    expect(page.locator("#answers")).to_contain_text(HOSTILE)
    page.get_by_label("This is no “sea”").click()
    expect(page.locator("#answers")).to_contain_text("not “sea”")
    assert answers() == {(image, "car"): "yes", (image, HOSTILE): "yes", (image, "sea"): "no"}
    assert served().model.taught_summary() == []
    page.click("#close")
    expect(page.locator("main .name").first).not_to_have_attribute("title", image)


def test_the_answers_of_a_concept_are_listed_and_taken_back(page, served, answers, home):
    kept, deleted = (home / "photos" / name for name in ("coast_000.jpg", "coast_003.jpg"))
    served().tag("sea", no=[kept, deleted])
    deleted.unlink()
    served().update(home / "photos", prune=True)
    page.set_viewport_size(PHONE)
    page.click("#views [value=answers]")
    page.get_by_text("0 yes, 2 no").click()
    assert sorted(settled(page)) == [str(kept), str(deleted)]
    assert_fits(page)
    page.locator("figure", has_text="no longer indexed").get_by_text("Take back").click()
    expect(page.locator("figure")).to_have_count(1)
    page.get_by_text("Take back", exact=True).click()
    expect(page.locator("main")).to_contain_text("no answers yet")
    assert answers() == {}
    page.get_by_text("Give it again").click()
    expect(page.locator("figure")).to_have_count(1)
    assert answers() == {(str(kept), "sea"): "no"}


def test_an_answer_that_fails_never_looks_saved_and_is_not_lost(page, answers, home):
    images = start_teaching(page, "ours")
    with locked(home / "photos.idx"):
        answer_by_keys(page, 0, "yn")
        expect(page.locator("#unsaved li")).to_have_count(2)
        expect(page.locator("#unsaved")).to_contain_text("locked")
        expect(page.locator("#status")).to_contain_text("locked")
        assert page.locator("main [aria-pressed=true]").count() == 0
    page.get_by_text("Save again").click()
    expect(page.locator("main [aria-pressed=true]")).to_have_text(["Yes", "No"])
    expect(page.locator("#unsaved")).to_be_hidden()
    assert answers() == {(images[0], "ours"): "yes", (images[1], "ours"): "no"}


def test_teaching_by_keyboard_and_forgetting(page, served):
    page.set_viewport_size(PHONE)
    enter(page, "#concept", "car")
    assert (len(start_teaching(page, HOSTILE)), chips(page)) == (20, [])
    assert page.locator("main input").count() == 0  # So no other name can be typed and left unapplied.
    answer_by_keys(page, 0, "yyn")
    expect(page.locator("#learn")).to_have_text("Learn from 3 answers")
    page.reload()
    expect(page.locator(".unlearned img")).to_have_count(3)
    assert_fits(page)
    page.press("#learn", "Enter")
    expect(page.locator("#message")).to_contain_text(f"match “{HOSTILE}”")
    assert served().model.taught_summary() == [{"concept": HOSTILE, "yes": 2, "no": 1}]
    assert settled(page) == plain(served().least_sure(HOSTILE))
    page.on("dialog", lambda question: question.accept())
    page.get_by_text("Forget", exact=True).click()
    expect(page.locator("#message")).to_contain_text("Forgot")
    assert served().model.taught_summary() == []


def test_answers_during_a_lesson_are_kept_and_a_pruned_photo_is_named(page, served, answers, home, monkeypatch):
    go_on, teach = threading.Event(), Index.teach
    monkeypatch.setattr(Index, "teach", lambda *given, **named: go_on.wait(30) and teach(*given, **named))
    start_teaching(page, "ours")
    images = enter(page, "#name", "country")
    answer_by_keys(page, 0, "yyy")
    expect(page.locator("#learn")).to_have_text("Learn from 3 answers")
    (home / images[0]).unlink()
    served().update(home / "photos", prune=True)
    page.click("#learn")
    answer_by_keys(page, 3, "nn")
    go_on.set()
    expect(page.locator("#message")).to_contain_text(f"Left out, as no longer indexed or answered: {images[0]}")
    expect(page.locator("#learn")).to_have_text("Learn from 2 answers")
    assert served().model.taught_summary() == [{"concept": "ours", "yes": 2, "no": 0}]
    assert [answers()[image, "ours"] for image in images[:5]] == ["yes", "yes", "yes", "no", "no"]
