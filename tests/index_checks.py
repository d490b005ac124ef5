"""What the tests of an index ask of its folder."""

import os

import pytest

from reference.index import read_manifest, read_rows


def rows_by_image(folder):
    """Without their generations, which depend on how the index came about."""
    rows = read_rows(folder)
    assert len({row["image"] for row in rows}) == len(rows)
    return {row["image"]: row | {"generation": None} for row in rows}


def assert_same_rows(folder, other):
    rows, expected = rows_by_image(folder), rows_by_image(other)
    assert rows.keys() == expected.keys()
    for image, wanted in expected.items():
        close = {name: pytest.approx(wanted[name], abs=1e-3) for name in ("scores", "embedding") if name in wanted}
        assert rows[image] | {"code": None} == wanted | close | {"code": None}


def assert_no_strays(folder):
    manifest = read_manifest(folder)
    names = {file["name"] for entry in manifest["segments"] for file in entry["files"].values()}
    names |= {manifest[kind]["name"] + end for kind in ("model", "answers") if manifest[kind] for end in ("", ".copy")}
    assert set(os.listdir(folder)) == names | {"manifest.json", "manifest-copy.json", "lock"}


def flip_a_bit(path, at=-9):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)
