"""Writes the page that shows groups of duplicates side by side."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import itemgetter

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.records import Record
from gpu_hcp.readers.container_listings import NO_CACHE, Listings
from gpu_hcp.readers.containers import SEPARATOR, split_member_path
from gpu_hcp.readers.video import is_video
from gpu_hcp.web.pages.gallery import MAX_PHOTOS
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails

MAX_PHOTOS_PER_GROUP = 24


def write_duplicates(
    path: StrPath, records: Iterable[Record], listings: Listings = NO_CACHE, others: Mapping[str, Listings] = {}
) -> None:
    """Write the page. The groups whose photos differ most come first, since those most need a review.

    A record whose ``index`` is among ``others`` is read with those listings.
    """
    groups = [list(members) for _, members in groupby(records, itemgetter("group"))]
    shown, remaining = [], MAX_PHOTOS
    for group in sorted(groups, key=lambda group: -max(photo["distance"] for photo in group)):
        photos = group[:MAX_PHOTOS_PER_GROUP]
        if (remaining := remaining - len(photos)) < 0:
            break
        shown.append((photos, len(group)))
    everyone, pictures = [photo for photos, _ in shown for photo in photos], dict[str, str]()
    for index in {photo.get("index", "") for photo in everyone}:
        own = others.get(index, listings)
        names = {each["image"]: shown_by(each["image"], own) for each in everyone if each.get("index", "") == index}
        urls = thumbnails(names.values(), own)
        pictures |= {image: urls[name] for image, name in names.items() if name in urls}
    spare = sum(photo["keep"] is False for group in groups for photo in group)
    write_page(path, "duplicates.html", groups=shown, total=len(groups), spare=spare, pictures=pictures)


def shown_by(image: str, listings: Listings) -> str:
    """Return the name of the photo that stands for a duplicate: a video's first shot, and otherwise its own."""
    if is_video(image) and not split_member_path(image) and (shots := listings.contents_of(image).names):
        return image + SEPARATOR + shots[0]
    return image
