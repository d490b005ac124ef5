"""For tests of pages."""

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;"
PHONE = {"width": 375, "height": 700}


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
