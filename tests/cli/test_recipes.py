"""The recipes in the manual, run as they are written, with the real tools."""

import os
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from gpu_hcp import Index, Model
from scenes import dated

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


@pytest.fixture
def index(linear_path, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for number, photo in enumerate(sorted((scenes / "images").iterdir())[:8]):
        dated(photo, tmp_path / f"photos/-{number} it's\n$(odd).jpg", f"202{number}:01:01 00:00:00")
    index = Index.create("photos.idx", Model.load(linear_path, "cpu"))
    index.update("photos")
    return index


def follow(title):
    """The names that its Python leaves."""
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", RECIPES[title], re.DOTALL):
        exec(code, names) if language == "python" else subprocess.run(
            ["bash", "-eo", "pipefail", "-c", code], check=True
        )
    return names


def test_every_recipe_has_a_test():
    assert all(f'follow("{title}")' in Path(__file__).read_text() for title in RECIPES)


def test_duckdb(index):
    names, photos = follow("SQL over tags, in DuckDB"), list(index.annotations())
    pairs = Counter((p.taken[:4], tag.concept) for p in photos if "sky" in dict(p.tags) for tag in p.tags)
    assert sorted(names["with_sky"]) == sorted((*pair, n) for pair, n in pairs.items() if pair[1] != "sky") != []
    assert names["widest"] == [(photo.image, photo.taken) for photo in photos[4:7]]


def test_faiss(index):
    expected = index.search(text="a red boat", metric="cosine", top=3)
    assert follow("Embeddings into Faiss")["boats"] == [hit.image for hit in expected]


def test_xargs(index):
    follow("Matches into xargs")
    assert sorted(os.listdir("boats")) == sorted(hit.path for hit in index.search(text="a red boat", top=3))


def test_a_table_that_follows(index):
    follow("A table that follows the index")
    first, second, *_ = Path("photos").iterdir()
    first.unlink(), second.rename("photos/moved.jpg"), index.update("photos", prune=True)
    follow("A table that follows the index")
    stored = dict(sqlite3.connect("photos.db").execute("SELECT * FROM photos"))
    assert stored == {photo.image: photo.tags[0].concept for photo in index.annotations(1)}
    assert len(stored) == 7
