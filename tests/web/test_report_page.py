"""The report's page, in browsers."""

import shutil

from playwright.sync_api import expect

import gpu_hcp
from browsing import HOSTILE, PHONE, assert_fits, write_clip_and_table


def test_the_page_shows_findings_and_keeps_names_as_text(show, scenes, model, tmp_path):
    images = sorted((scenes / "images").iterdir())
    for folder, category in (("ours", "coast"), ("theirs", "city")):
        (tmp_path / folder).mkdir()
        for image in (each for each in images if each.name.startswith((category, "country_00"))):
            shutil.copy(image, tmp_path / folder / f"{HOSTILE}{image.name}")
    for folder in ("ours", "theirs"):
        write_clip_and_table(tmp_path / folder, images[0])
    ours, theirs = tmp_path / f"{HOSTILE}.idx", tmp_path / "theirs.idx"
    index = gpu_hcp.Index.create(ours, model)
    index.update(tmp_path / "ours", videos=True)
    index.tag(HOSTILE, yes=sorted((tmp_path / "ours").glob("*coast*")))
    gpu_hcp.Index.create(theirs, model).update(tmp_path / "theirs", videos=True)
    report, page = index.report(against=theirs), show("report", ours, "--against", theirs)
    page.set_viewport_size(PHONE)
    assert page.title() == f"Report on {HOSTILE}.idx"
    assert page.locator("img:not([src^='data:']), .blank").count() == 0
    for name in ("differences", "themes"):
        assert page.locator(f"#{name} article").count() == len(report[name]) > 0
    assert page.locator("#leaks code").text_content() == report["leaks"]["command"]

    bar = page.locator("#concepts details", has=page.get_by_text(HOSTILE, exact=True))
    bar.locator("summary").click()
    page.evaluate("() => { navigator.clipboard.writeText = async text => { window.copied = text } }")
    bar.locator("button").click()
    expect(bar.locator("button")).to_have_text("Copied")
    assert page.evaluate("window.copied") == report["concepts"][HOSTILE]["command"]
    assert_fits(page)
    page.locator("#themes .open").first.click()
    expect(page.locator("dialog h2")).to_have_text(report["themes"][0]["examples"][0]["image"])
