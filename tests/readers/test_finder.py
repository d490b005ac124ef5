import os
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers import Finder, Source, read_batches


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*paths):
    for path in paths:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        open(path, "w").close()


def names(inputs, **options):
    return [source.name for source in Finder(inputs, **options)]


def test_a_folder_is_walked_in_order_and_spelled_as_given(tmp_path):
    touch("p/z.PNG", "p/m/b.jpeg", "p/m/a.Jpg", "p/a.jpg")
    assert names("./p/") == ["./p/a.jpg", "./p/m/a.Jpg", "./p/m/b.jpeg", "./p/z.PNG"]
    finder = Finder("p")
    source = list(finder)[1]
    assert (source.root, source.path) == (str(tmp_path / "p"), "m/a.Jpg")
    assert source.location == str(tmp_path / "p/m/a.Jpg")
    assert finder.roots == [source.root]


def test_clutter_is_ignored_and_counted_but_named_files_are_tried():
    touch("p/a.jpg", "p/._a.jpg", "p/notes.txt", "p/@eaDir/a.jpg", "p/.cache/a.jpg", "p/x.idx/a.jpg")
    finder = Finder("p", exclude=["p/x.idx"])
    for _ in range(2):
        assert [source.name for source in finder] == ["p/a.jpg"]
        assert finder.count() == 1
        assert finder.ignored == 5
    assert names(["p", "p/notes.txt", "p/.cache"], exclude=["p/x.idx"])[1:] == [
        "p/notes.txt",
        "p/.cache/a.jpg",
    ]


def test_links():
    touch("p/real/a.jpg", "outside/b.jpg", "beside.jpg", "p/.store/blob")
    links = {"alias": "real", "alias.jpg": "real/a.jpg", "up": "..", "real/self": ".", "loop": "loop"}
    links |= {"out1": "../outside", "out2": "../outside", "x.jpg": "../outside/b.jpg", "y.jpg": ".store/blob"}
    for link, target in links.items():
        os.symlink(target, f"p/{link}")
    os.symlink("../p", "outside/back")
    assert names("p") == ["p/out1/b.jpg", "p/real/a.jpg", "p/y.jpg"]


def test_dot_dot_after_a_link_opens_the_right_file():
    touch("deep/inner/x.jpg", "deep/a.jpg", "a.jpg")
    os.symlink("deep/inner", "link")
    assert os.path.samefile(Source.of_file("link/../a.jpg").location, "deep/a.jpg")


def test_overlapping_inputs_give_each_file_once():
    files = ["p/a.jpg", "p/q/a.jpg", "p/q/r/b.jpg", "s/a.jpg"]
    touch(*files)
    os.symlink("p/q", "link")
    os.symlink("../p/a.jpg", "s/link.jpg")

    @given(st.permutations([*files, "p", "p/q", "./p/q/r/", "s", "link", "link/a.jpg"]))
    def check(inputs):
        assert sorted(os.path.relpath(os.path.realpath(name)) for name in names(inputs)) == files

    check()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse names that are not UTF-8")
def test_odd_names_open_again():
    odd = ["a b.png", "é.png", "line\nbreak.png", os.fsdecode(b"caf\xe9.png"), "-x.png", "@a.png", "q/é.png"]
    touch(*odd)
    for name in odd:
        Image.new("L", (2, 2)).save(name)
    (batch,) = read_batches(Finder("."), DecodeOptions(4), 10, 1)
    assert sorted(photo.source.path for photo in batch.photos()) == sorted(odd)
    assert len(batch.pixels) == len(odd)
    assert names(odd) == odd


def test_an_unreadable_folder_fails_by_name(tmp_path, monkeypatch):
    touch("p/locked/a.jpg", "p/z.jpg")
    scandir = os.scandir

    def refusing(path):
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        finder = Finder(["p", "p/locked"])
        (batch,) = read_batches(finder, DecodeOptions(4), 10, 1)
    reason = "cannot list the folder: Permission denied"
    assert [photo.source.name for photo in batch.photos()] == ["p/locked", "p/z.jpg"]
    assert batch.problems[0] == (reason, False)
    assert finder.unreadable == [(str(tmp_path / "p/locked"), reason)]


def test_missing_paths_are_an_error_only_if_nothing_exists():
    touch("a.jpg")
    os.mkdir("empty")
    assert names(["gone.jpg", "a.jpg", "lost.jpg"]) == ["gone.jpg", "a.jpg", "lost.jpg"]
    assert names("empty") == names([]) == []
    with pytest.raises(InputError, match=r"no file or folder 'gone\.jpg'"):
        next(iter(Finder(["gone.jpg", "photos"])))


@pytest.mark.parametrize("wrong", [7, None, [["a.jpg"]]])
def test_other_types_are_refused(wrong):
    with pytest.raises(InputError, match="Give paths"):
        names(wrong)


def test_images_in_memory_are_named_by_position():
    touch("a.jpg")
    array = np.zeros((4, 4, 3), np.uint8)
    assert names(array) == ["<image 1>"]
    assert names(["a.jpg", array, Image.new("L", (2, 2))]) == ["a.jpg", "<image 2>", "<image 3>"]


def test_an_iterator_is_read_lazily_and_not_counted():
    touch("a.jpg", "b.jpg")
    paths = iter(["a.jpg", "b.jpg"])
    finder = Finder(paths)
    assert finder.count() is None
    assert next(iter(finder)).name == "a.jpg"
    assert list(paths) == ["b.jpg"]


def test_lists(tmp_path, monkeypatch):
    touch("a.jpg", "p/b.jpg", "c d.jpg", "space.jpg ")
    (tmp_path / "list.txt").write_bytes(b'\xef\xbb\xbfa.jpg \r\n\r\np\r\n"c d.jpg"\nspace.jpg ')
    expected = ["a.jpg", "p/b.jpg", "c d.jpg", "space.jpg "]
    assert names("@list.txt") == expected
    assert Finder("@list.txt").count() == 4
    with open("list.txt") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert Finder("@-").count() is None
        assert names("@-") == expected


def test_unusable_lists(tmp_path):
    (tmp_path / "wide.txt").write_text("a.jpg\n", encoding="utf-16")
    with pytest.raises(InputError, match=r"wide\.txt, line 1: not UTF-8"):
        names("@wide.txt")
    with pytest.raises(InputError, match=r"cannot read the list @gone\.txt"):
        names("@gone.txt")
