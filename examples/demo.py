"""What ``make demo`` runs: index, export and search, on the folder ``IMAGES`` or on a few sample photos."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import gpu_hcp

OUT = Path("demo")
SAMPLES = {
    "skimage": "data/astronaut.png data/brick.png data/camera.png data/chelsea.png data/coffee.png data/coins.png "
    "data/grass.png data/gravel.png data/hubble_deep_field.jpg data/moon.png data/motorcycle_left.png "
    "data/motorcycle_right.png data/page.png data/rocket.jpg data/text.png",
    "sklearn": "datasets/images/china.jpg datasets/images/flower.jpg",
}


def sample_photos() -> Path:
    """Those that scikit-image and scikit-learn install."""
    folder = OUT / "photos"
    folder.mkdir(exist_ok=True)
    for package, names in SAMPLES.items():
        for name in names.split():
            shutil.copy2(str(files(package) / name), folder)
    return folder


def run(*arguments: object) -> None:
    words = list(map(str, arguments))
    print(f"\n$ gpu-hcp {shlex.join(words)}", flush=True)
    code = subprocess.run([sys.executable, "-m", "gpu_hcp", *words]).returncode
    if code not in (0, 3):  # 3: done, but some photos failed.
        sys.exit(code)


def main() -> None:
    OUT.mkdir(exist_ok=True)
    photos = Path(os.environ["IMAGES"]).expanduser().absolute() if os.environ.get("IMAGES") else sample_photos()
    # An index for each folder, so that a second run resumes and other photos do not mix in.
    index = OUT / f"{photos.name}-{hashlib.sha256(os.fsencode(photos)).hexdigest()[:6]}.idx"
    run("index", photos, "--out", index)
    boxes = ["--boxes"] * gpu_hcp.Index.open(index).model.info()["regions"]  # An index of an older model has none.
    run("export", index, *boxes, "--out", OUT / "tags.html")
    run("search", index, "--text", "an animal", "--top", 3)
    first = next(gpu_hcp.Index.open(index).annotations(), None)
    if first is None:
        sys.exit(f"No photo in {photos} could be read.")
    run("search", index, "--like", first.image, "--text", "a way to travel", "--top", 5, "--out", OUT / "search.html")
    print(f"\nOpen {OUT / 'tags.html'} and {OUT / 'search.html'} in a browser.")


if __name__ == "__main__":
    main()
