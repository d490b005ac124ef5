"""The handlers that look at the collection as a whole."""

from itertools import groupby, islice
from operator import attrgetter

from starlette.requests import Request
from starlette.responses import Response

from gpu_hcp.export.terminal import printable
from gpu_hcp.web.pages.duplicates import MAX_PHOTOS_PER_GROUP, shown_by
from gpu_hcp.web.server.messages import id_of, page_of, query_of, reply
from gpu_hcp.web.server.session import Session

GROUPS_PER_PAGE = 12


class Reviewing:
    def __init__(self, session: Session) -> None:
        self._session = session

    def overview(self, _: Request) -> Response:
        """Reply with the findings of the index's report."""
        return reply(self._session.ask_overview(lambda overview: overview.findings))

    def duplicates(self, request: Request) -> Response:
        """Reply with one page of groups of duplicates."""
        page, found = page_of(request, GROUPS_PER_PAGE), self._session.duplicates(query_of(request))
        total, groups = found[-1].group if found else 0, []
        for number, members in islice(groupby(found, attrgetter("group")), page.start, page.stop):
            group = list(members)
            summaries = self._session.summaries(group[:MAX_PHOTOS_PER_GROUP])
            for summary, photo in zip(summaries, group, strict=False):
                shown = id_of(shown_by(photo.image, self._session.listings))
                summary.update(id=shown, keep=photo.keep, bytes=photo.bytes, reason=printable(photo.reason))
            groups.append({"number": number, "size": len(group), "photos": summaries})
        spare = sum(photo.keep is False for photo in found)
        return reply({"groups": groups, "total": total, "spare": spare, "more": total > page.stop})
