"""``gpu_hcp.evaluate``"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.evaluation.annotation import judge_confident, judge_tags
from gpu_hcp.evaluation.predictions import from_arff, from_file, from_photos
from gpu_hcp.evaluation.retrieval import RELEVANCES, judge_search
from gpu_hcp.labels import Skipped, Vocabulary, read_labels
from gpu_hcp.labels.arff import check_whole, is_arff
from gpu_hcp.labels.in_memory import LabelSource, is_path, name_of
from gpu_hcp.labels.vocabulary import with_parents
from gpu_hcp.model.model import Model, check_choice, check_top
from gpu_hcp.readers import LoaderOptions
from gpu_hcp.search.distances import METRICS, check_embeddings
from gpu_hcp.tagging.everyday import everyday

TASKS = ("annotation", "retrieval")


@dataclass(frozen=True)
class Evaluation:
    """``metrics`` is what the command prints. ``by_concept`` and ``mistakes`` are empty for retrieval."""

    metrics: dict[str, Any]
    skipped: list[Skipped]
    by_concept: list[dict[str, Any]] = field(default_factory=list)
    mistakes: list[dict[str, Any]] = field(default_factory=list)


def evaluate(
    labels: LabelSource,
    model: Model | None = None,
    *,
    scores: StrPath | None = None,
    images: StrPath | None = None,
    task: str = "annotation",
    top: int = 5,
    confident: bool = False,
    refine: str | None = None,
    metric: str = "emd",
    relevance: str = "auto",
    unlisted: str | None = None,
    split: str | None = None,
    tag_separator: str | None = None,
    strict: bool = False,
    batch_size: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Evaluation:
    """The arguments are the options of ``gpu-hcp evaluate``."""
    check_top(top)
    check_choice("task", task, TASKS)
    check_choice("metric", metric, METRICS)
    check_choice("relevance", relevance, RELEVANCES)
    if model is None and (scores is None or task == "retrieval" or refine not in (None, "none")):
        raise UsageError("give --model. Without one, only the tags in --scores can be measured, as they are")
    if scores is not None and (refine not in (None, "none", "walk") or metric not in ("emd", "sinkhorn")):
        raise UsageError("--scores takes --refine none or walk, and --metric emd or sinkhorn")
    if confident and (task == "retrieval" or scores is not None):
        raise UsageError("--confident measures a model's own tags at its thresholds. Leave out --scores and --task")
    if model is not None:
        check_embeddings(metric, model.embedding_space)

    facts: dict[str, Any] = {}
    if model is not None and scores is None and is_path(labels) and is_arff(labels):
        check_whole(labels, split)
        predictions = from_arff(labels, model, refine, strict)
    else:
        photos = scores is None or images is not None
        read = read_labels(
            labels,
            images,
            strict=strict,
            photos=photos,
            unlisted=unlisted,
            split=split,
            held_out=True,
            tag_separator=tag_separator,
            known=lambda: [everyday(), Vocabulary(model.concepts if model else [])],
            limited=False,
        )
        if model is not None and model.record.label_kinds:  # As its training labels were.
            read = with_parents(read, model.record.label_kinds)
        if read.unlisted == "unknown":
            facts = {"left_out": read.left_out, "precision_is_lower_bound": True}
        if read.split:
            facts["split"] = read.split
        if scores is not None:
            refine = refine or ("none" if model is None else "walk")
            predictions = from_file(read, scores, model, refine == "walk", strict)
        elif model is not None:
            predictions = from_photos(read, model, refine, strict, LoaderOptions(batch_size, workers, progress))
    facts |= {"refine": refine or (model and model.record.refine), "skipped": len(predictions.skipped)}

    if model is not None and task == "retrieval":
        figures = judge_search(predictions, model.ground, metric, relevance, model.device_name)
        return Evaluation(figures | facts, predictions.skipped)
    if not {tag for tags in predictions.tags for tag in tags} & set(predictions.concepts):
        raise InputError(
            f"no concept in {name_of(labels)} is one that is predicted. Give labels with the same concepts"
        )
    trained = None
    if model is not None:
        # A word that training never saw is no failure of a method that needs examples.
        by_name = model.record.method in ("zero-shot", "linear")
        trained = np.ones(len(model.concepts), bool) if by_name else model.context.frequency > 0
    figures, by_concept, mistakes = judge_tags(predictions, top, trained)
    if confident and model is not None:
        figures |= judge_confident(predictions, model.thresholds)
    return Evaluation(figures | facts, predictions.skipped, by_concept, mistakes)
