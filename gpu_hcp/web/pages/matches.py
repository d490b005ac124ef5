"""Writes the page that shows search results beside their queries."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from operator import itemgetter

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.records import Record
from gpu_hcp.readers.container_listings import NO_CACHE, Listings
from gpu_hcp.web.pages.gallery import MAX_PHOTOS
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails, with_files


def write_matches(
    path: StrPath,
    hits: Iterable[Record],
    texts: Sequence[str],
    wanted: Sequence[str],
    unwanted: Sequence[str],
    listings: Listings = NO_CACHE,
) -> None:
    """Write the page, with an equal part of ``MAX_PHOTOS`` for each query.

    A hit's query is a photo's path, unless it is None or among ``texts``. ``wanted`` and ``unwanted`` are the concepts
    of ``--with`` and ``--without``.
    """
    groups = [(query, list(matches)) for query, matches in groupby(hits, itemgetter("query"))]
    groups += [(text, []) for text in dict.fromkeys(texts) if all(text != query for query, _ in groups)]
    per_query = max(1, MAX_PHOTOS // max(1, len(groups)))
    shown = [(query, matches[:per_query]) for query, matches in islice(groups, MAX_PHOTOS)]
    photos = [query for query, _ in shown if query is not None and query not in texts]
    write_page(
        path,
        "matches.html",
        groups=shown,
        shown=sum(len(matches) for _, matches in shown),
        total=sum(len(matches) for _, matches in groups),
        texts=texts,
        wanted=wanted,
        unwanted=unwanted,
        pictures=thumbnails(photos + with_files(hit for _, matches in shown for hit in matches), listings),
    )
