"""The public call ``gpu_hcp.train``, which makes a model from labels or from words alone."""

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
    check_box_frame,
    read_labels,
    read_tag_corpus,
    read_text_corpus,
)
from gpu_hcp.labels.arff import check_split, is_arff, read_arff
from gpu_hcp.labels.in_memory import LabelSource, is_path, name_of
from gpu_hcp.labels.vocabulary import with_parents
from gpu_hcp.model.factories import fitted_extractor, takes_patches
from gpu_hcp.model.model import Model
from gpu_hcp.readers import LoaderOptions
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.everyday.languages import checked_language, with_language
from gpu_hcp.tagging.word_choice import WordChoice
from gpu_hcp.training.from_words import (
    WordChanges,
    check_has_text_encoder,
    from_words,
    users_words,
    with_self_training,
    with_words,
)
from gpu_hcp.training.recipe import Recipe
from gpu_hcp.training.stored_words import choice_of

if TYPE_CHECKING:
    from gpu_hcp.training.from_index import EmbeddingSource

ZERO_SHOT_PHOTOS = 1000
"""The most photos that zero-shot training reads. They serve only to calibrate, for which this is enough."""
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
    drop: Words | None = None,
    language: str | None = None,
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
    """Train a model from labelled photos, or build one from words alone.

    The arguments are the options of ``gpu-hcp train``.

    Args:
        labels: A file or folder of labels, a dict from photos to their concepts, or a pandas DataFrame or Arrow table
            with the columns of a CSV label file. Only ``method="zero-shot"`` works without labels.
        images: The folder that the labels' paths start from. A zero-shot model reads photos, up to 1,000 for
            calibration, only if this or ``index`` is given.
        index: An ``Index`` or its folder. Its backbone and stored embeddings are used, and only the photos that it
            lacks are read. With ``method="zero-shot"`` and no labels, the model self-trains on the index's photos.
        method: ``"linear"``, ``"zero-shot"``, ``"exemplar-svm"``, ``"generative"``, ``"apriori-conf"`` or
            ``"apriori-dd"``. The default suits the features, and is ``"linear"`` for a backbone.
        features: A backbone such as ``"siglip2"``, or the papers' features such as ``"classic"`` or ``"blobs"``. The
            default suits the method.
        preset: A preset of the backbone, ``"fast"``, ``"balanced"`` or ``"accurate"``, in place of ``features``.
        refine: How context refines the scores: ``"none"``, ``"walk"`` or ``"learned"``. By default, the one that
            validates best.
        alpha: The strength of the random walk, from 0 to below 1. It implies ``refine="walk"``.
        eta: Three weights for the co-occurrence network: those of the text corpus, the tag corpus and the labels.
        ground_distance: The distance between concepts in the earth mover's distance: ``"network"``, ``"text"``,
            ``"flat"`` or ``"auto"``.
        levels: Whether the Apriori methods use level-sensitive matching.
        vocabulary: The concepts, as a file or a list of names. With labels, it selects among their concepts.
        add: More concepts, as a file or a list of names, that are scored by their names alone.
        drop: Concepts to leave out, with their narrower concepts, as a file or a list of names.
        language: The language code of your words, such as ``"de"``. It matters for words such as ``Gift`` and ``pain``.
        keep_general: Whether to add the built-in concepts, scored by their names alone.
        tag_corpus: A file of tag lists, as more evidence of which concepts occur together.
        text_corpus: A file of text documents, for the same purpose.
        unlisted: What it means that a photo's labels lack a concept: ``"absent"`` or ``"unknown"``. The default depends
            on the labels' format.
        split: The split of the labels to use, such as ``"train"``.
        tag_separator: The text that separates several tags in one table cell.
        box_frame: Whether the boxes of a rotated photo refer to its ``"upright"`` or its ``"stored"`` pixels, where its
            declared size does not tell.
        seed: The random seed. On the CPU, the same inputs, settings and seed give the same model.
        strict: Whether a bad label or photo raises an error, instead of being skipped.
        device: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        batch_size: The number of photos in a batch. By default it is chosen for the device.
        workers: The number of processes that decode photos. By default it is chosen for the machine.
        progress: Whether to show progress bars.

    Returns:
        The ``Model``. Its ``skipped`` lists the labels and photos that could not be used, as ``(item, reason)`` pairs.

    Raises:
        UsageError: A value is unknown, or some arguments do not go together.
        InputError: The labels, the vocabulary or a corpus cannot be used, or no photo can be read. With ``strict``, one
            bad label or photo is enough.
        StorageError: The index cannot be read.
        DeviceError: The device cannot be used.

    Example:
        >>> model = gpu_hcp.train({"photos/0.jpg": ["sky", "sea"], "photos/1.jpg": ["sky", "grass"]})
        >>> sorted(model.concepts)
        ['grass', 'sea', 'sky']
        >>> model.save("mine.h5")
        >>> gpu_hcp.train(method="zero-shot", vocabulary=["heron", "egret"]).concepts
        ['heron', 'egret']
    """
    ready_made = is_path(labels) and is_arff(labels)
    if ready_made and (features not in (None, "blobs") or preset):
        raise UsageError(f"{labels} holds ready-made blobs and no photos. Leave out --features and --preset")
    if index is not None and (ready_made or (labels is None and (method != "zero-shot" or tag_corpus or text_corpus))):
        raise UsageError("--index needs LABELS of photos, or else --method zero-shot and no corpus")
    opened = None if index is None else _open_index(index, method, features, preset, device)
    if opened is not None:
        features, preset = opened.model.record.features, None
    method, features = paired(method, "blobs" if ready_made else features, preset)
    if (keep_general or add is not None) and (METHODS[method].regional or family(features) != "backbone"):
        raise UsageError("--keep-general and --add need a linear or zero-shot model on a backbone that reads text")
    check_box_frame(box_frame)
    if language is not None:
        checked_language(language)
        if all(words is None for words in (labels, vocabulary, add, drop)):
            raise UsageError("--language is that of your own words. Give them with --vocabulary, --add or --drop")
    if drop is not None and ready_made:
        raise UsageError(f"--drop does not apply to {labels}. Select its concepts with --vocabulary")
    # With no labels, the tag corpus's lists take their place.
    sources = text_corpus is not None, tag_corpus is not None, labels is not None or tag_corpus is not None
    recipe = Recipe(method, features, refine, alpha, eta, ground_distance).checked(*sources)
    if refine is not None:
        from gpu_hcp.papers.feng_bhanu.context import check_refinement

        check_refinement(refine)
    if not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise UsageError(f"the seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
    needs_photos = method != "zero-shot" or images is not None or (opened is not None and labels is not None)
    if labels is None and needs_photos:
        raise UsageError("give LABELS to learn from, or --method zero-shot without --images to use words alone")
    if labels is None and (split is not None or tag_separator is not None):
        raise UsageError("--split and --tag-separator say how to read LABELS. Give LABELS, or leave them out")
    if refine == "learned" and not needs_photos:
        raise UsageError("--refine learned needs labelled photos. Give LABELS and --images, or use walk")
    if refine == "walk" and labels is None and not (tag_corpus or text_corpus):
        raise UsageError("--refine walk needs concepts that occur together. Give LABELS or --tag-corpus")

    # Every text file is read before the photos, so that an error in one is reported at once.
    tag_lists = None if tag_corpus is None else read_tag_corpus(tag_corpus)
    if text_corpus is not None:
        for _ in read_text_corpus(text_corpus):
            pass
    words = None if ready_made else users_words(vocabulary, language)
    changes = WordChanges.read(add, drop, language)._replace(adds_built_in=keep_general)
    spec = None if opened is None else opened.model.spec
    if spec is None and family(features) == "backbone":
        spec = ModelSpec.named(features, preset)
    if spec and (add is not None or keep_general or method == "zero-shot"):
        check_has_text_encoder(features, spec)
    choice = None
    if labels is None:
        choice = WordChoice.of(words) if words or opened is None else choice_of(opened.model.untaught)
        choice, changes = changes.applied_to(choice, spec, device), WordChanges()
        if spec and tag_corpus is None and text_corpus is None:
            return _with_no_labels(choice, recipe, spec, opened, device, progress)
    on_patches = takes_patches(method, features, spec)
    if ground_distance == "text" and not (spec and spec.reads_text and (on_patches or not METHODS[method].regional)):
        raise UsageError("--ground-distance text needs the concepts' names read, as with a preset. Use network or flat")

    labelled = Labels([], [])
    if labels is not None and not ready_made:
        labelled = read_labels(
            labels,
            images,
            strict=strict,
            photos=needs_photos,
            unlisted=unlisted,
            split=split,
            tag_separator=tag_separator,
            known=lambda: [everyday(), words or Vocabulary()],
            limited=not words,
            elsewhere=None if opened is None else opened.paths_like,
        )
        if words:
            labelled = with_parents(labelled, words)
        if words and not set(words.concepts) & set(labelled.concepts):
            source = vocabulary if is_path(vocabulary) else "the vocabulary"
            raise InputError(f"no concept of {source} occurs in {name_of(labels)}. Check their spelling")
    if choice is None and not ready_made:
        listed = WordChoice(words or with_language(Vocabulary(labelled.concepts), language, warn=False))
        # This raises an error for too many concepts, before any photo is read.
        kept = set(changes.applied_to(listed, spec, device).vocabulary().concepts)
        words = replace(listed.own, concepts=[concept for concept in listed.own.concepts if concept in kept])
        if not words.concepts and labelled.concepts:
            raise InputError("--drop leaves no concept to train. Drop fewer")
    else:
        words = choice.vocabulary() if choice else Vocabulary()

    # These modules import torch, which a model from words alone does not need.
    from gpu_hcp.features.scorer import Options
    from gpu_hcp.training.dataset import PhotoReader, ready_made_examples
    from gpu_hcp.training.fitting import Corpora, fit_record
    from gpu_hcp.training.from_index import indexed_examples

    regional = METHODS[method].regional and not on_patches
    method_stages = _TRAINING_STAGES.get(method.partition("-")[0], [])
    stages = stages_of_a_model(spec is not None, not ready_made and (regional or spec is None))
    device_name, concepts = checked_device(device, stages + method_stages), words.concepts
    more_tags: Sequence[Sequence[str]] = ()
    unsure: Sequence[Sequence[str]] = ()
    label_vocabulary = words if labels is not None and (words.kinds or words.synonyms) else None
    blob_names = None
    if ready_made:
        check_split(labels, split)
        table = read_arff(labels, vocabulary, strict=strict)
        examples, skipped, features = ready_made_examples(table, device_name), table.skipped, READY_MADE
        blob_names, words = table.blob_names, Vocabulary(table.concepts)
    else:
        if method == "zero-shot":
            labelled, more_tags = _split_off_tags(labelled, ZERO_SHOT_PHOTOS if needs_photos else 0, int(seed))
            if labels is None and tag_lists:
                more_tags = tag_lists
                if eta is None:
                    tag_lists = None
        loader_options = LoaderOptions(batch_size, workers, progress)
        reader = PhotoReader(labelled, device_name, int(seed), strict, loader_options, box_frame)
        extractor = fitted_extractor(features, spec, reader.sample, regional, device_name, int(seed), progress)
        if opened is not None and isinstance(extractor, Backbone):
            examples, unreadable = indexed_examples(reader, opened, concepts, extractor)
        else:
            examples, unreadable = reader.examples(concepts, extractor, regional)
        skipped = labelled.skipped + unreadable
        failed = {item for item, _ in unreadable}
        unsure = [image.unsure for image in labelled.images if str(image.path) not in failed]
    corpora = Corpora(more_tags, tag_lists, None if text_corpus is None else read_text_corpus(text_corpus))
    record = fit_record(
        examples, recipe._replace(features=features), Options(int(seed), levels, words, progress), corpora, unsure
    )
    record = replace(
        record,
        unlisted=labelled.unlisted,
        left_out=labelled.left_out,
        label_kinds=label_vocabulary,
        blob_names=blob_names,
        word_choice=choice,
    )
    model = Model(record, device, extractor=examples.extractor)
    model.skipped = skipped
    if changes.added is None and not keep_general:
        return model
    return with_words(model, changes, progress)


def _with_no_labels(
    choice: WordChoice,
    recipe: Recipe,
    spec: ModelSpec,
    index: "EmbeddingSource | None",
    device: str,
    progress: bool,
) -> Model:
    """Build a zero-shot model. With an index, self-train on a sample of its photos."""
    model = from_words(choice, recipe.features, spec, device, progress)
    if recipe.ground == "flat":
        model.record = replace(model.record, ground="flat")
    return model if index is None else with_self_training(model, index)


def _open_index(
    index: "StrPath | EmbeddingSource",
    method: str | None,
    features: str | None,
    preset: str | None,
    device: str,
) -> "EmbeddingSource":
    """Open the index. Raise UsageError if what it stores cannot serve that method, those features or that preset."""
    opened = gpu_hcp.Index.open(index, device, verify=False) if isinstance(index, str | os.PathLike) else index
    model, record = opened.model, opened.model.record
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
    if model.has_patches and not opened.regions:
        raise UsageError("the index keeps no regions, which training needs. Leave out --index, or rescore --regions")
    return opened


def _split_off_tags(labels: Labels, photos: int, seed: int) -> tuple[Labels, list[tuple[str, ...]]]:
    """Return the labels of a random sample of ``photos`` photos, and the tag lists of all the others."""
    chosen = np.sort(np.random.default_rng(seed).permutation(len(labels.images))[:photos])
    sample = replace(labels, images=[labels.images[row] for row in chosen])
    return sample, [labels.images[row].concepts for row in np.delete(np.arange(len(labels.images)), chosen)]
