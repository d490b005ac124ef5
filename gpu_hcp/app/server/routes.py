"""What the page asks for. A photo's ``id`` is its path's bytes in base 64, as a path need not be text."""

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

from gpu_hcp.app.pages.duplicates import MOST_OF_A_GROUP
from gpu_hcp.app.pages.render import page_of
from gpu_hcp.app.server.pictures import Uploads, picture_of
from gpu_hcp.app.server.session import Session
from gpu_hcp.core.errors import GpuHcpError, IndexLockedError, InputError
from gpu_hcp.exports.terminal import printable
from gpu_hcp.io.images import Source
from gpu_hcp.io.labels import concept_name
from gpu_hcp.model.model import Model
from gpu_hcp.search import browsing
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.query import Query
from gpu_hcp.search.request import Hit
from gpu_hcp.search.request import Request as Search
from gpu_hcp.teaching.answering import MAX_EXAMPLES

PAGE, MOST_PAGES, GROUPS, DOUBTS, COMPANIONS = 48, 2000, 12, 20, 16
MAX_UPLOAD_BYTES, MAX_ANSWER_BYTES = 64 << 20, 1 << 20
SIDES = {"small": 320, "large": 1600}
_POLICY = (
    "default-src 'none'; img-src 'self' data:; connect-src 'self'; style-src 'nonce-{0}'; script-src 'nonce-{0}'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Routes:
    def __init__(self, session: Session, uploads: Uploads) -> None:
        self._session, self._uploads = session, uploads

    def application(self) -> Starlette:
        reads = self.state, self.concepts, self.photos, self.together, self.photo, self.picture, self.duplicates
        routes = [
            Route("/", self.page),
            *(Route(f"/api/{each.__name__}", each) for each in reads),
            Route("/api/upload", self.upload, methods=["POST"], max_body_size=MAX_UPLOAD_BYTES),
            Route("/api/teach", self.teach, methods=["POST"], max_body_size=MAX_ANSWER_BYTES),
        ]
        return Starlette(routes=routes, exception_handlers=dict.fromkeys((HTTPException, GpuHcpError), _refusal))

    def page(self, _: Request) -> Response:
        nonce = secrets.token_urlsafe()
        page = page_of("browser.html", name=self._session.folder.name, nonce=nonce, most_bytes=MAX_UPLOAD_BYTES)
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY.format(nonce)})

    def state(self, _: Request) -> Response:
        return _json(self._session.state())

    def concepts(self, _: Request) -> Response:
        def counted(catalogue: Catalogue, model: Model) -> list[tuple[str, int]]:
            return list(zip(model.concepts, self._session.totals(catalogue, model).tolist(), strict=True))

        return _json(sorted(self._session.ask(counted), key=lambda pair: -pair[1]))

    def photos(self, request: Request) -> Response:
        size = DOUBTS if "teach" in request.query_params else PAGE
        start = size * _page_number(request)
        hits = self._hits(request, start + size + 1)
        return _json({"photos": self._cards(hits[start : start + size]), "more": len(hits) > start + size})

    def together(self, request: Request) -> Response:
        query, totals = _query_of(request), self._session.totals
        count, found = self._session.ask(lambda c, m: browsing.companions(query, totals(c, m), COMPANIONS, c, m))
        return _json({"photos": count, "companions": [each._asdict() for each in found]})

    def photo(self, request: Request) -> Response:
        image = _image_of(request.query_params.get("id", ""))

        def describe(catalogue: Catalogue, model: Model) -> dict[str, Any]:
            if not (photo := browsing.photo_at(image, catalogue, model)):
                raise _not_held()
            tags = [
                {
                    "concept": name,
                    "score": score,
                    "box": box,
                    "sure": bool(score >= model.thresholds[model.concepts.index(name)]),
                }
                for (name, score), box in zip_longest(photo.tags, photo.boxes or ())
            ]
            place = {"folder": os.path.dirname(image), "latitude": photo.latitude, "longitude": photo.longitude}
            return self._cards([photo])[0] | place | {"tags": tags}

        return _json(self._session.ask(describe))

    def picture(self, request: Request) -> Response:
        asked = request.query_params
        side = SIDES.get(asked.get("size", ""), SIDES["small"])
        if "dropped" in asked:
            return Response(
                picture_of(Source.of_file(self._uploads.path_of(asked["dropped"])), side), 200, {}, "image/jpeg"
            )
        source, content_hash = self._held(asked.get("id", ""))
        headers = {"ETag": '"{}-{}-{}"'.format(content_hash, *source.stamp()), "Cache-Control": "private, no-cache"}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(None, 304, headers)
        return Response(picture_of(source, side, content_hash), 200, headers, "image/jpeg")

    def duplicates(self, request: Request) -> Response:
        found, start = self._session.duplicates(_query_of(request)), GROUPS * _page_number(request)
        total, groups = found[-1].group if found else 0, []
        for _, members in islice(groupby(found, attrgetter("group")), start, start + GROUPS):
            own = list(members)
            cards = self._cards(own[:MOST_OF_A_GROUP])
            for card, photo in zip(cards, own, strict=False):
                card.update(bytes=photo.bytes, reason=printable(photo.reason))
            groups.append({"number": own[0].group, "size": len(own), "photos": cards})
        spare = sum(photo.keep is False for photo in found)
        return _json({"groups": groups, "total": total, "spare": spare, "more": total > start + GROUPS})

    async def upload(self, request: Request) -> Response:
        return _json({"dropped": await run_in_threadpool(self._uploads.add, await request.body())})

    async def teach(self, request: Request) -> Response:
        if self._session.read_only:
            raise HTTPException(403, "This index is served read-only.")
        return _json(await run_in_threadpool(self._taught, *_lesson_in(await request.body())))

    def _taught(self, concept: str, yes: list[str], no: list[str], forget: bool) -> dict[str, Any]:
        with self._session.latest() as index:
            shown, denied = ([self._held(each)[0].name for each in ids] for ids in (yes, no))
            return vars(index.teach(concept, yes=shown, no=denied, forget=forget))

    def _hits(self, request: Request, top: int) -> list[Hit]:
        asked, query = request.query_params, _query_of(request)
        concept, text = concept_name(asked.get("teach", "")), asked.get("text", "").strip()
        with self._session.latest() as index:
            if "like" in asked:
                return index.search(like=self._held(asked["like"])[0].name, top=top, **query.filters())
            if "dropped" in asked:
                return index.search(like=self._uploads.path_of(asked["dropped"]), top=top, **query.filters())
            if not text and concept in index.model.concepts:
                return index.least_sure(concept, top, **query.filters())
            # A new concept starts from what its name finds.
            if text := text or concept * bool(index.model.spec and index.model.spec.reads_text):
                return index.answer(Search(query, texts=[text], top=top))
            if query.with_concepts:
                return index.answer(Search(query, top=top))
            return index.ask(lambda catalogue, model: browsing.newest(query, top, catalogue, model))

    def _held(self, code: str) -> tuple[Source, str]:
        if not (content_hash := self._session.content_of(image := _image_of(code))):
            raise _not_held()
        return Source.of_file(image), content_hash

    def _cards(self, photos: list[Any]) -> list[dict[str, Any]]:
        self._session.remember(photos)
        fields = "width", "height", "taken", "score", "distance", "concepts", "keep"
        return [
            {"id": base64.urlsafe_b64encode(os.fsencode(photo.image)).decode(), "name": printable(photo.image)}
            | {name: getattr(photo, name) for name in fields if hasattr(photo, name)}
            for photo in photos
        ]


