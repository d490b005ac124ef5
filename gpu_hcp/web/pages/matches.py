"""Search results beside their queries."""

from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from operator import itemgetter

from gpu_hcp.core.files import StrPath
from gpu_hcp.export.records import Record
from gpu_hcp.web.pages.gallery import MAX_PHOTOS
from gpu_hcp.web.pages.render import write_page
from gpu_hcp.web.pages.thumbnails import thumbnails


def write_matches(
    path: StrPath,
    hits: Iterable[Record],
    texts: Sequence[str],
    wanted: Sequence[str],
    unwanted: Sequence[str],
) -> None:
    """A query is a photo unless it is None or among ``texts``. The queries share ``MAX_PHOTOS`` equally."""
    groups = [(query, list(own)) for query, own in groupby(hits, itemgetter("query"))]
    share = max(1, MAX_PHOTOS // max(1, len(groups)))
    shown = [(query, own[:share]) for query, own in islice(groups, MAX_PHOTOS)]
    photos = [query for query, _ in shown if query is not None and query not in texts]
    write_page(
        path,
        "matches.html",
        groups=shown,
        shown=sum(len(own) for _, own in shown),
        total=sum(len(own) for _, own in groups),
        texts=texts,
        wanted=wanted,
        unwanted=unwanted,
        pictures=thumbnails(photos + [hit["image"] for _, own in shown for hit in own]),
    )
