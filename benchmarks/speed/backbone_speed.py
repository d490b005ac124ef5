"""Folder to tags with SigLIP on the CPU, beside its bare forward pass and a stock transformers script.

The bare pass is transformers' own, on ready-made tensors, in our number format and at its best batch size.
The stock script is the documented one: open with Pillow, run the processor, and the model in float32.
"""

import tempfile
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

import gpu_hcp
from benchmarks.support.altered_photos import write_copies
from benchmarks.support.harness import at_least, check, finish, race
from gpu_hcp.io.labels.everyday import EVERYDAY
from gpu_hcp.methods.embedding.prompts import concept_embeddings
from gpu_hcp.runtimes.checkpoint import BUILT_IN
from gpu_hcp.runtimes.network import compute_dtype

PHOTOS, LARGE_PHOTOS, BATCH = 64, 32, 16


@torch.inference_mode()
def main() -> None:
    (name, revision), dtype = BUILT_IN["siglip"], compute_dtype("cpu")
    model = gpu_hcp.train(method="zero-shot", device="cpu")
    texts = concept_embeddings(model.pipeline.extractor, EVERYDAY).float()
    processor = AutoProcessor.from_pretrained(name, revision=revision)
    stock, bare = (AutoModel.from_pretrained(name, revision=revision, dtype=kind) for kind in (torch.float32, dtype))
    values = torch.randn(PHOTOS, 3, 224, 224).to(dtype)

    def script(folder: Path, network: torch.nn.Module) -> list[list[str]]:
        paths, tags = sorted(folder.rglob("*.jpg")), []
        for start in range(0, len(paths), BATCH):
            inputs = processor(
                images=[Image.open(p).convert("RGB") for p in paths[start : start + BATCH]], return_tensors="pt"
            )
            best = (
                (network.get_image_features(**inputs.to(network.dtype)).pooler_output.float() @ texts.T).topk(5).indices
            )
            tags += [[EVERYDAY[concept] for concept in row] for row in best]
        return tags

    def forward(size: int):
        return lambda: [bare.get_image_features(part).pooler_output for part in values.split(size)]

    with tempfile.TemporaryDirectory() as folder:
        small = write_copies(Path(folder, "small"), PHOTOS, (640, 480), grain=4)
        large = write_copies(Path(folder, "large"), LARGE_PHOTOS, (4000, 3000), grain=4)
        pairs = zip(model.annotate(large), script(large, stock), strict=True)
        agreement = sum(len(dict(ours.tags).keys() & theirs) for ours, theirs in pairs) / (5 * LARGE_PHOTOS)
        check(agreement > 0.8, "mostly the stock script's tags")
        runners = {"ours": lambda: list(model.annotate(small))} | {
            f"bare, {n} at once": forward(n) for n in (8, 16, 32)
        }
        rates = {key: PHOTOS / times["median"] for key, times in race(runners, rounds=3).items()}
        runners = {
            "ours": lambda: list(model.annotate(large)),
            "stock": lambda: script(large, stock),
            "stock in our format": lambda: script(large, bare),
        }
        on_large = {key: LARGE_PHOTOS / times["median"] for key, times in race(runners, rounds=3).items()}
    figures = {
        "dtype": str(dtype),
        "640x480_per_second": rates,
        "12_megapixel_per_second": on_large,
        "agreement": agreement,
    }
    targets = [
        at_least("share of the bare pass's rate", rates["ours"] / max(v for k, v in rates.items() if k != "ours"), 0.9),
        at_least("speed over the stock script", on_large["ours"] / on_large["stock"], 2.5),
    ]
    finish("backbone_speed", figures, targets, peers=("transformers",))


if __name__ == "__main__":
    main()
