"""Times ``serve``'s first page over HTTP on 1,000,000 rows, against the same ``Index.search`` in a warm process.

A correction is timed as the page makes it: the answer is stored, and the photo's tags are fetched again.
The server runs in this process, so that the loads of the text encoder can be counted, before and after teaching.
"""

import json
import socket
import tempfile
import threading
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock
from urllib.parse import urlencode

import uvicorn

import gpu_hcp
from benchmarks.scale.teach import ROWS, linked
from benchmarks.support.harness import CACHE, at_most, check, finish, race
from gpu_hcp.backbones.openvino_runtime import OpenVinoRuntime
from gpu_hcp.cli.serve import listening
from gpu_hcp.web.server.guard import Guard
from gpu_hcp.web.server.messages import PAGE
from gpu_hcp.web.server.pictures import Uploads
from gpu_hcp.web.server.routes import application_for
from gpu_hcp.web.server.session import Session

QUERIES = {
    "concept": ({"with": "boat"}, {"with_concepts": "boat"}),
    "text": ({"text": "a red car"}, {"text": "a red car", "confident": True}),
}


def asking(listener: socket.socket):
    """Return a function that calls one of the server's routes and parses its reply."""

    def ask(route: str, query: dict, body: str | None = None) -> dict:
        connection = HTTPConnection(*listener.getsockname())
        connection.request("POST" if body else "GET", f"/api/{route}?{urlencode(query | {'token': 't'})}", body)
        response = connection.getresponse()
        check(response.status == 200, f"{route} to be answered")
        return json.load(response)

    return ask


def corrections(ask) -> dict:
    """Time the removal of a tag from one photo after another, and a concept's first page after each."""
    ids = iter([photo["id"] for photo in ask("photos", {"with": "boat"})["photos"]])

    def correct() -> None:
        ask("answer", {}, json.dumps({"concept": "boat", "id": (photo_id := next(ids)), "yes": False}))
        check(["boat", False] in ask("photo", {"id": photo_id})["answers"], "the answer to be stored")

    return race({"saving": correct, "page_afterwards": lambda: ask("photos", {"with": "boat"})})


def main() -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, listening(0) as listener:
        index = gpu_hcp.Index.open(folder := linked(ROWS, scratch))
        expected = {what: index.search(top=PAGE, **arguments) for what, (_, arguments) in QUERIES.items()}
        application = Guard(application_for(Session(folder, "auto", False), Uploads(Path(scratch))), "t")
        server = uvicorn.Server(uvicorn.Config(application, lifespan="off", log_level="warning"))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        ask, figures = asking(listener), {}
        with mock.patch.object(
            OpenVinoRuntime, "start_text_encoder", autospec=True, side_effect=OpenVinoRuntime.start_text_encoder
        ) as loads:
            for what, (query, arguments) in QUERIES.items():
                photos = ask("photos", query)["photos"]
                check([each["name"] for each in photos] == [hit.image for hit in expected[what]], "the same photos")
                figures[what] = race(
                    {
                        "served": lambda query=query: ask("photos", query),
                        "library": lambda arguments=arguments: index.search(top=PAGE, **arguments),
                    }
                )
            others = {"photos": {}, "together": {"with": "boat"}, "photo": {"id": photos[0]["id"]}, "state": {}}
            figures |= race({route: lambda r=route, q=query: ask(r, q) for route, query in others.items()})
            figures["correction"] = corrections(ask)
            for photo in photos[:5]:
                ask("answer", {}, json.dumps({"concept": "our car", "id": photo["id"], "yes": True}))
            ask("teach", {}, json.dumps({"concept": "our car", "ids": [photo["id"] for photo in photos[:5]]}))
            ask("photos", {"text": "a blue car"})
        server.should_exit = True
        thread.join()
    concept, text = ({how: times["median"] for how, times in figures[what].items()} for what in QUERIES)
    targets = [
        at_most("a concept's page, against the library", concept["served"] / concept["library"], 3),
        at_most("a text's page, against the library", text["served"] / text["library"], 1.5),
        at_most("a correction, against a page", figures["correction"]["saving"]["median"] / concept["served"], 3),
        at_most("loads of the text model", loads.call_count, 1),
    ]
    finish("serve", figures, targets, ("starlette", "uvicorn"))


if __name__ == "__main__":
    main()
