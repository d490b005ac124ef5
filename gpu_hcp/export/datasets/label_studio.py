"""Writes Label Studio's tasks, with the tags as predictions, and the labelling configuration that matches them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from gpu_hcp.core.file_names import spellings
from gpu_hcp.export.datasets.image_files import ImageFile
from gpu_hcp.export.datasets.new_folder import synced_file
from gpu_hcp.export.records import Record, json_line
from gpu_hcp.index.exported_photos import IndexedPhoto

TASKS, CONFIG = "tasks.json", "config.xml"
_IMAGE, _TAGS = "image", "tags"
"""The names by which a prediction refers to the elements of the configuration."""
_STYLE = (
    ".concepts { max-height: 70vh; overflow-y: auto } "
    ".concepts .lsf-choices { display: flex; flex-wrap: wrap } "
    ".concepts .lsf-choice:has(:checked) { order: -1 }"
)
"""There may be thousands of concepts, so their list scrolls, and the ticked ones come first."""
_MODEL_VERSION = "gpu-hcp"


def write_tasks(folder: Path, photos: Iterable[tuple[IndexedPhoto, ImageFile]], folder_name: str) -> None:
    """Write a JSON list with one task on each line.

    A task names its file for Label Studio's local storage, whose document root must hold the folder ``folder_name``.
    """
    with synced_file(folder / TASKS) as stream:
        stream.write(b"[")
        for number, (photo, file) in enumerate(photos):
            url = "/data/local-files/?d=" + quote(os.fsencode(f"{folder_name}/{file.name}"))
            data = {_IMAGE: url, "source": spellings(photo.image)[0], "content_hash": photo.content_hash}
            task = {"data": data, "predictions": [_prediction(photo, file)]}
            stream.write((b",\n" if number else b"\n") + json_line(task).encode())
        stream.write(b"\n]\n")


def write_config(folder: Path, concepts: Sequence[str], boxes: bool) -> None:
    """Write a configuration that offers all ``concepts``, as choices or as labels of ``boxes``."""
    view = ElementTree.Element("View", style="display: flex; gap: 1em")
    ElementTree.SubElement(view, "Style").text = _STYLE
    photo, side = (ElementTree.SubElement(view, "View", style=f"flex: {share}; min-width: 0") for share in (3, 2))
    ElementTree.SubElement(photo, "Image", name=_IMAGE, value=f"${_IMAGE}", zoomControl="true")
    ElementTree.SubElement(side, "Filter", name="filter", toName=_TAGS, minlength="1")
    listed = ElementTree.SubElement(side, "View", className="concepts")
    if boxes:
        control = ElementTree.SubElement(listed, "RectangleLabels", name=_TAGS, toName=_IMAGE)
    else:
        control = ElementTree.SubElement(
            listed, "Choices", name=_TAGS, toName=_IMAGE, choice="multiple", showInline="true"
        )
    for concept in sorted(concepts):
        ElementTree.SubElement(control, "Label" if boxes else "Choice", _label_attributes(concept))
    ElementTree.indent(view)
    with synced_file(folder / CONFIG) as stream:
        stream.write(ElementTree.tostring(view, encoding="unicode").encode() + b"\n")


def _label_attributes(concept: str) -> dict[str, str]:
    """Label Studio replaces ``$word`` in a value with a task's field. It leaves an alias alone, and stores that."""
    if "$" in concept:
        return {"value": concept.replace("$", "$\N{ZERO WIDTH SPACE}"), "alias": concept}
    return {"value": concept}


def _prediction(photo: IndexedPhoto, file: ImageFile) -> Record:
    """Return the tags as one prediction. Its score is their mean, or 0 if there are none."""
    names = {"from_name": _TAGS, "to_name": _IMAGE}
    results: list[Record] = []
    if photo.boxes is not None and photo.size is not None:
        size = {"original_width": file.size[0], "original_height": file.size[1], "image_rotation": 0}
        for number, ((concept, score), box) in enumerate(zip(photo.tags, photo.boxes, strict=True)):
            x, y, width, height = (100 * length / whole for length, whole in zip(box, photo.size * 2, strict=True))
            value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0, "rectanglelabels": [concept]}
            results.append(
                {"id": f"box{number}", **names, "type": "rectanglelabels", **size, "value": value, "score": score}
            )
    elif photo.tags:
        results.append({**names, "type": "choices", "value": {"choices": [tag.concept for tag in photo.tags]}})
    mean_score = sum(tag.score for tag in photo.tags) / max(1, len(photo.tags))
    return {"model_version": _MODEL_VERSION, "score": mean_score, "result": results}
