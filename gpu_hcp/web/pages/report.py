"""Writes the page of a report."""

from typing import Any

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.records import Record
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.reporting.findings import examples_in
from gpu_hcp.web.pages.duplicates import shown_by
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails, with_files

THUMBNAIL_SIDE = 360
TOP_CONCEPTS = 40


def write_report(path: StrPath, report: Record, listings: Listings, against_listings: Listings) -> None:
    """Write the page. The second listings are those of the index that the report is against, if there is one."""
    ours = [report[name] for name in ("flags", "themes", "outliers", "duplicates")]
    theirs: list[Any] = []
    for difference in report.get("differences", ()):
        side = difference["commoner_in"]
        (ours if side == "index" else theirs).append(difference[side])
    for example in report["leaks"]["examples"] if report.get("leaks") else ():
        (ours if example["index"] == report["index"] else theirs).append(example)
    pictures = _pictures(theirs, against_listings) | _pictures(ours, listings)
    write_page(path, "report.html", report=report, pictures=pictures, top_concepts=TOP_CONCEPTS)


def _pictures(findings: list[Any], listings: Listings) -> dict[str, str]:
    """Return a ``data:`` URL for each example in the findings that can be read, by its name."""
    names = {image: shown_by(image, listings) for image in with_files(examples_in(findings))}
    urls = thumbnails(names.values(), listings, THUMBNAIL_SIDE) if names else {}
    return {image: urls[name] for image, name in names.items() if name in urls}
