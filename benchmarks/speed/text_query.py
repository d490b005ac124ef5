"""Measures the time and memory of ``search --text`` on 100,000 rows, from start to exit."""

import json
import statistics

from benchmarks.support.harness import at_most, check, finish, run_command
from benchmarks.support.large_index import large_index

ROWS, ROUNDS = 100_000, 3
TEXTS = {"present": "a red car", "absent": "an armadillo"}
"""Good matches rule out most other rows. A text that matches nothing makes the search read far more patch codes."""


def main() -> None:
    index = large_index(ROWS)[0]
    commands = {name: ("search", index, "--text", text) for name, text in TEXTS.items()}
    # The first round only warms the caches.
    rounds = [{name: run_command(*words) for name, words in commands.items()} for _ in range(1 + ROUNDS)][1:]
    check(all(len(run.out.splitlines()) == 10 for runs in rounds for run in runs.values()), "ten matches")
    figures = {}
    for name, words in commands.items():
        full_scan = run_command(*words, "--top", ROWS).out.splitlines()[:10]
        images = {json.loads(line)["image"] for line in [*full_scan, *rounds[0][name].out.splitlines()]}
        check(len(images) == 10, "a full scan's best")
        figures[name] = {
            "seconds": statistics.median(runs[name].seconds for runs in rounds),
            "peak_bytes": rounds[0][name].peak_bytes,
        }
    targets = [at_most(f"{name}: GB", figures[name]["peak_bytes"] / 1e9, 0.8) for name in TEXTS]
    finish("text_query", figures, targets, peers=("openvino", "transformers"))


if __name__ == "__main__":
    main()
