"""The handlers that find photos, and say what the names in a search mean."""

from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from gpu_hcp.collection import Index
from gpu_hcp.labels import concept_name
from gpu_hcp.model.model import Model
from gpu_hcp.search import browsing
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.request import Hit
from gpu_hcp.search.request import Request as Search
from gpu_hcp.search.text_confidence import can_judge
from gpu_hcp.search.typed_names import folders_named, meaning_of
from gpu_hcp.web.server.messages import PAGE, id_of, page_of, query_of, reply, sentence
from gpu_hcp.web.server.pictures import Uploads
from gpu_hcp.web.server.session import Session

TEACHING_PAGE = 20
"""The number of photos on a page of the teaching view."""
COMPANIONS = 16
"""How many co-occurring concepts are listed for a query."""


class Searching:
    def __init__(self, session: Session, uploads: Uploads) -> None:
        self._session, self._uploads = session, uploads

    def concepts(self, _: Request) -> Response:
        """Reply with each concept and the number of photos that reach its threshold, the most frequent first."""

        def counted(catalogue: Catalogue, model: Model) -> list[tuple[str, int]]:
            return list(zip(model.concepts, self._session.totals(catalogue, model).tolist(), strict=True))

        return reply(sorted(self._session.ask(counted), key=lambda pair: -pair[1]))

    def meaning(self, request: Request) -> Response:
        """Reply with the concept that a typed name means, or with suggestions."""
        name = request.query_params.get("name", "")
        return reply(self._session.ask(lambda _, model: meaning_of(name, model))._asdict())

    def folders(self, request: Request) -> Response:
        """Reply with the ids of the folders that a typed name means."""
        return reply(list(map(id_of, self._session.ask(partial(folders_named, request.query_params.get("name", ""))))))

    def photos(self, request: Request) -> Response:
        """Reply with one page of the photos that match the request, how they were chosen, and any advice."""
        concept = concept_name(request.query_params.get("teach", ""))
        page = page_of(request, TEACHING_PAGE if concept else PAGE)
        from_overview = self._hits_of_finding(request, page.stop + 1)
        with self._session.latest() as index, self._session.advice() as advice:
            order, hits = from_overview or self._hits(index, request, concept, page.stop + 1)
            answers = index.ask(lambda catalogue, _: browsing.answers_by_image(concept, catalogue)) if concept else {}
        photos = [
            summary | {"score": hit.score, "concepts": hit.concepts, "answer": answers.get(hit.image)}
            for hit, summary in zip(hits[page], self._session.summaries(hits[page]), strict=True)
        ]
        notes = list(map(sentence, dict.fromkeys(advice)))
        return reply({"photos": photos, "more": len(hits) > page.stop, "order": order, "advice": notes})

    def together(self, request: Request) -> Response:
        """Reply with the number of photos that pass the filters, and the concepts that are commonest in them."""
        with self._session.latest() as index, self._session.advice():
            count, found = index.ask(partial(browsing.companions, query_of(request), COMPANIONS))
        return reply({"photos": count, "companions": [companion._asdict() for companion in found]})

    async def upload(self, request: Request) -> Response:
        """Store a photo to search by, and reply with its name."""
        return reply({"dropped": await run_in_threadpool(self._uploads.add, await request.body())})

    def _hits_of_finding(self, request: Request, top: int) -> tuple[str, list[Hit]] | None:
        """Return the order and the first ``top`` photos of a theme or of the outliers, if the request is for those."""
        query, theme = query_of(request), request.query_params.get("theme")
        if theme:
            return "typical", self._session.ask_overview(lambda overview: overview.theme_hits(theme, query, top))
        if "outliers" in request.query_params:
            return "unusual", self._session.ask_overview(lambda overview: overview.outlier_hits(query, top))
        return None

    def _hits(self, index: Index, request: Request, concept: str, top: int) -> tuple[str, list[Hit]]:
        """Return the name of the order that suits the request, and the first ``top`` photos in it.

        ``concept`` is the one that is being taught, if any.
        """
        parameters, query = request.query_params, query_of(request)
        text = parameters.get("text", "").strip()
        if "like" in parameters:
            like = self._session.indexed_photo(parameters["like"])[0]
            return "similar", index.search(like=like, top=top, **query.filters())
        if "dropped" in parameters:
            return "similar", index.search(
                like=self._uploads.path_of(parameters["dropped"]), top=top, **query.filters()
            )
        if text:
            confident = not (concept or "nearest" in parameters) and index.ask(lambda _, model: can_judge(text, model))
            return "likely" if confident else "nearest", index.answer(
                Search(query, texts=[text], top=top, confident=confident)
            )
        if concept in index.model.concepts:
            return "uncertain", index.least_sure(concept, top, **query.filters())
        if concept and index.model.spec and index.model.spec.reads_text:
            return "nearest", index.answer(Search(query, texts=[concept], top=top))
        if query.with_concepts:
            return "score", index.answer(Search(query, top=top))
        return "newest", index.ask(partial(browsing.newest, query, top))
