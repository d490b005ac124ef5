"""Puts the page and its API together. A handler's name is the last part of its URL, as in ``/api/photos``."""

import secrets

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from gpu_hcp.core.errors import GpuHcpError
from gpu_hcp.web.pages.render import page_of
from gpu_hcp.web.server.answering import Answering
from gpu_hcp.web.server.messages import error_reply, reply
from gpu_hcp.web.server.pictures import Uploads
from gpu_hcp.web.server.reviewing import Reviewing
from gpu_hcp.web.server.searching import Searching
from gpu_hcp.web.server.session import Session
from gpu_hcp.web.server.viewing import Viewing

MAX_UPLOAD_BYTES, MAX_ANSWER_BYTES = 64 << 20, 1 << 20
_POLICY = (
    "default-src 'none'; img-src 'self' data:; media-src 'self'; connect-src 'self'; style-src 'nonce-{0}'; "
    "script-src 'nonce-{0}'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def application_for(session: Session, uploads: Uploads) -> Starlette:
    def page(_: Request) -> Response:
        nonce = secrets.token_urlsafe()
        content = page_of("browser.html", name=session.folder.name, nonce=nonce, max_bytes=MAX_UPLOAD_BYTES)
        return HTMLResponse(content, headers={"Content-Security-Policy": _POLICY.format(nonce)})

    def state(_: Request) -> Response:
        return reply(session.state())

    searching, viewing = Searching(session, uploads), Viewing(session, uploads)
    answering, reviewing = Answering(session), Reviewing(session)
    get_handlers = (
        state,
        *(searching.concepts, searching.meaning, searching.folders, searching.photos, searching.together),
        *(viewing.photo, viewing.picture, viewing.video),
        *(answering.answers, reviewing.overview, reviewing.duplicates),
    )
    routes = [
        Route("/", page),
        *(Route(f"/api/{handler.__name__}", handler) for handler in get_handlers),
        Route("/api/upload", searching.upload, methods=["POST"], max_body_size=MAX_UPLOAD_BYTES),
        Route("/api/answer", answering.answer, methods=["POST"], max_body_size=MAX_ANSWER_BYTES),
        Route("/api/teach", answering.teach, methods=["POST"], max_body_size=MAX_ANSWER_BYTES),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys((HTTPException, GpuHcpError), error_reply))
