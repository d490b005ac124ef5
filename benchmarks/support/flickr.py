"""Flickr8k's captions, and a cached index of its test photos."""

import json

import gpu_hcp
from benchmarks.support.harness import CACHE, data_folder


def flickr_captions(split: str) -> dict[str, dict[str, list[str]]]:
    """Return the captions of each photo's path, by language."""
    folder = data_folder() / "flickr8k"
    records = map(json.loads, (folder / f"{split}.jsonl").read_text("utf-8").splitlines())
    return {str(folder / record.pop("image")): record for record in records}


def flickr_index() -> gpu_hcp.Index:
    """Return an index of the test photos, made with today's default model."""
    model = gpu_hcp.train(method="zero-shot", device="cpu")
    if not (folder := CACHE / f"flickr8k-{model.fingerprint[:8]}.idx").exists():
        CACHE.mkdir(exist_ok=True)
        gpu_hcp.Index.create(folder, model)
    index = gpu_hcp.Index.open(folder, "cpu")
    index.update(list(flickr_captions("test")))
    return index
