"""Measures a row's size on disk, and times ``rescore`` with other words against indexing again.

Indexing is timed on 1,000 real photos, and its rate without start-up is extrapolated to the 100,000 generated rows.
``accuracy/zero_shot.py`` measures the accuracy after a rescore.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.support.harness import CACHE, at_least, at_most, check, data_folder, finish, run_command
from benchmarks.support.large_index import large_index, real_photos

ROWS = 100_000


def bytes_a_row(index: Path, rows: int) -> float:
    return sum(file.stat().st_size for file in index.iterdir() if not file.name.startswith("model")) / rows


def main() -> None:
    words, photos, (large, _) = data_folder() / "everyday/words.txt", real_photos(), large_index(ROWS)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        (folder / "added.txt").write_text("zebra crossing sign\n")
        for _ in range(2):  # The first run fills the caches.
            shutil.rmtree(folder / "one", ignore_errors=True)
            start = run_command("index", photos[0], "--vocabulary", words, "--out", folder / "one").seconds
        indexing = run_command("index", *photos, "--out", folder / "real").seconds
        sizes = {"default": bytes_a_row(folder / "real", len(photos)), "large": bytes_a_row(large, ROWS)}
        seconds = {"index_real": indexing, "index_scaled": start + (indexing - start) * ROWS / len(photos)}
        seconds["rescore_real"] = run_command("rescore", folder / "real", "--vocabulary", words).seconds
        run_command("index", *photos[:256], "--regions", 0, "--out", folder / "plain")
        sizes["no_regions"] = bytes_a_row(folder / "plain", 256)
        for what, options in (("80_words", ["--vocabulary", words]), ("all_words", ["--add", folder / "added.txt"])):
            copy = shutil.copytree(large, folder / what, copy_function=os.link)
            done = run_command("rescore", copy, *options)
            check(json.loads(done.out)["images"] == ROWS, "every row")
            seconds[f"rescore_{what}"] = done.seconds
    targets = [
        at_most("bytes a row", sizes["default"], 8500),
        at_most("bytes a row with no regions", sizes["no_regions"], 2000),
        at_least("rescore's speed over indexing again", seconds["index_scaled"] / seconds["rescore_80_words"], 100),
    ]
    finish("rescoring", {"bytes_a_row": sizes, "seconds": seconds}, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
