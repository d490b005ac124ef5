"""Times ``serve``'s first page over HTTP on 1,000,000 rows, against the same ``Index.search`` in a warm process.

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
from gpu_hcp.web.server.pictures import Uploads
from gpu_hcp.web.server.routes import PAGE, Routes
from gpu_hcp.web.server.session import Session

QUERIES = {
    "concept": ({"with": "boat"}, {"with_concepts": "boat"}),
    "text": ({"text": "a red car"}, {"text": "a red car"}),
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


def main() -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, listening(0) as listener:
        index = gpu_hcp.Index.open(folder := linked(ROWS, scratch))
        expected = {what: index.search(top=PAGE, **arguments) for what, (_, arguments) in QUERIES.items()}
        application = Guard(Routes(Session(folder, "auto", False), Uploads(Path(scratch))).application(), "t")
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
            ask("teach", {}, json.dumps({"concept": "our car", "yes": [each["id"] for each in photos[:5]]}))
            ask("photos", {"text": "a blue car"})
        server.should_exit = True
        thread.join()
    targets = [
        at_most(what, figures[what]["served"]["median"] / figures[what]["library"]["median"], 3) for what in QUERIES
    ]
    finish(
        "serve", figures, [*targets, at_most("loads of the text model", loads.call_count, 1)], ("starlette", "uvicorn")
    )


if __name__ == "__main__":
    main()
