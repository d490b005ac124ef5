"""Times ``--help``, and measures how reading a COCO file scales from 100,000 annotations to a million."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.support.harness import at_most, check, finish, run_python

SIZES = (100_000, 1_000_000)
IMPORT = "import sys, time; from gpu_hcp.labels import read_labels"
READ = f"""{IMPORT}
start = time.perf_counter()
labels = read_labels(sys.argv[1])
print(time.perf_counter() - start, sum(len(image.boxes) for image in labels.images))
"""


def write_coco(folder: Path, count: int) -> Path:
    """Write a COCO file with eight outlined annotations per photo, and an empty file for each photo."""
    (folder / "images").mkdir(parents=True)
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(count // 8)]
    for image in images:
        (folder / "images" / image["file_name"]).touch()
    outlines = np.random.default_rng(0).uniform(1, 200, (count, 12)).round(2).tolist()
    annotations = [
        {
            "id": n,
            "image_id": n // 8,
            "category_id": n % 80,
            "iscrowd": 0,
            "bbox": outline[:4],
            "segmentation": [outline],
        }
        for n, outline in enumerate(outlines)
    ]
    categories = [{"id": n, "name": f"thing {n}"} for n in range(80)]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return folder / "coco.json"


def main() -> None:
    starts = {
        name: np.median([run_python(*words).seconds for _ in range(5)])
        for name, words in (("help", ("-m", "gpu_hcp", "--help")), ("import_torch", ("-c", "import torch")))
    }
    coco, idle = {}, run_python("-c", IMPORT).peak_bytes
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            path = write_coco(Path(folder, str(size)), size)
            runs = [run_python("-c", READ, path) for _ in range(3)]
            check(int(runs[0].out.split()[1]) == size, "every box")
            seconds = np.median([float(run.out.split()[0]) for run in runs])
            coco[size] = {"file_bytes": path.stat().st_size, "seconds": seconds, "bytes": runs[0].peak_bytes - idle}
    small, large = coco.values()
    growth = {name: large[name] / small[name] for name in small}
    targets = [
        at_most("--help's time over import torch's", starts["help"] / starts["import_torch"], 0.25),
        *(
            at_most(f"growth in {name} over the file's", growth[name] / growth["file_bytes"], 1.05)
            for name in ("seconds", "bytes")
        ),
    ]
    finish("inputs", {"start_seconds": starts, "coco": coco}, targets)


if __name__ == "__main__":
    main()
