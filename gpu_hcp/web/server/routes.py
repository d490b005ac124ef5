"""The HTTP API that the page calls.

A photo's ``id`` is its path's bytes in base64, since a path need not be valid text.
"""

import base64
import json
import os
import secrets
from contextlib import suppress
from itertools import groupby, islice, zip_longest
from operator import attrgetter
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from gpu_hcp.core.errors import GpuHcpError, IndexLockedError, InputError
from gpu_hcp.export.terminal import printable
from gpu_hcp.labels import concept_name
from gpu_hcp.model.model import Model
from gpu_hcp.readers import Source
from gpu_hcp.readers.containers import split_member_path
from gpu_hcp.search import browsing
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.query import Query
from gpu_hcp.search.request import Hit
from gpu_hcp.search.request import Request as Search
from gpu_hcp.teaching.answering import MAX_EXAMPLES
from gpu_hcp.web.pages.duplicates import MAX_PHOTOS_PER_GROUP, shown_by
from gpu_hcp.web.pages.names import caption_of
from gpu_hcp.web.pages.render import page_of
from gpu_hcp.web.server.pictures import Uploads, picture_of
from gpu_hcp.web.server.session import Session

PAGE = 48
"""The number of photos on a page of search results."""
TEACHING_PAGE = 20
"""The number of photos on a page of the teaching view."""
GROUPS_PER_PAGE = 12
MAX_PAGES = 2000
COMPANIONS = 16
"""How many co-occurring concepts are listed for a query."""
MAX_UPLOAD_BYTES, MAX_ANSWER_BYTES = 64 << 20, 1 << 20
SIDES = {"small": 320, "large": 1600}
_POLICY = (
    "default-src 'none'; img-src 'self' data:; connect-src 'self'; style-src 'nonce-{0}'; script-src 'nonce-{0}'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Routes:
    """The request handlers. A method's name is the last part of its URL, as in ``/api/photos``."""

    def __init__(self, session: Session, uploads: Uploads) -> None:
        self._session, self._uploads = session, uploads

    def application(self) -> Starlette:
        get_handlers = self.state, self.concepts, self.photos, self.together, self.photo, self.picture, self.duplicates
        routes = [
            Route("/", self.page),
            *(Route(f"/api/{handler.__name__}", handler) for handler in get_handlers),
            Route("/api/upload", self.upload, methods=["POST"], max_body_size=MAX_UPLOAD_BYTES),
            Route("/api/teach", self.teach, methods=["POST"], max_body_size=MAX_ANSWER_BYTES),
        ]
        return Starlette(routes=routes, exception_handlers=dict.fromkeys((HTTPException, GpuHcpError), _error_response))

    def page(self, _: Request) -> Response:
        nonce = secrets.token_urlsafe()
        page = page_of("browser.html", name=self._session.folder.name, nonce=nonce, most_bytes=MAX_UPLOAD_BYTES)
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY.format(nonce)})

    def state(self, _: Request) -> Response:
        return _json(self._session.state())

    def concepts(self, _: Request) -> Response:
        """Respond with each concept and the number of photos that reach its threshold, the most frequent first."""

        def counted(catalogue: Catalogue, model: Model) -> list[tuple[str, int]]:
            return list(zip(model.concepts, self._session.totals(catalogue, model).tolist(), strict=True))

        return _json(sorted(self._session.ask(counted), key=lambda pair: -pair[1]))

    def photos(self, request: Request) -> Response:
        """Respond with one page of the photos that match the request, and whether more follow."""
        size = TEACHING_PAGE if "teach" in request.query_params else PAGE
        start = size * _page_number(request)
        hits = self._hits(request, start + size + 1)
        return _json({"photos": self._summaries(hits[start : start + size]), "more": len(hits) > start + size})

    def together(self, request: Request) -> Response:
        """Respond with the number of photos that pass the filters, and the concepts that often occur in them."""
        query, totals = _query_of(request), self._session.totals
        count, found = self._session.ask(lambda c, m: browsing.companions(query, totals(c, m), COMPANIONS, c, m))
        return _json({"photos": count, "companions": [companion._asdict() for companion in found]})

    def photo(self, request: Request) -> Response:
        """Respond with one photo's details: its tags, boxes, folder and position."""
        image = _image_of(request.query_params.get("id", ""))

        def describe(catalogue: Catalogue, model: Model) -> dict[str, Any]:
            if not (photo := browsing.photo_at(image, catalogue, model)):
                raise _not_indexed()
            tags = [
                {
                    "concept": name,
                    "score": score,
                    "box": box,
                    "sure": bool(score >= model.thresholds[model.concepts.index(name)]),
                }
                for (name, score), box in zip_longest(photo.tags, photo.boxes or ())
            ]
            folder = photo.root and os.path.dirname((split_member_path(image) or [image])[0])
            place = {"folder": folder, "latitude": photo.latitude, "longitude": photo.longitude}
            return self._summaries([photo])[0] | place | {"tags": tags}

        return _json(self._session.ask(describe))

    def picture(self, request: Request) -> Response:
        """Respond with a JPEG of an indexed or uploaded photo."""
        parameters = request.query_params
        side = SIDES.get(parameters.get("size", ""), SIDES["small"])
        if "dropped" in parameters:
            return Response(
                picture_of(Source.of_file(self._uploads.path_of(parameters["dropped"])), side), 200, {}, "image/jpeg"
            )
        image, content_hash = self._indexed_photo(parameters.get("id", ""))
        if not content_hash:
            raise HTTPException(410, "This photo has no file to show.")
        source = Source.of_file(image, self._session.listings)
        headers = {"ETag": '"{}-{}-{}"'.format(content_hash, *source.stamp()), "Cache-Control": "private, no-cache"}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(None, 304, headers)
        return Response(picture_of(source, side, content_hash), 200, headers, "image/jpeg")

    def duplicates(self, request: Request) -> Response:
        """Respond with one page of groups of duplicates."""
        found, start = self._session.duplicates(_query_of(request)), GROUPS_PER_PAGE * _page_number(request)
        total, groups = found[-1].group if found else 0, []
        for _, members in islice(groupby(found, attrgetter("group")), start, start + GROUPS_PER_PAGE):
            group = list(members)
            summaries = self._summaries(group[:MAX_PHOTOS_PER_GROUP])
            for summary, photo in zip(summaries, group, strict=False):
                shown = base64.urlsafe_b64encode(os.fsencode(shown_by(photo.image, self._session.listings))).decode()
                summary.update(id=shown, bytes=photo.bytes, reason=printable(photo.reason))
            groups.append({"number": group[0].group, "size": len(group), "photos": summaries})
        spare = sum(photo.keep is False for photo in found)
        return _json({"groups": groups, "total": total, "spare": spare, "more": total > start + GROUPS_PER_PAGE})

    async def upload(self, request: Request) -> Response:
        """Store a photo to search by, and respond with its name."""
        return _json({"dropped": await run_in_threadpool(self._uploads.add, await request.body())})

    async def teach(self, request: Request) -> Response:
        """Teach or forget a concept, and respond with the report of ``Index.teach``."""
        if self._session.read_only:
            raise HTTPException(403, "This index is served read-only.")
        return _json(await run_in_threadpool(self._teach, *_parse_teaching(await request.body())))

    def _teach(self, concept: str, yes: list[str], no: list[str], forget: bool) -> dict[str, Any]:
        with self._session.latest() as index:
            positives, negatives = ([self._indexed_photo(photo_id)[0] for photo_id in ids] for ids in (yes, no))
            return vars(index.teach(concept, yes=positives, no=negatives, forget=forget))

    def _hits(self, request: Request, top: int) -> list[Hit]:
        """Return the ``top`` photos by example, by uncertainty, by text or by concept, or else the newest."""
        parameters, query = request.query_params, _query_of(request)
        concept, text = concept_name(parameters.get("teach", "")), parameters.get("text", "").strip()
        with self._session.latest() as index:
            if "like" in parameters:
                return index.search(like=self._indexed_photo(parameters["like"])[0], top=top, **query.filters())
            if "dropped" in parameters:
                return index.search(like=self._uploads.path_of(parameters["dropped"]), top=top, **query.filters())
            if not text and concept in index.model.concepts:
                return index.least_sure(concept, top, **query.filters())
            if not text and index.model.spec and index.model.spec.reads_text:
                text = concept  # Teaching a new concept starts from a text search for its name.
            if text:
                return index.answer(Search(query, texts=[text], top=top))
            if query.with_concepts:
                return index.answer(Search(query, top=top))
            return index.ask(lambda catalogue, model: browsing.newest(query, top, catalogue, model))

    def _indexed_photo(self, photo_id: str) -> tuple[str, str]:
        """Return the name and content hash of the photo with this id. Raises HTTPException if it is not indexed."""
        if (content_hash := self._session.content_of(image := _image_of(photo_id))) is None:
            raise _not_indexed()
        return image, content_hash

    def _summaries(self, photos: list[Any]) -> list[dict[str, Any]]:
        """Return the fields that the page shows of each photo, and cache the hashes for their picture requests."""
        self._session.remember(photos)
        fields = "width", "height", "taken", "score", "distance", "concepts", "keep"
        return [
            {"id": base64.urlsafe_b64encode(os.fsencode(photo.image)).decode()}
            | {"name": caption_of(photo.image, photo.end), "short_name": caption_of(photo.image, photo.end, False)}
            | {name: getattr(photo, name) for name in fields if hasattr(photo, name)}
            for photo in photos
        ]


