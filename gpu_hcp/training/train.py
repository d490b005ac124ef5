"""``gpu_hcp.train``: from labels, or from words alone, to a model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

import gpu_hcp
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.stages import Stage, stages_of_a_model
from gpu_hcp.features.names import METHODS, READY_MADE, family, paired
from gpu_hcp.labels import (
    Labels,
    Vocabulary,
    Words,
    as_vocabulary,
    check_box_frame,
    read_labels,
    read_tag_corpus,
    read_text_corpus,
)
from gpu_hcp.labels.arff import check_whole, is_arff, read_arff
from gpu_hcp.labels.in_memory import LabelSource, is_path, name_of
from gpu_hcp.labels.vocabulary import with_parents
from gpu_hcp.model.factories import fitted_extractor, takes_patches
from gpu_hcp.model.model import Model
from gpu_hcp.readers import LoaderOptions
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.self_training import SAMPLE_PHOTOS
from gpu_hcp.training.from_words import check_reads_text, from_words, vocabulary_of, with_self_training, with_words
from gpu_hcp.training.recipe import Recipe

if TYPE_CHECKING:
    from gpu_hcp.training.from_index import EmbeddingSource

ZERO_SHOT_PHOTOS = 1000
"""Enough to calibrate a scorer that learns nothing from them."""
_MOST_SCORES = 20_000_000
_TRAINING_STAGES = {"exemplar": [Stage.EXEMPLAR_TRAINING], "apriori": [Stage.SUPPORT_COUNTING]}


def train(
    labels: LabelSource | None = None,
    *,
    images: StrPath | None = None,
    index: "StrPath | EmbeddingSource | None" = None,
    method: str | None = None,
    features: str | None = None,
    preset: str | None = None,
    refine: str | None = None,
    alpha: float | None = None,
    eta: Sequence[float] | None = None,
    ground_distance: str = "auto",
    levels: bool = True,
    vocabulary: Words | None = None,
    add: Words | None = None,
    keep_general: bool = False,
    tag_corpus: StrPath | None = None,
    text_corpus: StrPath | None = None,
    unlisted: str | None = None,
    split: str | None = None,
    tag_separator: str | None = None,
    box_frame: str = "upright",
    seed: int = 0,
    strict: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Model:
    """The arguments are the options of ``gpu-hcp train``. What could not be used is in ``model.skipped``."""
    ready_made = is_path(labels) and is_arff(labels)
    if ready_made and (features not in (None, "blobs") or preset):
        raise UsageError(f"{labels} holds ready-made blobs and no photos. Leave out --features and --preset")
    if index is not None and (ready_made or (labels is None and (method != "zero-shot" or tag_corpus or text_corpus))):
        raise UsageError("--index needs LABELS of photos, or else --method zero-shot and no corpus")
    holder = None if index is None else _opened(index, method, features, preset, device)
    if holder is not None:
        features, preset = holder.model.record.features, None
    method, features = paired(method, "blobs" if ready_made else features, preset)
    if (keep_general or add is not None) and (METHODS[method].regional or family(features) != "backbone"):
        raise UsageError("--keep-general and --add need a linear or zero-shot model on a backbone that reads text")
    check_box_frame(box_frame)
    # With no labels, a corpus's tag lists take their place.
    sources = text_corpus is not None, tag_corpus is not None, labels is not None or tag_corpus is not None
    recipe = Recipe(method, features, refine, alpha, eta, ground_distance).checked(*sources)
    if refine is not None:
        from gpu_hcp.papers.feng_bhanu.context import check_refinement

        check_refinement(refine)
    if not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise UsageError(f"the seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
    needs_photos = method != "zero-shot" or images is not None or (holder is not None and labels is not None)
    if labels is None and needs_photos:
        raise UsageError("give LABELS to learn from, or --method zero-shot without --images to use words alone")
    if labels is None and (split is not None or tag_separator is not None):
        raise UsageError("--split and --tag-separator say how to read LABELS. Give LABELS, or leave them out")
    if refine == "learned" and not needs_photos:
        raise UsageError("--refine learned needs labelled photos. Give LABELS and --images, or use walk")
    if refine == "walk" and labels is None and not (tag_corpus or text_corpus):
        raise UsageError("--refine walk needs concepts that occur together. Give LABELS or --tag-corpus")

    # Every text file is read before the photos, so that a fault in one shows at once.
    tag_lists = None if tag_corpus is None else read_tag_corpus(tag_corpus)
    if text_corpus is not None:
        for _ in read_text_corpus(text_corpus):
            pass
    words = None if vocabulary is None or ready_made else as_vocabulary(vocabulary)
    general = None if add is None else as_vocabulary(add)
    if keep_general:
        general = everyday().joined(general or Vocabulary())
    spec = None if holder is None else holder.model.spec
    if spec is None and family(features) == "backbone":
        spec = ModelSpec.named(features, preset)
    if spec and (general or method == "zero-shot"):
        check_reads_text(features, spec)
    if labels is None and general:
        words, general = (words or _default_words(holder)).joined(general), None
    if spec and labels is None and tag_corpus is None and text_corpus is None:
        return _with_no_labels(words, recipe, spec, holder, device, progress)
    on_patches = takes_patches(method, features, spec)
    if ground_distance == "text" and not (spec and spec.reads_text and (on_patches or not METHODS[method].regional)):
        raise UsageError("--ground-distance text needs the concepts' names read, as with a preset. Use network or flat")

    read = Labels([], [])
    if labels is not None and not ready_made:
        read = read_labels(
            labels,
            images,
            strict=strict,
            photos=needs_photos,
            unlisted=unlisted,
            split=split,
            tag_separator=tag_separator,
            known=lambda: [everyday(), words or Vocabulary()],
            limited=not words,
            elsewhere=None if holder is None else holder.paths_like,
        )
        read = with_parents(read, words) if words else read
        if words and not set(words.concepts) & set(read.concepts):
            source = vocabulary if is_path(vocabulary) else "the vocabulary"
            raise InputError(f"no concept of {source} occurs in {name_of(labels)}. Check their spelling")
    words = words or (everyday() if labels is None else Vocabulary(read.concepts))
    if general:
        words.joined(general)  # Too many concepts are refused before any photo is read.

    from gpu_hcp.features.scorer import Options
    from gpu_hcp.training.dataset import PhotoReader, ready_made_examples
    from gpu_hcp.training.fitting import Corpora, fit_record
    from gpu_hcp.training.from_index import held_examples

    regional, own = METHODS[method].regional and not on_patches, _TRAINING_STAGES.get(method.partition("-")[0], [])
    stages = stages_of_a_model(spec is not None, not ready_made and (regional or spec is None))
    resolved, concepts = checked_device(device, stages + own), words.concepts
    more_tags: Sequence[Sequence[str]] = ()
    unsure: Sequence[Sequence[str]] = ()
    kinds, blob_names = words if labels is not None and (words.kinds or words.synonyms) else None, None
    if ready_made:
        check_whole(labels, split)
        table = read_arff(labels, vocabulary, strict=strict)
        examples, skipped, features = ready_made_examples(table, resolved), table.skipped, READY_MADE
        blob_names, words = table.blob_names, Vocabulary(table.concepts)
    else:
        if method == "zero-shot":
            read, more_tags = _split_off_tags(read, ZERO_SHOT_PHOTOS * needs_photos, int(seed))
            if labels is None and tag_lists:
                more_tags, tag_lists = tag_lists, None if eta is None else tag_lists
        reader = PhotoReader(read, resolved, int(seed), strict, LoaderOptions(batch_size, workers, progress), box_frame)
        extractor = fitted_extractor(features, spec, reader.sample, regional, resolved, int(seed), progress)
        if holder is not None and isinstance(extractor, Backbone):
            examples, unreadable = held_examples(reader, holder, concepts, extractor)
        else:
            examples, unreadable = reader.examples(concepts, extractor, regional)
        skipped, failed = read.skipped + unreadable, {item for item, _ in unreadable}
        unsure = [image.unsure for image in read.images if str(image.path) not in failed]
    corpora = Corpora(more_tags, tag_lists, None if text_corpus is None else read_text_corpus(text_corpus))
    record = fit_record(
        examples, recipe._replace(features=features), Options(int(seed), levels, words, progress), corpora, unsure
    )
    record = replace(record, unlisted=read.unlisted, left_out=read.left_out, label_kinds=kinds, blob_names=blob_names)
    model = Model(record, device, extractor=examples.extractor)
    model.skipped = skipped
    return with_words(model, general, progress) if general else model


def _default_words(holder: "EmbeddingSource | None") -> Vocabulary:
    return everyday() if holder is None else vocabulary_of(holder.model.untaught)


def _with_no_labels(
    words: Vocabulary | None,
    recipe: Recipe,
    spec: ModelSpec,
    holder: "EmbeddingSource | None",
    device: str,
    progress: bool,
) -> Model:
    """With an index, its words by default, and the context that its photos give."""
    model = from_words(words or _default_words(holder), recipe.features, spec, device, progress)
    model.record = replace(model.record, ground="flat") if recipe.ground == "flat" else model.record
    if holder is None:
        return model
    sample = holder.sample(min(SAMPLE_PHOTOS, _MOST_SCORES // len(model.concepts)))
    return with_self_training(model, sample["embedding"], sample.get("code"))


def _opened(
    index: "StrPath | EmbeddingSource",
    method: str | None,
    features: str | None,
    preset: str | None,
    device: str,
) -> "EmbeddingSource":
    """Refuses what the index's embeddings cannot give."""
    holder = gpu_hcp.Index.open(index, device, verify=False) if isinstance(index, str | os.PathLike) else index
    model, record = holder.model, holder.model.record
    if model.spec is None:
        raise UsageError(
            f"the index's {record.method} model on {record.features} features has no embeddings. Leave out --index"
        )
    method = paired(method, record.features)[0]
    if METHODS[method].regional and not takes_patches(method, record.features, model.spec):
        raise UsageError(f"{method} needs features that an index does not keep. Leave out --index, or use linear")
    if features not in (None, record.features) or preset not in (None, model.spec.preset):
        made_with = f"--preset {model.spec.preset}" if model.spec.preset else f"--features {record.features}"
        raise UsageError(f"the index was made with {made_with}. Leave out --features and --preset, or --index")
    if model.has_patches and not holder.regions:
        raise UsageError("the index keeps no regions, which training needs. Leave out --index, or rescore --regions")
    return holder


def _split_off_tags(labels: Labels, photos: int, seed: int) -> tuple[Labels, list[tuple[str, ...]]]:
    """A sample of the photos, and the tags of all the others."""
    chosen = np.sort(np.random.default_rng(seed).permutation(len(labels.images))[:photos])
    sample = replace(labels, images=[labels.images[row] for row in chosen])
    return sample, [labels.images[row].concepts for row in np.delete(np.arange(len(labels.images)), chosen)]
