"""``duplicates`` on 100,000 and on 1,000,000 rows, from start to exit. A hundredth of them are cropped copies.

The rows' files are empty, so it times everything but reading and decoding the candidates: the command runs in a child
process in which those two jobs of the workers get the answers that real files would give.
"""

import json
from collections import defaultdict
from pathlib import Path

from benchmarks.support.harness import at_most, check, finish, run_python
from benchmarks.support.large_index import COPY_EVERY, STEP, large_index

SIZES = (100_000, 1_000_000)
WITHOUT_READING = """
import sys
from pathlib import Path
from gpu_hcp.cli import main
from gpu_hcp.search.duplicates import files, matches
from gpu_hcp.search.duplicates.confirming import MORE_PICTURE, Version
from gpu_hcp.search.duplicates.inspection import DISK, Inspection, Status
from gpu_hcp.search.duplicates.metadata import Exposure

def inspected(photo, search):
    return Inspection(1, Status.of(photo.image), DISK, None, frozenset(), Exposure(), 1, False)

def compared(first, second, guess):
    planted = Version((MORE_PICTURE,)), Version(alteration="a cropped copy")
    return {1: planted, -1: planted[::-1]}.get(int(Path(second.image).stem) - int(Path(first.image).stem))

files.run_in_workers = lambda _, calls: (inspected(*call) for call in calls)
matches.run_in_workers = lambda _, calls: (compared(*call) for call in calls)
sys.exit(main(sys.argv[1:]))
"""


def main() -> None:
    figures = {}
    for size in SIZES:
        done, groups = (
            run_python("-c", WITHOUT_READING, "duplicates", large_index(size)[0], "--quiet"),
            defaultdict(set),
        )
        for record in map(json.loads, done.out.splitlines()):
            groups[record["group"]].add(int(Path(record["path"]).stem))
        copies = {number for number in range(size) if number % STEP % COPY_EVERY == 1}
        found = sum(number - 1 in group for group in groups.values() for number in group & copies) / len(copies)
        check(found > 0.95, "the planted copies")
        figures[size] = {"seconds": done.seconds, "peak_bytes": done.peak_bytes, "found": found, "groups": len(groups)}
    few, many = (figures[size] for size in SIZES)
    targets = [
        at_most("time", many["seconds"] / few["seconds"], 15),
        at_most("GB", many["peak_bytes"] / 1e9, 2),
    ]
    finish("many_duplicates", figures, targets)


if __name__ == "__main__":
    main()
