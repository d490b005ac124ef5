import os
import shutil

import pytest

from browsing import HOSTILE, settled, watched_page
from gpu_hcp import Index, Model
from serving import serving_here


@pytest.fixture
def show(browser, run, tmp_path):
    """Runs a command with ``--out`` a page, and opens that file."""
    with watched_page(browser, "file:") as page:

        def show(*words):
            run(*words, "--out", tmp_path / "page.html")
            page.goto("about:blank")
            page.goto((tmp_path / "page.html").as_uri())
            return page

        yield show


@pytest.fixture
def home(scenes, linear_path, tmp_path):
    """A folder with ``photos`` and ``photos.idx``: the 84 scenes, and in ``odd`` two copies of the first."""
    shutil.copytree(scenes / "images", tmp_path / "photos")
    (tmp_path / "photos/odd").mkdir()
    for name in (f"{HOSTILE}.jpg", os.fsdecode(b"\xff#?%.jpg")):
        shutil.copy(sorted((scenes / "images").iterdir())[0], tmp_path / "photos/odd" / name)
    Index.create(tmp_path / "photos.idx", Model.load(linear_path, "cpu")).update(tmp_path / "photos")
    return tmp_path


@pytest.fixture
def served(home):
    """Returns the served index as it is now."""
    return lambda: Index.open(home / "photos.idx", "cpu")


@pytest.fixture
def server(home):
    (home / "uploads").mkdir()
    with serving_here(home / "photos.idx", home / "uploads") as server:
        yield server


@pytest.fixture
def page(browser, server):
    with watched_page(browser, server.address.partition("?")[0]) as page:
        page.goto(server.address)
        settled(page)
        yield page
