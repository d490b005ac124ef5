"""Measures the memory needed to index one PNG of 289 megapixels with alpha, with the default model."""

import json
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.support.harness import at_most, check, data_folder, finish, run_command

SIDE = 17_000


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, small = Path(name), Image.open(min((data_folder() / "everyday/images").iterdir())).convert("RGBA")
        small.save(folder / "small.png")
        small.resize((SIDE, SIDE), Image.Resampling.NEAREST).save(folder / "huge.png", compress_level=1)
        runs, tags = {}, {}
        for size in ("small", "huge"):
            runs[size] = run_command("index", folder / f"{size}.png", "--out", folder / size)
            tags[size] = {tag["concept"] for tag in json.loads(run_command("export", folder / size).out)["tags"]}
    check(len(tags["small"] & tags["huge"]) >= 3, "much the same tags at both sizes")
    figures = {size: {"seconds": run.seconds, "peak_bytes": run.peak_bytes} for size, run in runs.items()}
    finish("huge_photo", figures, [at_most("GB", runs["huge"].peak_bytes / 1e9, 1.5)], peers=("pillow",))


if __name__ == "__main__":
    main()
