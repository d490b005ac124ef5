"""Writes the page of an evaluation: its metrics, the results by concept, and the worst mistakes."""

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.records import Record
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails


def write_evaluation(
    path: StrPath, labels: str, metrics: Record, by_concept: list[Record], mistakes: list[Record]
) -> None:
    pictures = thumbnails(mistake["image"] for mistake in mistakes)
    values = {"metrics": metrics, "by_concept": by_concept, "mistakes": mistakes}
    write_page(path, "evaluation.html", labels=labels, pictures=pictures, **values)
