"""``duplicates`` at its default on 2,000 generated documents, screenshots, captioned photos and bursts.

All of them differ, so none may be offered for deletion. The tolerances were chosen with seed 1 and training photos.
This run has another seed, or the one given as its argument, and test photos. Each fifth series also gets a true copy,
which shows that the result does not come from refusing everything.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from PIL import Image

import gpu_hcp
from benchmarks.support import corpus, stand_ins
from benchmarks.support.harness import at_most, check, finish, run_command
from benchmarks.support.lookalikes import write_lookalikes

COUNT, SEED = 2000, 2025
COPY = "copy.jpg"


def main() -> None:
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else SEED
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "photos"
        write_lookalikes(folder, COUNT, seed, [image.path for image in corpus.labels("everyday", "test").images])
        originals = {path.relative_to(folder) for path in sorted(folder.glob("*/*/1.*"))[::5]}
        for path in originals:
            Image.open(folder / path).save(folder / path.with_name(COPY), quality=75)
        tiny = stand_ins.write_backbone(Path(name) / "backbone", "tiny siglip")
        model = gpu_hcp.train(method="zero-shot", features=tiny, vocabulary=["sea"])
        rows = gpu_hcp.Index.create(Path(name) / "index", model, regions=0).update(folder).indexed
        check(rows == COUNT + len(originals), "a row for each picture")
        done = run_command("duplicates", Path(name) / "index")
    groups: dict[int, dict[Path, bool]] = {}
    for record in map(json.loads, done.out.splitlines()):
        groups.setdefault(record["group"], {})[Path(record["path"])] = record["keep"]
    true_groups = [{path, path.with_name(COPY)} for path in originals]
    false = [group for group in groups.values() if set(group) not in true_groups]
    # An undated copy of a burst in which nothing moves matches any of its frames, and may go.
    offered = sorted(str(path) for group in false for path, keep in group.items() if not keep and path.name != COPY)
    figures = {
        "seed": seed,
        "distinct": COUNT,
        "seconds": done.seconds,
        "distinct_offered": offered,
        "other_groups": sorted(" ".join(sorted(map(str, group))) for group in false),
        "true_copies": Counter(path.parts[0] for path in sorted(originals)),
        "true_copies_found": Counter(min(each).parts[0] for each in groups.values() if set(each) in true_groups),
    }
    finish("lookalikes", figures, [at_most("distinct files offered for deletion", len(offered), 0)])


if __name__ == "__main__":
    main()
