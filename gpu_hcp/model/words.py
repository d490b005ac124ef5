"""Models from words alone, and more words for a model. No photo is read, and torch is not needed."""

import numpy as np

from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import UsageError
from gpu_hcp.io.labels import Vocabulary
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.everyday import everyday
from gpu_hcp.methods.embedding.repeats import Repeats, zero_shot_thresholds
from gpu_hcp.methods.embedding.zero_shot import ZeroShot
from gpu_hcp.model.model import Model
from gpu_hcp.runtimes.spec import ModelSpec


def from_words(vocabulary: Vocabulary, features: str, spec: ModelSpec, device: str, progress: bool) -> Model:
    """A zero-shot model with no context."""
    backbone = _reading_backbone(features, spec, device)
    scorer, count = ZeroShot.of(vocabulary, backbone, progress), len(vocabulary.concepts)
    tree = {
        "concepts": vocabulary.concepts,
        "method": "zero-shot",
        "features": features,
        "refine": "none",
        "extractor": backbone.state(),
        "scorer": scorer.state(),
        "vocabulary": vocabulary.state(),
        "repeats": Repeats.of(vocabulary.concepts, scorer.lexicon).state(),
        "embedding_space": spec.space,
        "calibrated": False,
        "thresholds": zero_shot_thresholds(scorer.lexicon),
        "training_images": 0,
        "few_examples": [],
        "validation": {},
        "by_concept": {"examples": np.zeros(count, int)}
        | dict.fromkeys(("precision", "recall"), np.full(count, np.nan)),
        "unlisted": "absent",
        "left_out": 0,
    }
    return Model(tree, device, extractor=backbone)


def with_words(model: Model, added: Vocabulary, progress: bool) -> Model:
    """Concepts that the model was trained on stay as they are, and the others are scored by their names."""
    tree, spec = model.tree, model.spec
    if spec is None:
        raise UsageError(
            f"words cannot be added to a {tree['method']} model on {tree['features']} features. "
            "Use a linear or zero-shot model on siglip2"
        )
    vocabulary = vocabulary_of(model).joined(added)
    origin = {"extends": [*tree.get("extends", ()), model.fingerprint]}
    if is_from_words(model):
        remade = from_words(vocabulary, tree["features"], spec, model.device_name, progress)
        remade.tree |= origin
        return remade
    backbone = _reading_backbone(tree["features"], spec, model.device_name)
    general, trained = ZeroShot.of(vocabulary, backbone, progress), len(model.context.concepts)
    more = len(vocabulary.concepts) - trained
    changes: Tree = {
        "concepts": vocabulary.concepts,
        "general": general.state(),
        "vocabulary": vocabulary.state(),
        "repeats": Repeats.of(vocabulary.concepts, general.lexicon, protected=trained).state(),
        "thresholds": np.append(model.thresholds[:trained], zero_shot_thresholds(general.lexicon)[trained:]),
        "by_concept": {
            name: np.append(values[:trained], np.full(more, 0 if name == "examples" else np.nan))
            for name, values in tree["by_concept"].items()
        },
    }
    kept = {name: value for name, value in tree.items() if name != "format_version"}
    extended = Model(kept | changes | origin, model.device_name, extractor=backbone)
    extended.skipped = model.skipped
    return extended


def is_from_words(model: Model) -> bool:
    """Whether it has learned nothing that a model made anew from its words would lack."""
    if "context" not in model.tree:
        return True
    context = model.context
    return model.tree["method"] == "zero-shot" and not (context.frequency.any() or context.network.similarity.nnz)


def vocabulary_of(model: Model) -> Vocabulary:
    """For a format 1 model of the built-in words, today's built-in words, which include those."""
    if "vocabulary" in model.tree:
        return Vocabulary.from_state(model.tree["vocabulary"])
    scorer = model.tree["scorer"]
    built_in = is_from_words(model) and np.array_equal(scorer["rows"], np.flatnonzero(scorer["background"]))
    return everyday() if built_in else Vocabulary(model.concepts)


def check_reads_text(features: str, spec: ModelSpec) -> None:
    if not spec.reads_text:
        raise UsageError(f"zero-shot needs a backbone that reads text, such as siglip2, not {features}")


def _reading_backbone(features: str, spec: ModelSpec, device: str) -> Backbone:
    check_reads_text(features, spec)
    return Backbone(spec, resolve_device(device))
