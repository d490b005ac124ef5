"""Braces and globs in the names of inputs."""

import os
from pathlib import Path

import pytest

from gpu_hcp import Index, InputError, UsageError
from gpu_hcp.io.images import Finder
from gpu_hcp.io.images.braces import expand_braces
from gpu_hcp.io.labels import read_labels
from stores import tar_of

FILES = ("a1.jpg", "a2.png", "a[1].jpg", "a.txt", ".a3.jpg", "{x,y}/0.jpg", "Trip [1]/b.jpg", "Trip [1]/in/c.jpg")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in (*FILES, "@eaDir/a.jpg"):
        (tmp_path / "p" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "p" / name).touch()
    (tmp_path / "p/Trip [1]/in/up").symlink_to(tmp_path / "p")
    monkeypatch.chdir(tmp_path / "p")


def names(inputs, **options):
    return [source.name for source in Finder(inputs, **options)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{08..10}", "08 09 10"),
        ("{8..10}", "8 9 10"),
        ("{2..0}", "2 1 0"),
        ("{0..10..5}", "0 5 10"),
        ("{a..c}", "a b c"),
        ("{a,b}-{0..1}", "a-0 a-1 b-0 b-1"),
        ("x{,a{1,2}}", "x xa1 xa2"),
        ("{id}{a,b}{", "{id}a{ {id}b{"),
    ],
)
def test_braces(text, expected):
    assert expand_braces(text) == expected.split()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a*", ["a1.jpg", "a2.png", "a[1].jpg"]),
        ("*.txt", ["a.txt"]),
        ("a?.{jpg,png,gif}", ["a1.jpg", "a2.png"]),
        ("a[12].*", ["a1.jpg", "a2.png"]),
        ("a[1].jpg", ["a[1].jpg"]),
        (".a*", [".a3.jpg"]),
        ("{x,y}", ["{x,y}/0.jpg"]),
        ("{x,y}/{0..1}.jpg", ["{x,y}/0.jpg", "{x,y}/1.jpg"]),
        ("Trip [1]/*.jpg", ["Trip [1]/b.jpg"]),
        ("T*/", ["Trip [1]/b.jpg", "Trip [1]/in/c.jpg"]),
        ("**/[a-c].jpg", ["Trip [1]/b.jpg", "Trip [1]/in/c.jpg"]),
        ("{a,z}?.jpg", ["a1.jpg", "z?.jpg"]),
    ],
)
def test_patterns_on_a_disk_in_a_list_and_in_a_store(pattern, expected):
    assert names(pattern) == names(iter([Path(pattern)])) == expected
    Path("../list").write_text(pattern)
    assert names("@../list") == expected
    if "T*" not in pattern:  # fsspec does not tell a link from a file.
        top = f"file://{os.getcwd()}/"
        assert names(top + pattern) == [top + name for name in expected]


def test_matches_are_excluded_and_ignored_as_in_a_folder():
    finder = Finder(["**/c.jpg", "*"], exclude=["in", "*.png"], own_folder="{x,y}")
    assert ([source.name for source in finder], finder.ignored) == (["Trip [1]/b.jpg", "a1.jpg", "a[1].jpg"], 5)


def test_a_pattern_that_matches_nothing_is_named():
    with pytest.raises(InputError, match=r"no file or folder that matches '\*\.tar'"):
        names("*.tar")


@pytest.mark.parametrize("pattern", ["{0..99999999999999999999999}.tar", "{0..999}{0..999}", "{a,b}" * 40])
def test_an_enormous_range_is_refused(pattern):
    with pytest.raises(UsageError, match="limit of 100,000"):
        names(["a1.jpg", pattern])
    Path("../list").write_text(f"{pattern}\na1.jpg")
    refused, other = Finder("@../list")
    assert (refused.name, "limit of 100,000" in refused.error, other.name) == ("@../list, line 1", True, "a1.jpg")


def test_shards_are_indexed_and_only_what_is_gone_from_them_is_pruned(run, model_path, photos):
    def index(pattern, code=0):
        return run("index", pattern, "--model", model_path, "--out", "../i", "--prune", code=code)

    files = [{f"{n}.jpg": (photos / f"{n}.jpg").read_bytes() for n in (part, part + 3)} for part in range(3)]
    for part in range(3):
        Path(f"part-00{part}.tar").write_bytes(tar_of(files[part]))
    assert index("part-{000..002}.tar").fields["indexed"] == 6
    assert index("part-*[01].tar").fields["unchanged"] == 4
    os.remove("part-002.tar")
    Path("part-000.tar").write_bytes(tar_of({"0.jpg": files[0]["0.jpg"]}))
    done = index("part-{000..002}.tar", code=3)
    assert ("part-002.tar: no such file" in done.err, done.fields["removed"], len(Index.open("../i"))) == (True, 1, 5)


def test_labels_from_a_pattern_of_shards():
    for part, tag in enumerate((b"sky", b"sea", b"sand")):
        Path(f"{part}.tar").write_bytes(tar_of({"a.jpg": b"x", "a.txt": tag}))
    labels = read_labels("{0..1}.tar")
    assert [str(image.path) for image in labels.images] == ["0.tar::a.jpg", "1.tar::a.jpg"]
    assert labels.concepts == ["sea", "sky"]
    with pytest.raises(InputError, match=r"3\.tar"):
        read_labels("{2..3}.tar")
