"""The labelled data sets, with their features and models, which are computed once and cached in ``.cache``.

Delete that folder after changing a feature. Run this module to fill it, with arguments such as ``siglip2 corel5k``.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import gpu_hcp
from benchmarks.support.harness import CACHE, data_folder
from gpu_hcp import Index, Model
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.metrics import annotation_metrics
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.names import METHODS, family, scorer_class
from gpu_hcp.features.scorer import Boxes, Examples, Options
from gpu_hcp.labels import Labels, read_labels
from gpu_hcp.model.factories import fitted_extractor, stored_extractor
from gpu_hcp.readers import LoaderOptions
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.training.dataset import PhotoReader
from gpu_hcp.training.fitting import Corpora, fit_record
from gpu_hcp.training.from_index import indexed_examples
from gpu_hcp.training.recipe import Recipe

FILES = {"osr": "{}.json", "corel5k": "{}.csv", "everyday": "{}.json"}


def label_file(collection: str, split: str) -> Path:
    return data_folder() / collection / FILES[collection].format(split)


def labels(collection: str, split: str) -> Labels:
    return read_labels(label_file(collection, split))


def indexed(collection: str) -> Path:
    """Return the folder of an index of all the data set's photos, made with the default model."""
    if not (folder := CACHE / f"{collection}.idx").exists():
        CACHE.mkdir(exist_ok=True)
        Index.create(folder, gpu_hcp.train(method="zero-shot"))
    Index.open(folder).update(data_folder() / collection / "images", progress=sys.stderr.isatty())
    return folder


def held(collection: str, split: str) -> Examples:
    """Return a split's examples from that index, as ``train --index`` would read them."""
    index, concepts = Index.open(indexed(collection), "cpu"), labels(collection, "train").concepts
    return indexed_examples(
        PhotoReader(labels(collection, split), "cpu"), index, concepts, Backbone(index.model.spec, "cpu")
    )[0]


def metrics(model: Model, photos: Examples, refine: str | None = None) -> dict[str, float]:
    return annotation_metrics(scores(model, photos, refine), photos.truth.numpy())


def categories(collection: str, split: str) -> np.ndarray:
    """Return each OSR photo's scene category, which is the start of its file name."""
    return np.array([image.path.name.partition("_")[0] for image in labels(collection, split).images])


def examples(collection: str, features: str, regional: bool = False) -> tuple[Examples, Examples]:
    """Return the training and test examples, with an extractor that is fitted on the training photos."""
    if features == "siglip2":
        return held(collection, "train"), held(collection, "test")
    path = CACHE / f"{collection}-{features}-{'regions' if regional else 'whole'}.pt"
    train = labels(collection, "train")
    if not path.exists():
        reader = PhotoReader(train, "cpu", reading=LoaderOptions(progress=True))
        spec = ModelSpec.named(features) if family(features) == "backbone" else None
        extractor = fitted_extractor(features, spec, reader.sample, regional, "cpu", 0, progress=True)
        readers = reader, replace(reader, labels=labels(collection, "test"))
        parts = [each.examples(train.concepts, extractor, regional)[0] for each in readers]
        tensors = [
            (part.features.values, part.features.used, part.features.codes, part.truth, *part.boxes) for part in parts
        ]
        CACHE.mkdir(exist_ok=True)
        torch.save((extractor.state(), tensors), path)
    state, tensors = torch.load(path, weights_only=False)
    extractor = stored_extractor(features, state, "cpu")
    first, second = (
        Examples(train.concepts, Features(values, used, codes), truth, Boxes(*boxes), extractor)
        for values, used, codes, truth, *boxes in tensors
    )
    return first, second


def fitted(train: Examples, method: str, features: str, refine: str | None = None, **corpora) -> Model:
    """Return the model that ``gpu_hcp.train`` would fit on these examples."""
    record = fit_record(train, Recipe(method, features, refine), Options(), Corpora(**corpora))
    return Model(record, "cpu", extractor=train.extractor)


def trained(collection: str, method: str, features: str) -> Model:
    """Return the cached model that is fitted on all training photos, with the refinement that validates best."""
    path = CACHE / f"{collection}-{method}-{features}.h5"
    if not path.exists():
        fitted(examples(collection, features, METHODS[method].regional)[0], method, features).save(path)
    return Model.load(path, "cpu")


def scores(model: Model, photos: Examples, refine: str | None = None) -> np.ndarray:
    """Return the scores [n, V] from a backbone's stored features, as ``rescore`` computes them."""
    return model.score_embeddings(photos.features.whole.numpy(), refine, photos.features.codes.numpy())["scores"]


def raw_scores(model: Model, photos: Examples) -> np.ndarray:
    """Return the scorer's own scores [n, V], before any context."""
    scorer = scorer_class(model.record.method).from_state(model.record.scorer, "cpu")
    return torch.cat([scorer.score(photos.features[part]) for part in torch.arange(len(photos)).split(256)]).numpy()


def paper_features(split: str) -> np.ndarray:
    """Return the classic features [n, 13360] of whole OSR photos, before projection."""
    path = CACHE / f"osr-raw-{split}.npy"
    if not path.exists():
        whole = replace(examples("osr", "classic", True)[0].extractor, regional=False)
        photos = labels("osr", split)
        batches = PhotoReader(photos, "cpu").sample(whole.side, len(photos.images))
        rows = [torch.cat([whole.raw(part, p, whole.regions(p)[0]) for part in whole.parts], 1) for p in batches]
        np.save(path, torch.cat(rows).numpy())
    return np.load(path)


def euclidean_neighbours(values: np.ndarray) -> np.ndarray:
    """Return each row's 20 nearest other rows, as int [n, 20]."""
    points = torch.as_tensor(values)
    return torch.cdist(points, points).fill_diagonal_(torch.inf).argsort(1)[:, :20].numpy()


if __name__ == "__main__":
    examples(sys.argv[2], sys.argv[1], regional=sys.argv[1] in ("classic", "blobs"))
