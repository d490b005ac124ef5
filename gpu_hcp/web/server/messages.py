"""Reads the parameters of requests, and writes replies.

A photo's ``id`` is its path's bytes in base64, since a path need not be valid text.
"""

import base64
import json
import os
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gpu_hcp.core.errors import IndexLockedError, InputError
from gpu_hcp.export.terminal import printable
from gpu_hcp.index.schema import RowFields
from gpu_hcp.labels import concept_name
from gpu_hcp.readers.containers import split_member_path
from gpu_hcp.search.query import Query
from gpu_hcp.web.pages.names import caption_of

PAGE = 48
"""The number of photos on a page."""
MAX_PAGES = 2000


def id_of(image: str) -> str:
    return base64.urlsafe_b64encode(os.fsencode(image)).decode()


def image_of(photo_id: str) -> str:
    """Decode a photo's id to its path."""
    with suppress(ValueError):
        return os.fsdecode(base64.urlsafe_b64decode(photo_id))
    raise not_indexed()


def not_indexed() -> HTTPException:
    return HTTPException(404, "The index holds no such photo.")


def query_of(request: Request) -> Query:
    """Return the filters in a request's parameters. A folder is given by its id, like a photo."""
    one, every = request.query_params.get, request.query_params.getlist
    return Query.of(
        with_concepts=list(map(concept_name, every("with"))),
        without_concepts=list(map(concept_name, every("without"))),
        under=list(map(image_of, every("under"))),
        taken_from=one("from") or None,
        taken_to=one("to") or None,
        keyword=every("keyword"),
        flag=every("flag"),
        without_flag=every("without_flag"),
        where=[*every("where"), *(f'image contains "{name}"' for name in every("name"))],
    )


def page_of(request: Request, size: int = PAGE) -> slice:
    """Return the positions of the items on the requested page. Pages are counted from 1."""
    text = request.query_params.get("page", "1")
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_PAGES):
        raise HTTPException(400, f"A page is a number from 1 to {MAX_PAGES:,}. Narrow the search to see the rest.")
    return slice(size * (int(text) - 1), size * int(text))


def summary_of(photo: RowFields) -> dict[str, Any]:
    """Return what a photo's card shows."""
    names = {"name": caption_of(photo.image, photo.end), "short_name": caption_of(photo.image, photo.end, False)}
    fields = {"width": photo.width, "height": photo.height, "taken": photo.taken, "flags": photo.flags or []}
    return {"id": id_of(photo.image), "version": _version_of(photo)} | names | fields


def _version_of(photo: RowFields) -> str:
    """Return a text that changes with the photo's row or local file, for the address of its picture.

    Within one page, a browser reuses the picture of an address without asking the server.
    """
    changed = 0
    with suppress(OSError, ValueError):
        changed = os.stat((split_member_path(photo.image) or [photo.image])[0]).st_ctime_ns if photo.root else 0
    return f"{(photo.content_hash or '')[:8]}-{changed:x}"


def reply(value: Any, status: int = 200) -> Response:
    """Return a JSON response in ASCII, which can escape the lone surrogates of a file name that is not valid text."""
    return Response(json.dumps(value), status, media_type="application/json")


def error_reply(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return reply({"error": error.detail}, error.status_code)
    if isinstance(error, IndexLockedError):
        return reply({"error": "The index is locked by another writer. Try again when that has finished."}, 423)
    return reply({"error": sentence(str(error))}, 400 if isinstance(error, InputError) else 500)


def sentence(message: str) -> str:
    """Write one of the library's messages, which are made to follow ``gpu-hcp:``, as a sentence."""
    text = printable(message.removeprefix("gpu-hcp: "))
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
