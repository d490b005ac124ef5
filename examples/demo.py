"""The demo that ``make demo`` runs: index, export and search the folder ``$IMAGES``, or a few sample photos."""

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
    """Copy the sample photos that scikit-image and scikit-learn install into a folder, and return it."""
    folder = OUT / "photos"
    folder.mkdir(exist_ok=True)
    for package, names in SAMPLES.items():
        for name in names.split():
            shutil.copy2(str(files(package) / name), folder)
    return folder


def run(*arguments: object) -> None:
    """Print a ``gpu-hcp`` command and run it. Exit if it fails."""
    words = list(map(str, arguments))
    print(f"\n$ gpu-hcp {shlex.join(words)}", flush=True)
    code = subprocess.run([sys.executable, "-m", "gpu_hcp", *words]).returncode
    if code not in (0, 3):  # 3 means that the command finished, but some photos failed.
        sys.exit(code)


def main() -> None:
    OUT.mkdir(exist_ok=True)
    photos = Path(os.environ["IMAGES"]).expanduser().absolute() if os.environ.get("IMAGES") else sample_photos()
    # Each folder gets its own index, so that a second run resumes and other folders' photos are not mixed in.
    index = OUT / f"{photos.name}-{hashlib.sha256(os.fsencode(photos)).hexdigest()[:6]}.idx"
    run("index", photos, "--out", index)
    # Boxes need patch embeddings, which not every model has.
    boxes = ["--boxes"] if gpu_hcp.Index.open(index).model.info()["regions"] else []
    run("export", index, *boxes, "--out", OUT / "tags.html")
    run("search", index, "--text", "an animal", "--top", 3)
    first = next(gpu_hcp.Index.open(index).annotations(), None)
    if first is None:
        sys.exit(f"No photo in {photos} could be read.")
    run("search", index, "--like", first.image, "--text", "a rocket", "--top", 5, "--out", OUT / "search.html")
    print(f"\nOpen {OUT / 'tags.html'} and {OUT / 'search.html'} in a browser.")


if __name__ == "__main__":
    main()
