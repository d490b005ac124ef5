"""Reads FiftyOne's ``labels.json`` of classifications or detections, and the ``samples.json`` of a whole data set."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.documents import load_json, without_whitespace
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.objects import corners
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.shapes import Outline, add_shape
from gpu_hcp.labels.splits import role, split_in

# A long list of classes may fill all of the start that is inspected.
_LABELS = re.compile(rb'\{"classes":(null|\[[^\]]*\]),"labels":\{|\{"labels":\{|\{"classes":\["[^\]]{5000,}$')
_SAMPLES = re.compile(rb'\{"samples":\[\{.*"filepath":', re.DOTALL)
_NUMBER = re.compile(r"(-?[0-9]{1,9})(\.0)?")
_LISTS = ("classifications", "detections", "polylines", "keypoints")
_SINGLE = ("Classification", "Detection", "Polyline", "Keypoint")

Fields = dict[str, list[Any]]  # A sample's labels, by the field that holds them.


def recognises(start: bytes) -> bool:
    return has_samples(start) or bool(_LABELS.match(without_whitespace(start)))


def has_samples(start: bytes) -> bool:
    return bool(_SAMPLES.match(without_whitespace(start)))


def read(path: Path, request: Request) -> Iterator[Entry | Skipped]:
    """Yield an entry for each labelled photo. One whose label is null was not labelled, and is left out."""
    document = load_json(path)
    if isinstance(document.get("samples"), list):
        yield from request.splits.among(path, _samples(path, document["samples"]))
        return
    labels, classes = document.get("labels"), document.get("classes") or []
    if not isinstance(labels, dict) or not isinstance(classes, list):
        raise InputError(f'{path}: FiftyOne\'s "labels" must be an object, and its "classes" a list. Export it again')
    # An export that leaves the photos where they are lists their paths in a manifest.
    manifest = load_json(file) if (file := path.with_name("manifest.json")).is_file() else {}
    for number, (key, target) in enumerate(labels.items(), 1):
        if target is not None:
            photo = manifest.get(key) if isinstance(manifest, dict) else None
            entry = Entry(f"{path}, label {number}", photo if isinstance(photo, str) else key, size=(1, 1))
            yield from _filled(entry, target if isinstance(target, list) else [target], classes)


def _samples(path: Path, samples: list[Any]) -> Iterator[tuple[str, Entry | Skipped]]:
    """Yield each sample's split, which one of its tags names, and its records."""
    fields = [_label_fields(sample) if isinstance(sample, dict) else {} for sample in samples]
    truth = _ground_truth(path, fields)
    for number, (sample, labels) in enumerate(zip(samples, fields, strict=True)):
        item = f"{path}, samples[{number}]"
        if not isinstance(sample, dict) or not isinstance(sample.get("filepath"), str):
            yield "", Skipped(item, 'a sample needs a "filepath"')
            continue
        tags = list(map(str, sample["tags"])) if isinstance(sample.get("tags"), list) else []
        if truth and labels.keys().isdisjoint(truth):
            continue
        targets = [t for name in truth for t in labels.get(name, [])] if truth else [t for t in tags if not role(t)]
        for record in _filled(Entry(item, sample["filepath"], size=(1, 1)), targets, []):
            yield split_in(tags), record


def _label_fields(sample: dict[str, Any]) -> Fields:
    fields = {}
    for name, value in sample.items():
        kind = str(value.get("_cls")) if isinstance(value, dict) else ""
        if kind in _SINGLE:
            fields[name] = [value]
        elif kind.lower() in _LISTS and isinstance(listed := value.get(kind.lower()) or [], list):
            fields[name] = listed
    return fields


def _ground_truth(path: Path, samples: list[Fields]) -> list[str]:
    """Return the names of the fields that people filled in. A model's labels have confidences between 0 and 1."""
    names = list(dict.fromkeys(name for fields in samples for name in fields))
    if stated := [name for name in names if re.match(r"ground_?truth|gt(_|$)", name)]:
        return stated
    scored = {n for fields in samples for n, labels in fields.items() if any(0 < _confidence(x) < 1 for x in labels)}
    truth = [name for name in names if name not in scored and not re.match("pred|negative", name)]
    if not truth and len(names) > 1:
        raise InputError(f"{path}: {', '.join(names)} all look like predictions. Rename the one to read ground_truth")
    return truth or names


def _confidence(target: Any) -> float:
    try:
        return float(target["confidence"])
    except (TypeError, ValueError, KeyError, OverflowError):
        return 1


def _filled(entry: Entry, targets: list[Any], classes: list[Any]) -> Iterator[Entry | Skipped]:
    """Add the labels to ``entry`` and yield it, unless one of them names no class."""
    for target in targets:
        label = target.get("label") if isinstance(target, dict) else target
        # A number that is written as text may be a name itself.
        is_name = isinstance(label, str) and label in classes
        if classes and not is_name and (number := _NUMBER.fullmatch(str(label))):
            label = classes[int(number[1])] if 0 <= int(number[1]) < len(classes) else None
        if not (concept := name_at(label, entry.item)):
            yield Skipped(entry.item, 'a label is neither a name nor the number of one of the "classes"')
            return
        if _confidence(target) != 0:
            yield from add_shape(entry, concept, partial(_outline, target), entry.item)
    yield entry


def _outline(target: Any) -> Outline:
    if not isinstance(target, dict) or target.get("iscrowd") == 1 or target.get("IsGroupOf"):
        return []
    if target.get("bounding_box"):
        return corners(target["bounding_box"])
    return [point for line in target.get("points") or [] for point in line] if target.get("_cls") == "Polyline" else []
