"""Times ``train --index`` against ``train`` on Corel5k, and compares the two models on the test photos."""

import tempfile
from pathlib import Path

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.harness import at_least, at_most, finish, run_command


def main() -> None:
    index, figures = corpus.indexed("corel5k"), {}
    with tempfile.TemporaryDirectory() as scratch:
        for way, options in {"index": ("--index", index), "photos": ()}.items():
            run = run_command("train", corpus.label_file("corel5k", "train"), *options, "--out", Path(scratch, way))
            figures[way] = {"seconds": run.seconds, "peak_bytes": run.peak_bytes}
        test = corpus.held("corel5k", "test")
        for way, result in figures.items():
            result["f05"] = corpus.metrics(gpu_hcp.Model.load(Path(scratch, way)), test)["f05"]
    targets = [
        at_least("times as fast", figures["photos"]["seconds"] / figures["index"]["seconds"], 10),
        at_most("difference in F0.5", abs(figures["photos"]["f05"] - figures["index"]["f05"]), 0.01),
    ]
    finish("train_index", figures, targets)


if __name__ == "__main__":
    main()
