"""``duplicates`` on 100,000 and on 1,000,000 rows, from start to exit. A hundredth of them are cropped copies."""

import json
from collections import defaultdict
from pathlib import Path

from benchmarks.support.harness import at_most, check, finish, run_command
from benchmarks.support.large_index import COPY_EVERY, STEP, large_index

SIZES = (100_000, 1_000_000)


def main() -> None:
    figures = {}
    for size in SIZES:
        done, groups = run_command("duplicates", large_index(size)[0]), defaultdict(set)
        for record in map(json.loads, done.out.splitlines()):
            groups[record["group"]].add(int(Path(record["path"]).stem))
        copies = {number for number in range(size) if number % STEP % COPY_EVERY == 1}
        found = sum(number - 1 in group for group in groups.values() for number in group & copies) / len(copies)
        check(found > 0.95, "the planted copies")
        figures[size] = {"seconds": done.seconds, "peak_bytes": done.peak_bytes, "found": found, "groups": len(groups)}
    few, many = (figures[size] for size in SIZES)
    targets = [at_most("time", many["seconds"] / few["seconds"], 15), at_most("GB", many["peak_bytes"] / 1e9, 2)]
    finish("many_duplicates", figures, targets)


if __name__ == "__main__":
    main()
