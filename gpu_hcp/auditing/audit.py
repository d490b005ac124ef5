"""The public call ``gpu_hcp.audit``, which lists the labels that are likely missing or wrong."""

import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np

from gpu_hcp.auditing.parts import parts_of
from gpu_hcp.auditing.results import Audit, Finding
from gpu_hcp.collection import Index
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.store import ABSENT
from gpu_hcp.labels import LabelledImage, Labels, Vocabulary, Words, read_labels
from gpu_hcp.labels.arff import is_arff
from gpu_hcp.labels.in_memory import LabelSource, is_path, name_of
from gpu_hcp.labels.vocabulary import with_parents
from gpu_hcp.readers import LoaderOptions, Source
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.training.from_words import users_words

LIKELY = 0.5
"""Without ``top``, findings above this score are listed."""


def audit(
    labels: LabelSource,
    *,
    index: StrPath | Index,
    top: int | None = None,
    images: StrPath | None = None,
    vocabulary: Words | None = None,
    unlisted: str | None = None,
    split: str | None = None,
    tag_separator: str | None = None,
    strict: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Audit:
    """List the labels that are likely missing or wrong, the likeliest error first. No file is changed.

    The arguments are the options of ``gpu-hcp audit``.

    Args:
        labels: A file or folder of labels, a dict from photos to their concepts, or a pandas DataFrame or Arrow table
            with the columns of a CSV label file.
        index: An ``Index`` or its folder. Its stored embeddings are used, and only the photos that it lacks are read.
        top: The number of findings to return. By default, all with a score above 0.5.
        images: The folder that the labels' paths start from.
        vocabulary: The concepts to check, as a file or a list of names. A label's broader concepts and synonyms in it
            are never reported as missing.
        unlisted: What it means that a photo's labels lack a concept: ``"absent"``, or ``"unknown"``, with which no
            label is reported as missing. The default depends on the labels' format.
        split: The split of the labels to check. The default is the training split.
        tag_separator: The text that separates several tags in one table cell.
        strict: Whether a bad label or photo raises an error, instead of being skipped.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        batch_size: The number of photos in a batch, for those that the index lacks.
        workers: The number of processes that decode those.
        progress: Whether to show progress bars.

    Returns:
        A list of ``Finding``, each with an ``image``, a ``concept``, a ``problem`` and a ``score``. The list's
        ``images`` counts the photos that were checked, and its ``skipped`` has the labels and photos that could not be
        used, as ``(item, reason)`` pairs.

    Raises:
        UsageError: A value is unknown, or the index stores no embeddings.
        InputError: The labels cannot be used, or cover fewer than 10 different photos. With ``strict``, one bad label
            or photo is enough.
        StorageError: The index cannot be read.
        DeviceError: The device cannot be used.

    Example:
        >>> findings = gpu_hcp.audit("labels.json", index="photos.idx", top=3)
        >>> len(findings), findings.images
        (3, 60)
        >>> findings[0].problem in ("missing", "doubtful")
        True
    """
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 1):
        raise UsageError(f"top must be a whole number of 1 or more, not {top!r}")
    if is_path(labels) and is_arff(labels):
        raise UsageError(f"{labels} holds ready-made blobs and no photos. Give the labels of photos")
    opened = Index.open(index, device, verify=False) if isinstance(index, str | os.PathLike) else index
    if opened.model.spec is None:
        record = opened.model.record
        raise UsageError(
            f"the index's {record.method} model on {record.features} features has no embeddings. "
            "Index the photos with the default model"
        )
    words = users_words(vocabulary, None) or Vocabulary()
    labelled = read_labels(
        labels,
        images,
        strict=strict,
        unlisted=unlisted,
        split=split,
        tag_separator=tag_separator,
        known=lambda: [everyday(), words],
        limited=not words.concepts,
        elsewhere=opened.paths_like,
    )
    if words.concepts:
        labelled = _within(labelled, words)
        if not labelled.concepts:
            raise InputError(f"no concept of the vocabulary occurs in {name_of(labels)}. Check their spelling")

    # This imports torch, which takes seconds, so errors in the labels are reported first.
    from gpu_hcp.auditing.scoring import PartScorer

    scorer = PartScorer(opened, words, device, strict, LoaderOptions(batch_size, workers, progress))
    findings, checked, skipped = list[Finding](), 0, list(labelled.skipped)
    with progress_bar("auditing", len(labelled.images), progress) as bar:
        for positions in parts_of([image.concepts for image in labelled.images]):
            part = scorer.score([labelled.images[position] for position in positions.tolist()])
            errors = part.errors * part.given if labelled.unlisted == "unknown" else part.errors
            findings += _findings(part.images, part.concepts, errors, top, opened.listings)
            findings = sorted(findings, key=lambda each: (-each.score, each.image, each.concept))[:top]
            checked += len(part.images)
            skipped += part.skipped
            bar.update(len(positions))
    return Audit(findings, checked, skipped, labelled.split)


def _within(labelled: Labels, words: Vocabulary) -> Labels:
    """Keep only the vocabulary's concepts. One that a photo's labels imply counts as neither present nor absent."""
    wanted, images = set(words.concepts), []
    for image, completed in zip(labelled.images, with_parents(labelled, words).images, strict=True):
        implied = tuple(concept for concept in completed.concepts if concept not in image.concepts)
        concepts = tuple(concept for concept in image.concepts if concept in wanted)
        images.append(replace(image, concepts=concepts, unsure=image.unsure + implied))
    return replace(labelled, images=images, concepts=sorted(wanted.intersection(labelled.concepts)))


def _findings(
    images: list[LabelledImage], concepts: list[str], errors: np.ndarray, top: int | None, listings: Listings
) -> Iterator[Finding]:
    """Yield the likely errors, or the ``top`` likeliest and any ties, from their probabilities [n, V]."""
    least = np.nextafter(LIKELY, 1) if top is None else np.sort(errors, None)[-top:].min(initial=1)
    for row, column in np.argwhere((errors >= least) & (errors > 0)).tolist():
        image, concept = images[row], concepts[column]
        yield Finding(
            _name_of(Source.of_file(image.path, listings)),
            concept,
            "doubtful" if concept in image.concepts else "missing",
            float(f"{errors[row, column]:.6g}"),
            image.concepts,
        )


def _name_of(source: Source) -> str:
    """Return the photo's absolute path. A name that is no file's is the key of a row, and stays as it is."""
    return source.name if source.name == source.location or source.stamp() == ABSENT else source.location
