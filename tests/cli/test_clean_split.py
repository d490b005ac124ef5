"""The guide from a crawl to a clean split, run as it is written, on real photos with the default model."""

import re
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet as pq
from PIL import Image, ImageFilter, ImageOps

import gpu_hcp

PAGE = (Path(__file__).parents[2] / "docs/clean-split.md").read_text()


def test_the_guide_leaves_no_junk_copy_or_leak(data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (crawl := tmp_path / "crawl").mkdir()
    originals = sorted((data / "everyday/images").iterdir())[:14]
    for photo in originals:
        shutil.copy(photo, crawl)
    for photo in originals[:10]:
        ImageOps.mirror(Image.open(photo)).save(crawl / f"{photo.stem}-mirrored.jpg", quality=90)
    shutil.copy(originals[10], crawl / "junk-copy.jpg")
    Image.open(originals[11]).reduce(2).save(crawl / "junk-smaller.jpg")
    Image.open(data / "osr/images/coast_bea1.jpg").filter(ImageFilter.GaussianBlur(4)).save(crawl / "junk-blurred.jpg")
    Image.new("RGB", (400, 300), "white").save(crawl / "junk-blank.png")
    Image.open(data / "osr/images/forest_bost98.jpg").reduce(4).save(crawl / "junk-icon.png")

    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run(*shlex.split(line)[1:])

    train, test = (
        [Path(source).stem for source in pq.read_table(f"{split}/metadata.parquet")["source"].to_pylist()]
        for split in ("train", "test")
    )
    assert not any(name.startswith("junk") for name in train + test)
    pictures = [{name.removesuffix("-mirrored") for name in split} for split in (train, test)]
    assert (pictures[0] & pictures[1], pictures[0] | pictures[1]) == (set(), {photo.stem for photo in originals})
    assert len(train + test) < 24, "some mirrored pair should have been split, and its training half left out"
    report = gpu_hcp.Index.open("train.idx").report(against="test.idx")
    assert (report["leaks"]["images"], report["differences"]) == (0, [])
