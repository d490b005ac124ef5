"""``gpu_hcp.train``: from label files, or from words alone, to a model."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.io.files import StrPath
from gpu_hcp.io.labels import (
    Labels,
    check_box_frame,
    read_labels,
    read_tag_corpus,
    read_text_corpus,
    read_vocabulary,
)
from gpu_hcp.io.labels.arff import is_arff, read_arff
from gpu_hcp.io.labels.everyday import EVERYDAY
from gpu_hcp.io.labels.records import tag_matrix
from gpu_hcp.methods.feature_names import READY_MADE, extractor_class
from gpu_hcp.methods.feng_bhanu.context import check_refinement
from gpu_hcp.methods.method_names import METHODS, paired
from gpu_hcp.model.model import Model

ZERO_SHOT_PHOTOS = 1000
"""Enough to calibrate a scorer that learns nothing from them."""


def train(
    labels: StrPath | None = None,
    *,
    images: StrPath | None = None,
    method: str | None = None,
    features: str | None = None,
    refine: str | None = None,
    levels: bool = True,
    vocabulary: StrPath | None = None,
    tag_corpus: StrPath | None = None,
    text_corpus: StrPath | None = None,
    unlisted: str | None = None,
    box_frame: str = "upright",
    seed: int = 0,
    strict: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Model:
    """The arguments are the options of ``gpu-hcp train``. What could not be used is in ``model.skipped``."""
    ready_made = labels is not None and is_arff(labels)
    if ready_made and features not in (None, "blobs"):
        raise UsageError(f"{labels} holds ready-made blobs and no photos. Leave out --features")
    method, features = paired(method, "blobs" if ready_made else features)
    check_box_frame(box_frame)
    if refine is not None:
        check_refinement(refine)
    if not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise UsageError(f"the seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
    needs_photos = method != "zero-shot" or images is not None
    if labels is None and needs_photos:
        raise UsageError("give LABELS to learn from, or --method zero-shot without --images to use words alone")
    if refine == "learned" and not needs_photos:
        raise UsageError("--refine learned needs labelled photos. Give LABELS and --images, or use walk")
    if refine == "walk" and not (labels or tag_corpus or text_corpus):
        raise UsageError("--refine walk needs concepts that occur together. Give LABELS or --tag-corpus")

    # Every text file is read before the photos, so that a fault in one shows at once.
    tag_lists = None if tag_corpus is None else read_tag_corpus(tag_corpus)
    if text_corpus is not None:
        for _ in read_text_corpus(text_corpus):
            pass
    concepts = None if vocabulary is None or ready_made else read_vocabulary(vocabulary)
    read = Labels([], list(EVERYDAY))
    if labels is not None and not ready_made:
        read = read_labels(
            labels, images, strict=strict, photos=needs_photos, unlisted=unlisted, limited=concepts is None
        )
        if concepts and not set(concepts) & set(read.concepts):
            raise InputError(f"no concept of {vocabulary} occurs in {labels}. Check their spelling")
    concepts = concepts or read.concepts

    from gpu_hcp.methods.scorer import Options
    from gpu_hcp.model.examples import PhotoReader, ready_made_examples
    from gpu_hcp.model.fitting import fit_tree

    resolved, more_tags = resolve_device(device), None
    facts = {"unlisted": read.unlisted, "left_out": read.left_out}
    if labels is not None and ready_made:
        table = read_arff(labels, vocabulary, strict=strict)
        examples, skipped, features = ready_made_examples(table, resolved), table.skipped, READY_MADE
        facts["blob_names"] = table.blob_names
    else:
        if method == "zero-shot":
            read, more_tags = _split_off_tags(read, concepts, ZERO_SHOT_PHOTOS * needs_photos, int(seed))
            if labels is None and tag_lists:
                more_tags, tag_lists = tag_matrix(tag_lists, concepts), None
        reader = PhotoReader(read, resolved, int(seed), strict, batch_size, workers, progress, box_frame)
        regional = METHODS[method].regional
        extractor = extractor_class(features).fit(features, reader.sample, regional, resolved, int(seed))
        if method == "zero-shot" and not getattr(extractor, "reads_text", False):
            raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip, not {features}")
        examples, unreadable = reader.examples(concepts, extractor, regional)
        skipped = read.skipped + unreadable
    tree = fit_tree(
        examples,
        method,
        features,
        refine,
        Options(int(seed), levels),
        more_tags=more_tags,
        tag_corpus=tag_lists,
        text_corpus=None if text_corpus is None else read_text_corpus(text_corpus),
        progress=progress,
    )
    model = Model(tree | facts, device, extractor=examples.extractor)
    model.skipped = skipped
    return model


def _split_off_tags(labels: Labels, concepts: list[str], photos: int, seed: int) -> tuple[Labels, np.ndarray]:
    """A sample of the photos, and the tags [k, V] of all the others."""
    chosen = np.sort(np.random.default_rng(seed).permutation(len(labels.images))[:photos])
    sample = replace(labels, images=[labels.images[row] for row in chosen])
    return sample, np.delete(labels.matrix(concepts), chosen, 0)
