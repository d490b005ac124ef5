"""Measures training, indexing and searching at the documented limit of 20,000 concepts.

The concepts are the commonest words and word pairs in the two corpora, and are encoded with an empty cache. The second
model also has a walk over the tag corpus.
"""

import json
import os
import re
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.support.harness import at_most, check, data_folder, finish, run_command
from gpu_hcp.labels import as_vocabulary

CONCEPTS, PHOTOS = 20_000, 64


def main() -> None:
    data, figures = data_folder(), {}
    corpora = " ".join((data / "context" / name).read_text().lower() for name in ("flickr-tags.txt", "wikipedia.txt"))
    counts = Counter(re.findall(r"[a-z]{3,}", corpora) + re.findall(r"[a-z]{4,} [a-z]{4,}", corpora))
    words = [word for word, _ in counts.most_common(CONCEPTS)]
    check(len(as_vocabulary(words).concepts) == CONCEPTS, "enough distinct words")
    photos = sorted((data / "everyday/images").iterdir())[:PHOTOS]
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["XDG_CACHE_HOME"] = Path(name), f"{name}/cache"
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        (folder / "words.txt").write_text("\n".join(words))
        for kind, options in (("words", []), ("walk", ["--tag-corpus", data / "context/flickr-tags.txt"])):
            model, index = folder / f"{kind}.h5", folder / f"{kind}.idx"
            train = "train", "--method", "zero-shot", "--vocabulary", folder / "words.txt", *options, "--out", model
            runs = {
                "train": run_command(*train),
                "index": run_command("index", *photos, "--model", model, "--out", index),
                "search": run_command("search", index, "--like", photos[7]),
            }
            check(json.loads(runs["train"].out)["concepts"] == CONCEPTS, "every concept")
            check(json.loads(runs["search"].out.splitlines()[0])["image"] == str(photos[7]), "the query to come first")
            figures[kind] = {step: {"seconds": run.seconds, "peak_bytes": run.peak_bytes} for step, run in runs.items()}
            figures[kind]["model"] = {"bytes": model.stat().st_size}
    peak = max(each.get("peak_bytes", 0) for steps in figures.values() for each in steps.values())
    finish("many_concepts", figures, [at_most("GB", peak / 1e9, 2.5)], peers=("openvino",))


if __name__ == "__main__":
    main()