def _image_of(code: str) -> str:
    with suppress(ValueError):
        return os.fsdecode(base64.urlsafe_b64decode(code))
    raise _not_held()


def _not_held() -> HTTPException:
    return HTTPException(404, "The index holds no such photo.")


def _query_of(request: Request) -> Query:
    asked = request.query_params
    wanted, unwanted = ([concept_name(each) for each in asked.getlist(name)] for name in ("with", "without"))
    under, first, last = (asked.get(name, "").strip() or None for name in ("under", "from", "to"))
    return Query.of(wanted, unwanted, None, under and os.path.expanduser(under), first, last)


def _page_number(request: Request) -> int:
    """From 0."""
    text = request.query_params.get("page", "1")
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MOST_PAGES):
        raise HTTPException(400, f"A page is a number from 1 to {MOST_PAGES:,}. Narrow the search to see the rest.")
    return int(text) - 1


def _lesson_in(body: bytes) -> tuple[str, list[str], list[str], bool]:
    with suppress(ValueError, RecursionError):
        match {"yes": [], "no": [], "forget": False} | dict(json.loads(body).items() if body[:1] == b"{" else ()):
            case {"concept": str(concept), "yes": list(yes), "no": list(no), "forget": bool(forget)}:
                if len(yes + no) <= MAX_EXAMPLES and all(isinstance(each, str) for each in yes + no):
                    return concept, yes, no, forget
    raise HTTPException(400, f"A lesson is a concept with up to {MAX_EXAMPLES:,} ids of photos, as yes and no.")


def _json(value: Any, status: int = 200) -> Response:
    """In ASCII, which can hold the lone surrogates of a file name that is no text."""
    return Response(json.dumps(value), status, media_type="application/json")


def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, IndexLockedError):
        return _json({"error": "The index is locked by another writer. Try again when that has finished."}, 423)
    return _json({"error": printable(str(error))}, 400 if isinstance(error, InputError) else 500)
