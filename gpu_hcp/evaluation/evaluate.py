"""The public call ``gpu_hcp.evaluate``, which measures tagging or retrieval on labelled photos."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.evaluation.annotation import measure_confident, measure_tags
from gpu_hcp.evaluation.predictions import from_arff, from_file, from_photos
from gpu_hcp.evaluation.retrieval import RELEVANCES, measure_retrieval
from gpu_hcp.labels import Skipped, Vocabulary, read_labels
from gpu_hcp.labels.arff import check_split, is_arff
from gpu_hcp.labels.in_memory import LabelSource, is_path, name_of
from gpu_hcp.labels.vocabulary import with_parents
from gpu_hcp.model.model import Model, check_choice, check_top
from gpu_hcp.readers import LoaderOptions
from gpu_hcp.search.distances import METRICS, check_embeddings
from gpu_hcp.tagging.everyday import everyday

TASKS = ("annotation", "retrieval")


@dataclass(frozen=True)
class Evaluation:
    """The result of ``evaluate``.

    Attributes:
        metrics: The fields that ``gpu-hcp evaluate`` prints.
        skipped: The labels and photos that could not be used, each with the reason.
        by_concept: For each concept that is true or predicted anywhere, a dict of ``concept``, ``images``,
            ``predicted``, ``precision``, ``recall`` and ``average_precision``. It is empty for retrieval.
        mistakes: For up to 48 photos with the worst tags, a dict of ``image``, ``tags`` and ``truth``. It is empty for
            retrieval.
    """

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
    """Measure how well a model, or a file of scores from any classifier, tags or retrieves labelled photos.

    Args:
        labels: The true labels: a file, folder or URL, a dict from photos to concepts, a DataFrame or an Arrow table.
        model: The model to measure. It may be left out only to measure the tags in ``scores``, unrefined.
        scores: A JSON Lines, CSV or Parquet file of predictions, as ``gpu-hcp annotate`` writes. They are measured
            instead of the model's own, and no photo is decoded.
        images: The photos' folder, if it is not in a usual place beside the labels.
        task: ``annotation`` measures tags. ``retrieval`` uses each photo as a query against all the others.
        top: How many tags are predicted for each photo.
        confident: Also measure the tags that reach the model's thresholds.
        refine: How context refines the scores: ``none``, ``walk`` or ``learned``. The default is the model's own
            setting, or ``walk`` if both ``scores`` and a model are given.
        metric: The distance for retrieval: ``emd``, ``sinkhorn``, ``l1``, ``cosine`` or ``fused``. With ``scores``,
            only the first two are possible.
        relevance: What makes a retrieved photo relevant: shared ``tags``, or the same ``category``, which is the first
            word of its file name or else its folder. ``auto`` uses categories if the file names clearly have them.
        unlisted: Whether a concept that a photo's labels omit is ``absent`` or ``unknown``. The default is ``unknown``
            for keywords, and ``absent`` otherwise.
        split: The split to read, if the data set has splits. The default is the validation or test split.
        tag_separator: The text between the tags in a table's cell.
        strict: Raise an error for a bad label or photo, instead of skipping it.
        batch_size: How many photos are scored at once. The default depends on the device.
        workers: How many processes read and decode photos.
        progress: Show a progress bar.

    Returns:
        An ``Evaluation`` with ``metrics``, ``by_concept``, ``mistakes`` and ``skipped``.

    Raises:
        UsageError: An option has an unknown value, or options do not go together.
        InputError: The labels, scores or photos cannot be used, or the labels have none of the predicted concepts.

    Example:
        >>> model = gpu_hcp.Model.load("scenes.h5")
        >>> evaluation = gpu_hcp.evaluate("labels.json", model, top=3)
        >>> 0 <= evaluation.metrics["precision"] <= 1
        True
        >>> list(evaluation.by_concept[0])
        ['concept', 'images', 'predicted', 'precision', 'recall', 'average_precision']
    """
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
        check_split(labels, split)
        predictions = from_arff(labels, model, refine, strict)
    else:
        photos = scores is None or images is not None
        labelled = read_labels(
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
        if model is not None and model.record.label_kinds:  # Add broader concepts, as was done for the training labels.
            labelled = with_parents(labelled, model.record.label_kinds)
        if labelled.unlisted == "unknown":
            facts = {"left_out": labelled.left_out, "precision_is_lower_bound": True}
        if labelled.split:
            facts["split"] = labelled.split
        if scores is not None:
            refine = refine or ("none" if model is None else "walk")
            predictions = from_file(labelled, scores, model, refine == "walk", strict)
        elif model is not None:
            predictions = from_photos(labelled, model, refine, strict, LoaderOptions(batch_size, workers, progress))
    if not refine and model is not None:
        refine = model.record.refine
    facts |= {"refine": refine or None, "skipped": len(predictions.skipped)}

    if model is not None and task == "retrieval":
        figures = measure_retrieval(predictions, model.ground, metric, relevance, model.device_name)
        return Evaluation(figures | facts, predictions.skipped)
    if not {tag for tags in predictions.tags for tag in tags} & set(predictions.concepts):
        raise InputError(
            f"no concept in {name_of(labels)} is one that is predicted. Give labels with the same concepts"
        )
    trained = None
    if model is not None:
        # A method that needs examples is not measured on a concept that had none in training.
        can_score_by_name = model.record.method in ("zero-shot", "linear")
        trained = np.ones(len(model.concepts), bool) if can_score_by_name else model.context.frequency > 0
    figures, by_concept, mistakes = measure_tags(predictions, top, trained)
    if confident and model is not None:
        figures |= measure_confident(predictions, model.thresholds)
    return Evaluation(figures | facts, predictions.skipped, by_concept, mistakes)
