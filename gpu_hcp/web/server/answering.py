"""The handlers that store the user's answers, list them, and learn from them.

The page keeps no answer of its own. Each is stored at once, as by ``tag``, and teaching learns from stored ones.
"""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gpu_hcp.index.answers import Answer
from gpu_hcp.index.schema import RowFields
from gpu_hcp.labels import concept_name
from gpu_hcp.model.model import Model
from gpu_hcp.search import browsing
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.teaching.answering import MAX_EXAMPLES
from gpu_hcp.web.pages.names import caption_of
from gpu_hcp.web.server.messages import image_of, page_of, reply
from gpu_hcp.web.server.session import Session


class Answering:
    def __init__(self, session: Session) -> None:
        self._session = session

    def answers(self, request: Request) -> Response:
        """Reply with a page of a concept's answers, newest first, and with every concept's numbers of answers.

        With ``unlearned``, only those are listed that teaching could still learn from.
        """
        concept, page = concept_name(request.query_params.get("concept", "")), page_of(request)

        def listed(catalogue: Catalogue, _: Model) -> dict[str, Any]:
            found = browsing.answers_about(concept, catalogue)
            if "unlearned" in request.query_params:
                found = [(answer, rows) for answer, rows in found if rows and not answer.taught]
            counts = Counter((answer.concept, answer.yes) for answer in catalogue.answers if answer.yes is not None)
            return {
                "answers": [self._described(answer, rows, catalogue) for answer, rows in found[page]],
                "total": len(found),
                "more": len(found) > page.stop,
                "concepts": [
                    {"concept": name, "yes": counts[name, True], "no": counts[name, False]}
                    for name in sorted({name for name, _ in counts})
                ],
            }

        return reply(self._session.ask(listed))

    async def answer(self, request: Request) -> Response:
        """Store a yes or a no about one photo and concept, or with null take it back."""
        match await self._body_of(request):
            case {"concept": str(concept), "id": str(photo_id), "yes": bool() | None as yes}:
                return reply(await run_in_threadpool(self._answer, concept, photo_id, yes))
        raise HTTPException(400, "An answer takes a concept, the id of a photo, and yes as true, false or null.")

    async def teach(self, request: Request) -> Response:
        """Learn from the stored answers about some photos, or forget a concept. Reply as ``Index.teach`` does."""
        match {"ids": [], "forget": False} | await self._body_of(request):
            case {"concept": str(concept), "ids": list(ids), "forget": bool(forget)}:
                if len(ids) <= MAX_EXAMPLES and all(isinstance(photo_id, str) for photo_id in ids):
                    return reply(await run_in_threadpool(self._teach, concept, list(map(image_of, ids)), forget))
        raise HTTPException(400, f"Teaching takes a concept with up to {MAX_EXAMPLES:,} ids of photos.")

    async def _body_of(self, request: Request) -> dict[str, Any]:
        """Return the JSON object of a request that would change the index, or an empty one if it has none."""
        if self._session.read_only:
            raise HTTPException(403, "This index is served read-only.")
        with suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(await request.body()), dict):
                return body
        return {}

    def _answer(self, concept: str, photo_id: str, yes: bool | None) -> dict[str, Any]:
        image = image_of(photo_id)
        with self._session.latest() as index, self._session.advice():
            # The answer about a photo that has left the index can still be taken back.
            if yes is not None or not index.ask(lambda rows, _: any(each.image == image for each in rows.answers)):
                self._session.indexed_photo(photo_id)
            choice = {True: "yes", False: "no", None: "undo"}[yes]
            return vars(index.tag(concept, **{choice: [image]}))  # type: ignore[arg-type]

    def _teach(self, concept: str, images: list[str], forget: bool) -> dict[str, Any]:
        """Teach or forget. Photos that have lost their row or their answer meanwhile are left out, and named."""
        with self._session.latest() as index:
            stored = index.ask(lambda catalogue, _: browsing.answers_by_image(concept_name(concept), catalogue))
            yes, no = ([image for image in images if stored.get(image) is verdict] for verdict in (True, False))
            left_out = [caption_of(image) for image in images if image not in stored]
            if left_out and not (yes or no):
                raise HTTPException(409, f"The index no longer has an answer about {', '.join(left_out)}.")
            return vars(index.teach(concept, yes=yes, no=no, forget=forget)) | {"left_out": left_out}

    def _described(self, answer: Answer, rows: list[int], catalogue: Catalogue) -> dict[str, Any]:
        """Describe an answer with its photo: among copies the one that it was given for, if the index holds any."""
        photos = catalogue.describe(np.array(rows, int))[0] or [RowFields(answer.image)]
        photo = min(photos, key=lambda each: each.image != answer.image)
        (summary,) = self._session.summaries([photo], indexed=bool(rows))
        return summary | {"answer": answer.yes, "learned": answer.taught, "indexed": bool(rows)}
