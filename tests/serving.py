"""Runs ``gpu-hcp serve`` on loopback, and asks it directly."""

import base64
import http.client
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import uvicorn

from gpu_hcp.cli.serve import listening
from gpu_hcp.web.server.guard import Guard
from gpu_hcp.web.server.pictures import Uploads
from gpu_hcp.web.server.routes import application_for
from gpu_hcp.web.server.session import Session


class Server(NamedTuple):
    address: str
    process: subprocess.Popen | None = None

    def ask(self, route, body=None, headers=(), **query):
        parts = urlsplit(self.address)
        query = {"token": parts.query.partition("=")[2]} | query
        with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
            connection.request(
                "GET" if body is None else "POST", f"/{route}?{urlencode(query, doseq=True)}", body, dict(headers)
            )
            response = connection.getresponse()
            content = response.read()
        return response.status, json.loads(content) if content[:1] in (b"{", b"[") else content


@contextmanager
def serving(folder, *options):
    """The command, in a process of its own."""
    command = [sys.executable, "-m", "gpu_hcp", "serve", folder, "--port", "0", "--quiet", *options]
    # A shell's background job ignores Ctrl-C, and so would its children.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, preexec_fn=heed_ctrl_c, **pipes) as process:
        try:
            yield Server(process.stdout.readline().strip(), process)
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors) == (130, "gpu-hcp: interrupted\n")


@contextmanager
def serving_here(folder, uploads):
    """The same application on a thread, which starts at once and sees what a test has patched."""
    application = Guard(application_for(Session(folder, "cpu", read_only=False), Uploads(uploads)), "t")
    server = uvicorn.Server(uvicorn.Config(application, ws="none", lifespan="off", log_config=None))
    with listening(0) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield Server(f"http://127.0.0.1:{listener.getsockname()[1]}/?token=t")
        finally:
            server.should_exit = True
            thread.join()


def id_of(path):
    return base64.urlsafe_b64encode(os.fsencode(path)).decode()