def _image_of(photo_id: str) -> str:
    """Decode a photo's id to its path."""
    with suppress(ValueError):
        return os.fsdecode(base64.urlsafe_b64decode(photo_id))
    raise _not_indexed()


def _not_indexed() -> HTTPException:
    return HTTPException(404, "The index holds no such photo.")


def _query_of(request: Request) -> Query:
    """Return the filters in a request's parameters."""
    parameters = request.query_params
    wanted, unwanted = ([concept_name(concept) for concept in parameters.getlist(name)] for name in ("with", "without"))
    under, first, last = (parameters.get(name, "").strip() or None for name in ("under", "from", "to"))
    return Query.of(wanted, unwanted, None, os.path.expanduser(under) if under else None, first, last)


def _page_number(request: Request) -> int:
    """Return the requested page, counted from 0. The URL counts from 1."""
    text = request.query_params.get("page", "1")
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_PAGES):
        raise HTTPException(400, f"A page is a number from 1 to {MAX_PAGES:,}. Narrow the search to see the rest.")
    return int(text) - 1


def _parse_teaching(body: bytes) -> tuple[str, list[str], list[str], bool]:
    """Return the concept, yes ids, no ids and forget flag in a teaching request, or raise HTTPException."""
    with suppress(ValueError, RecursionError):
        match {"yes": [], "no": [], "forget": False} | dict(json.loads(body).items() if body[:1] == b"{" else ()):
            case {"concept": str(concept), "yes": list(yes), "no": list(no), "forget": bool(forget)}:
                if len(yes + no) <= MAX_EXAMPLES and all(isinstance(photo_id, str) for photo_id in yes + no):
                    return concept, yes, no, forget
    raise HTTPException(400, f"Teaching takes a concept with up to {MAX_EXAMPLES:,} ids of photos, as yes and no.")


def _json(value: Any, status: int = 200) -> Response:
    """Return a JSON response in ASCII, which can escape the lone surrogates of a file name that is not valid text."""
    return Response(json.dumps(value), status, media_type="application/json")


def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, IndexLockedError):
        return _json({"error": "The index is locked by another writer. Try again when that has finished."}, 423)
    return _json({"error": printable(str(error))}, 400 if isinstance(error, InputError) else 500)
