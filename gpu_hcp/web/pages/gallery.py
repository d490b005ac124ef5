"""Writes the page of tagged photos, which can be filtered by concept."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, islice, zip_longest

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.records import Record
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails, with_files

MAX_PHOTOS = 1000
MAX_PHOTOS_PER_CONCEPT = 100


def write_gallery(path: StrPath, records: Iterable[Record], top: int, confident: bool, listings: Listings) -> None:
    """Write the page. With over ``MAX_PHOTOS`` photos, it shows the best of each concept, but still counts them all.

    ``top`` and ``confident`` say how the records' tags were chosen.
    """
    first: list[Record] = []
    totals: Counter[str] = Counter()
    best: defaultdict[str, list[tuple[float, int, Record]]] = defaultdict(list)
    count = 0
    for count, record in enumerate(records, start=1):
        if count <= MAX_PHOTOS:
            first.append(record)
        for tag in record["tags"]:
            totals[tag["concept"]] += 1
            heap = best[tag["concept"]]
            push = heapq.heappush if len(heap) < MAX_PHOTOS_PER_CONCEPT else heapq.heappushpop
            push(heap, (tag["score"], -count, record))
    shown = first
    if count > MAX_PHOTOS:
        rankings = (sorted(best[concept], reverse=True) for concept, _ in totals.most_common())
        interleaved = (entry[2] for entry in chain.from_iterable(zip_longest(*rankings)) if entry)
        shown = list(islice({record["image"]: record for record in chain(interleaved, first)}.values(), MAX_PHOTOS))
    present = {tag["concept"] for record in shown for tag in record["tags"]}
    concepts = [
        (concept, totals[concept]) for concept in sorted(present, key=lambda concept: (-totals[concept], concept))
    ]
    pictures = thumbnails(with_files(shown), listings)
    choice = {"top": top, "confident": confident}
    write_page(path, "gallery.html", photos=shown, total=count, concepts=concepts, pictures=pictures, **choice)
