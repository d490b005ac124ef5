"""Writes the page of an audit: each photo with its likely errors and its current labels."""

from collections import Counter
from itertools import islice
from typing import TYPE_CHECKING

from gpu_hcp.core.files import StrPath
from gpu_hcp.readers.container_listings import NO_CACHE, Listings
from gpu_hcp.web.pages.gallery import MAX_PHOTOS
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails

if TYPE_CHECKING:
    from gpu_hcp.auditing.results import Audit, Finding


def write_audit(path: StrPath, labels: str, audit: "Audit", listings: Listings = NO_CACHE) -> None:
    """Write the page. It shows up to ``MAX_PHOTOS`` photos, in the order of their likeliest errors."""
    by_image: dict[str, list[Finding]] = {}
    for finding in audit:
        by_image.setdefault(finding.image, []).append(finding)
    shown = dict(islice(by_image.items(), MAX_PHOTOS))
    findings = [finding for of_photo in shown.values() for finding in of_photo]
    write_page(
        path,
        "audit.html",
        labels=labels,
        audit=audit,
        total=len(by_image),
        photos=shown,
        problems=Counter(finding.problem for finding in findings),
        concepts=Counter(finding.concept for finding in findings).most_common(),
        pictures=thumbnails(shown, listings),
    )
