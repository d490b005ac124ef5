"""For tests of pages."""

from contextlib import contextmanager

from PIL import Image
from playwright.sync_api import expect

from clips import picture, write_clip
from tables import write_table

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;"
PHONE = {"width": 375, "height": 700}
expect.set_options(timeout=30_000)


def write_clip_and_table(folder, photo):
    """Write a clip whose second shot shows the photo from 1.2 to 3.2 s, and a table whose one row holds it."""
    clip = write_clip(folder / "clip.mp4", [picture(1, (128, 96)), Image.open(photo)], [1.2, 2])
    return clip, write_table(folder / "part.parquet", key=["a/b/c"], image=[photo.read_bytes()])


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@contextmanager
def watched_page(browser, own):
    """Yield a page that must load nothing but addresses that start with ``own``, raise nothing and run no name."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Failed to load resource" in message.text or problems.append(message.text))
    page.on("request", lambda request: request.url.startswith((own, "data:")) or problems.append(request.url))
    try:
        yield page
        assert page.locator("img[src=x]").count() == 0
    finally:
        page.context.close()
    assert problems == []


def settled(page):
    """Wait for the served page's view, and return the names of its photos."""
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    return page.locator("main .name").evaluate_all("all => all.map(each => each.title)")


def enter(page, field, text):
    """Type into a field of the served page's search form, and wait until that has taken effect or been refused."""
    if not page.is_visible(field):
        page.click("#search summary")
    page.fill(field, text)
    page.evaluate("document.querySelectorAll('#chips, #message').forEach(each => each.replaceChildren())")
    page.keyboard.press("Enter")
    expect(page.locator("#chips .chosen, #message.error:not(:empty)").first).to_be_visible()
    return settled(page)


def chips(page):
    return [text.removesuffix(" \N{MULTIPLICATION SIGN}") for text in page.locator("#chips .chosen").all_inner_texts()]


def plain(hits):
    return [hit.image.replace("\udcff", "\\udcff") for hit in hits]
