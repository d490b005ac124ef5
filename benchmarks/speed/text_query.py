"""``search --text`` on 100,000 rows, from start to exit, beside the first release on an index of its own.

That index has the first release's default model and random embeddings, which cost a search what real ones do.
"""

import json
import shutil
import statistics
from pathlib import Path

from PIL import Image

from benchmarks.support import stand_ins
from benchmarks.support.harness import CACHE, at_most, check, finish, first_release, run_python
from benchmarks.support.large_index import large_index

ROWS, ROUNDS = 100_000, 3
TEXTS = {"present": "a red car", "absent": "an armadillo"}
"""Photos that match well rule most others out. With none, every row's code is read."""
FILL = """
import torch, gpu_hcp
from gpu_hcp.features.backbone import Backbone
model = gpu_hcp.train(method="zero-shot", device="cpu")
Backbone._see = lambda self, pictures: (torch.nn.functional.normalize(torch.randn(len(pictures), 768)), None)
Backbone.side = 8
gpu_hcp.Index.create(sys.argv[1], model).update(sys.argv[2], batch_size=1024)
"""


def first_index() -> Path:
    if not (folder := CACHE / "first-text.idx").exists():
        shutil.rmtree(home := CACHE / "first-text", ignore_errors=True)
        home.mkdir(parents=True)
        dots = [home / f"{number}.jpg" for number in range(2)]
        for dot in dots:
            Image.new("L", (8, 8)).save(dot)
        stand_ins.write_links(home / "photos", dots, ROWS)
        run_python("-c", f"{first_release()}\n{FILL}", home / "index", home / "photos")
        (home / "index").rename(folder)
        shutil.rmtree(home)
    return folder


def main() -> None:
    ours = "-m", "gpu_hcp", "search", large_index(ROWS)[0], "--quiet", "--text"
    first = (
        "-c",
        f"{first_release()}; from gpu_hcp.cli import main; sys.exit(main())",
        "search",
        first_index(),
        "--quiet",
    )
    commands = {name: (*ours, text) for name, text in TEXTS.items()} | {"first": (*first, "--text", TEXTS["present"])}
    runs = [{name: run_python(*words) for name, words in commands.items()} for _ in range(1 + ROUNDS)][1:]
    check(all(len(run.out.splitlines()) == 10 for each in runs for run in each.values()), "ten matches")
    for name in TEXTS:
        every = run_python(*commands[name], "--top", ROWS).out.splitlines()[:10]
        check(
            len({json.loads(line)["image"] for line in [*every, *runs[0][name].out.splitlines()]}) == 10,
            "a full scan's best",
        )
    figures = {
        name: {
            "seconds": statistics.median(each[name].seconds for each in runs),
            "peak_bytes": runs[0][name].peak_bytes,
        }
        for name in commands
    }
    targets = [at_most(f"{name}: time", figures[name]["seconds"] / figures["first"]["seconds"], 0.25) for name in TEXTS]
    targets += [at_most(f"{name}: GB", figures[name]["peak_bytes"] / 1e9, 0.8) for name in TEXTS]
    finish("text_query", figures, targets, peers=("openvino", "transformers"))


if __name__ == "__main__":
    main()
