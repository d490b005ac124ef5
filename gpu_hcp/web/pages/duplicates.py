"""Writes the page that shows groups of duplicates side by side."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.records import Record
from gpu_hcp.readers.container_listings import NO_CACHE, Listings
from gpu_hcp.web.pages.gallery import MAX_PHOTOS
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails, with_files

MAX_PHOTOS_PER_GROUP = 24


def write_duplicates(path: StrPath, records: Iterable[Record], listings: Listings = NO_CACHE) -> None:
    """Write the page. The groups whose photos differ most come first, since those most need a review."""
    groups = [list(members) for _, members in groupby(records, itemgetter("group"))]
    shown, remaining = [], MAX_PHOTOS
    for group in sorted(groups, key=lambda group: -max(photo["distance"] for photo in group)):
        photos = group[:MAX_PHOTOS_PER_GROUP]
        if (remaining := remaining - len(photos)) < 0:
            break
        shown.append((photos, len(group)))
    pictures = thumbnails(with_files(photo for photos, _ in shown for photo in photos), listings)
    spare = sum(photo["keep"] is False for group in groups for photo in group)
    write_page(path, "duplicates.html", groups=shown, total=len(groups), spare=spare, pictures=pictures)
