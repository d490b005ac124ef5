"""Measures zero-shot tags on the test splits: each preset, 8 bits against float32, boxes, and ``rescore``."""

import os
from unittest import mock

import numpy as np

import gpu_hcp
from benchmarks.support.harness import at_least, at_most, data_folder, finish
from gpu_hcp.backbones.registry import PRESETS
from gpu_hcp.core.metrics import mean_average_precision
from gpu_hcp.features.names import REGIONS
from gpu_hcp.labels import Labels, Words, read_labels
from gpu_hcp.readers import Source


def zero_shot(words: Words | None, preset: str = "balanced") -> gpu_hcp.Model:
    return gpu_hcp.train(method="zero-shot", vocabulary=words, preset=preset, device="cpu")


def judged(scores: np.ndarray, thresholds: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return the mAP, and the metrics of the confident tags as ``evaluate --confident`` computes them."""
    confident = scores >= thresholds
    hits = (confident & truth).sum()
    rates = {
        "precision": hits / confident.sum(),
        "recall": hits / truth.sum(),
        "f1": 2 * hits / (confident.sum() + truth.sum()),
    }
    return {"map": mean_average_precision(scores, truth), **rates}


def measure(model: gpu_hcp.Model, labels: Labels) -> dict[str, dict[str, float]]:
    batches = list(model.score_batches([Source.of_file(image.path) for image in labels.images], regions=REGIONS))
    scores, embeddings, codes = (
        np.concatenate([getattr(batch, name) for batch in batches]) for name in ("scores", "embedding", "code")
    )
    rescored = model.score_embeddings(embeddings, codes=codes)["scores"]
    truth = labels.matrix(model.concepts)
    return {"photos": judged(scores, model.thresholds, truth), "rescored": judged(rescored, model.thresholds, truth)}


def default_tags(labels: Labels) -> dict[str, float]:
    """Measure ``person`` among the built-in words' confident tags, and the boxes of the correct tags."""
    annotations = list(zero_shot(None).annotate([image.path for image in labels.images], confident=True, boxes=True))
    predicted, truth = np.array(["person" in dict(each.tags) for each in annotations]), labels.matrix(["person"])[:, 0]
    overlaps = [
        max(overlap(box, true[1:]) for true in image.boxes if true.concept == tag.concept)
        for image, annotation in zip(labels.images, annotations, strict=True)
        for tag, box in zip(annotation.tags, annotation.boxes, strict=True)
        if tag.concept in {true.concept for true in image.boxes}
    ]
    return {
        "person_precision": (predicted & truth).sum() / predicted.sum(),
        "person_recall": (predicted & truth).sum() / truth.sum(),
        "confident_tags_a_photo": np.mean([len(each.tags) for each in annotations]),
        "box_mean_iou": np.mean(overlaps),
        "box_iou_over_half": np.mean(np.greater(overlaps, 0.5)),
    }


def overlap(box: tuple[int, ...], corners: tuple[float, ...]) -> float:
    """Return the IoU of a ``box`` (x, y, width, height) and one given by its ``corners``."""
    near, far = np.array([box[:2], corners[:2]]), np.array([np.add(box[:2], box[2:]), corners[2:]])
    shared = (far.min(0) - near.max(0)).clip(0).prod()
    return shared / ((far - near).prod(1).sum() - shared)


def main() -> None:
    data, figures = data_folder(), {}
    for name, file in (("everyday", "everyday/test.json"), ("osr", "osr/test.json"), ("corel5k", "corel5k/test.csv")):
        labels = read_labels(data / file)
        words = data / "everyday/words.txt" if name == "everyday" else labels.concepts
        presets = PRESETS if name == "everyday" else ("balanced", "fast")
        figures[name] = {preset: measure(zero_shot(words, preset), labels) for preset in presets}
        if name == "everyday":
            figures["built_in_words"] = default_tags(labels)
            with mock.patch.dict(os.environ, GPU_HCP_DTYPE="float32"):
                figures[name]["float32"] = measure(zero_shot(words), labels)
    everyday = {name: each["photos"] for name, each in figures["everyday"].items()}
    targets = [
        at_least("everyday, mAP", everyday["balanced"]["map"], 0.80),
        at_least("everyday, accurate, mAP", everyday["accurate"]["map"], 0.85),
        at_least("everyday, fast, mAP", everyday["fast"]["map"], 0.70),
        at_least("everyday, F1 of the confident tags", everyday["balanced"]["f1"], 0.65),
        at_least("person, precision", figures["built_in_words"]["person_precision"], 0.85),
        at_least("person, recall", figures["built_in_words"]["person_recall"], 0.90),
        at_least("OSR, mAP", figures["osr"]["balanced"]["photos"]["map"], 0.70),
        at_most("mAP from float32's", abs(everyday["balanced"]["map"] - everyday["float32"]["map"]), 0.005),
    ]
    for name in ("everyday", "osr", "corel5k"):
        fresh, rescored = (figures[name]["balanced"][how]["map"] for how in ("photos", "rescored"))
        targets.append(at_most(f"{name}, mAP after a rescore from the photos'", abs(fresh - rescored), 0.01))
    finish("zero_shot", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
