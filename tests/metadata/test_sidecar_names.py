"""Which files in a folder are whose sidecars."""

import random

import pytest

from gpu_hcp.metadata.sidecars import is_sidecar_name, sidecars_among

LONG = "Screenshot_2020-03-14-20-15-07-123_com.android.chrome"


def takeout_names(title, number, supplement):
    """Return the names that Takeout gives to a photo and to its JSON file."""
    stem, _, extension = title.rpartition(".")
    counter = f"({number})" if number else ""
    return f"{stem[: 50 - len(extension)]}{counter}.{extension}", f"{(title + supplement)[:46]}{counter}.json"


@pytest.mark.parametrize(
    ("photo", "sidecar"),
    [
        *(("a.jpg", name) for name in ("a.jpg.xmp", "a.xmp", "a.XMP", "a.JPG.Xmp", "a.jpg.json", "a.json")),
        *(("a.jpg", f"a.jpg{end}.json") for end in (".supplemental-metadata", ".suppl", ".s", ".", ".metadata")),
        *((f"a-{word}.jpg", "a.jpg.json") for word in ("edited", "bearbeitet", "modifie\u0301", "ha editado")),
        *((name, "a.jpg(1).json") for name in ("a(1).jpg", "a-edited(1).jpg", "a(1)-edited.jpg", "a(1).MP4")),
        ("a(1).jpg", "a(1).jpg.json"),
        ("a-edited.jpg", "a.HEIC.json"),
        ("a.MOV", "a.HEIC.supplemental-metadata.json"),
        ("a.mp4", "a.mp4.json"),
        ("a.mp4", "a.mp4.xmp"),
        ("a.b.c.CR2", "a.b.c.xmp"),
        ("PXL_1.MP.jpg", "PXL_1.MP.jpg.supplemental-metadata.json"),
        ("x" * 43 + "-edi.jpg", "x" * 43 + ".jp.json"),
        ("é" * 30 + ".jpg", "é" * 23 + ".json"),
    ],
)
def test_a_sidecar_is_found(photo, sidecar):
    assert is_sidecar_name(sidecar)
    assert not is_sidecar_name(photo)
    assert sidecars_among(sorted([photo, sidecar, "0.jpg", "a b.jpg", "a-b.jpg", "a.txt", "ab.jpg"])) == {
        photo: (sidecar,)
    }


@pytest.mark.parametrize(
    "names",
    [
        ("a.png", "a.jpg.xmp"),
        ("a.png", "a.jpg.json"),
        ("a(1).jpg", "a.jpg.json"),
        ("a.jpg", "a.jpg(1).json"),
        ("a-2.jpg", "a.jpg.json"),
        ("a.jpg", "a.mp4.json"),
        ("a.jpg", "metadata.json", ".json", ".xmp", "json", "xmp", "ajson"),
        (f"{LONG}.jpg", f"{LONG[:30]}.json"),
    ],
)
def test_other_files_are_no_sidecars(names):
    assert sidecars_among(sorted(names)) == {}


def test_own_sidecars_come_first_and_rivals_are_listed():
    found = sidecars_among(sorted(["a.cr2", "a.jpg", "a.xmp", "a.jpg.xmp", "a.jpg.json", "a.json"]))
    assert found == {"a.jpg": ("a.jpg.xmp", "a.xmp", "a.cr2", "a.jpg.json"), "a.cr2": ("a.xmp", "a.jpg", "a.json")}
    names = ["a.heic", "a.heic.json", "a.mp4", "a.mp4.json", "a-edited.heic", "a-edited.heic.json"]
    assert sidecars_among(sorted(names)) == {name: (f"{name}.json",) for name in names[::2]}


@pytest.mark.parametrize("supplement", ["", ".supplemental-metadata"])
def test_titles_of_every_length_find_their_json(supplement):
    rng, pairs = random.Random(0), {}
    for length in [*range(6, 70)] * 5:
        stem = f"{len(pairs):04}" + "".join(rng.choices("abc _-.", k=length - 5)) + "z"
        title = stem + rng.choice([".jpg", ".HEIC", ".jpeg", ".mp4"])
        pairs |= dict(takeout_names(title, number, supplement) for number in range(rng.randrange(1, 4)))
    found = sidecars_among(sorted([*pairs, *pairs.values()]))
    assert {photo: files[0] for photo, files in found.items()} == pairs
