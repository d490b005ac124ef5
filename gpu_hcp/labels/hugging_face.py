"""Names the numbered classes of a Hugging Face data set from its features."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import objects
from gpu_hcp.labels.documents import load_json
from gpu_hcp.labels.records import Skipped
from gpu_hcp.labels.rows import TAG_HEADINGS, Fields, heading
from gpu_hcp.labels.text import read_lines, read_start

CARDS = ("dataset_info.json", "dataset_infos.json", "README.md")
_LEVELS_UP = 2
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_UNLABELLED = -1

Classes = dict[tuple[str, ...], dict[int, str]]
"""The names of each ClassLabel's numbers. A key is the path of a column, such as ``("objects", "category")``."""


def classes_in(features: Any, path: tuple[str, ...] = ()) -> Classes:
    """Return the ClassLabels in features, as either JSON or a data set card's YAML spells them."""
    if isinstance(features, list):
        return {key: names for feature in features for key, names in classes_in(feature, path).items()}
    if not isinstance(features, dict):
        return {}
    if isinstance(names := features.get("names"), list) and all(isinstance(name, str) for name in names):
        return {path: dict(enumerate(names))}
    if isinstance(names, dict) and all(re.fullmatch("[0-9]{1,9}", key) for key in names):
        return {path: {int(key): str(name) for key, name in names.items()}}
    if isinstance(features.get("name"), str):  # In YAML, each feature has a name, and its other keys say what it is.
        return classes_in(list(features.values()), (*path, features["name"]))
    wrappers = ("feature", "class_label", "dtype", "sequence", "list", "large_list", "struct")
    parts = (classes_in(value, path if key in wrappers else (*path, key)) for key, value in features.items())
    return {key: names for part in parts for key, names in part.items()}


def classes_near(file: Path) -> Classes:
    """Return the ClassLabels of the nearest ``dataset_info.json`` or ``README.md`` that states features."""
    for card in (top / name for top in Path(os.path.abspath(file)).parents[: _LEVELS_UP + 1] for name in CARDS):
        if os.path.isfile(card) and re.search(rb"ClassLabel|class_label", read_start(card)):
            stated = [classes for features in _features(_load(card)) if (classes := classes_in(features))]
            if any(classes != stated[0] for classes in stated):
                raise InputError(f"{card}: its configurations number their classes differently. Keep one of them")
            if stated:
                return stated[0]
    return {}


def named_rows(records: Iterable[Fields | Skipped], classes: Classes) -> list[Fields | Skipped]:
    """Return the rows with their class numbers named. A row whose labels are all -1 is left out."""
    classes = {(key[0].lower(), *key[1:]): names for key, names in classes.items() if key}
    columns = [key[0] for key in classes if len(key) == 1]
    # A ClassLabel is a label whatever its column is called, such as fine_label, unless another has a usual name.
    labels = [column for column in columns if heading(column) in TAG_HEADINGS] or columns
    rows: list[Fields | Skipped] = []
    for record in records:
        if isinstance(record, Skipped) or not classes:
            rows.append(record)
            continue
        item, row = record[0], {key.lower(): value for key, value in record[1].items()}
        has_labels = any(column in row for column in labels)
        try:
            row = {key: _named(objects.parsed(value), (key,), classes) for key, value in row.items()}
        except InputError as error:
            rows.append(Skipped(item, str(error)))
            continue
        values = [value for column in labels if (value := row.pop(column, None)) not in (None, "")]
        if values:
            row["labels"] = [name for value in values for name in _flat(value) if name is not None]
        if values or not has_labels:
            rows.append((item, row))
    return rows


def _flat(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _named(value: Any, path: tuple[str, ...], classes: Classes) -> Any:
    """Replace the class numbers in the value of the column ``path`` with their names, and -1 with None."""
    if not any(key[: len(path)] == path for key in classes):
        return value
    if isinstance(value, list):
        return [_named(inner, path, classes) for inner in value]
    if isinstance(value, dict):
        return {key: _named(inner, (*path, key), classes) for key, inner in value.items()}
    if path not in classes or not (number := re.fullmatch(r"\s*(-?[0-9]{1,9})(\.0*)?\s*", str(value))):
        return value
    if int(number[1]) != _UNLABELLED and int(number[1]) not in classes[path]:
        raise InputError(f"the data set's features name no class {number[1]} of {'.'.join(path)}")
    return classes[path].get(int(number[1]))


def _load(card: Path) -> Any:
    import yaml

    if card.suffix == ".json":
        return load_json(card)
    if front := _FRONT_MATTER.match("".join(read_lines(card))):
        with suppress(yaml.YAMLError, RecursionError):
            return yaml.load(front[1], yaml.BaseLoader)
        raise InputError(f"{card}: the YAML at its top, which names the classes, is not valid. Correct it")
    return None


def _features(document: Any) -> Iterator[Any]:
    """Yield the features of each of a data set's configurations."""
    if isinstance(document, dict) and "features" in document:
        yield document["features"]
    elif isinstance(document, dict | list):
        for inner in document.values() if isinstance(document, dict) else document:
            yield from _features(inner)
