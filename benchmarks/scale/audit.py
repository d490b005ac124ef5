"""Measures the time and memory of ``audit`` on generated rows, from start to exit.

Each row is labelled with those of its five best tags that are among the 80 commonest.
"""

import json
import tempfile
from collections import Counter
from pathlib import Path

import gpu_hcp
from benchmarks.support.harness import at_most, check, finish, run_command
from benchmarks.support.large_index import large_index

SMALL, LARGE, CONCEPTS, LISTED = 12_500, 100_000, 80, 1000


def main() -> None:
    folder, figures = large_index(LARGE)[0], {}
    tags = {row.image: [tag.concept for tag in row.tags] for row in gpu_hcp.Index.open(folder).annotations(top=5)}
    common = dict(Counter(tag for of_row in tags.values() for tag in of_row).most_common(CONCEPTS))
    lines = [json.dumps({"image": image, "tags": [t for t in of_row if t in common]}) for image, of_row in tags.items()]
    with tempfile.TemporaryDirectory() as scratch:
        for count in (SMALL, LARGE):
            (labels := Path(scratch, "labels.jsonl")).write_text("\n".join(lines[:count]))
            run = run_command("audit", labels, "--index", folder, "--top", LISTED, "--device", "cpu")
            check(len(run.out.splitlines()) == LISTED, f"{LISTED} findings")
            figures[count] = {"seconds": run.seconds, "peak_bytes": run.peak_bytes}
    growth = {name: figures[LARGE][name] / figures[SMALL][name] for name in ("seconds", "peak_bytes")}
    targets = [
        at_most("time for 8 times the photos", growth["seconds"], 10),
        at_most("memory for 8 times the photos", growth["peak_bytes"], 1.5),
    ]
    finish("audit", figures, targets)


if __name__ == "__main__":
    main()
