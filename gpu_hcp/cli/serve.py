"""The ``gpu-hcp serve`` command, which serves a page for browsing and teaching an index, on loopback only."""

import errno
import os
import secrets
import socket
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from gpu_hcp.cli import options, output
from gpu_hcp.core.errors import InputError

SUMMARY = "browse, search, correct and teach an index in a web browser, on this machine alone"
EXAMPLES = """\
Open the address that it prints. Ctrl-C ends it.

examples:
  gpu-hcp serve photos.idx
  gpu-hcp serve photos.idx --port 9000 --read-only
"""
HOST, PORT = "127.0.0.1", 8427


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    parser.add_argument("--port", type=_port, metavar="N", help=f"0 takes a free one (default {PORT}, if it is free)")
    parser.add_argument("--read-only", action="store_true", help="allow no corrections and no teaching")
    options.add_device(parser)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0 to 65535")
    return int(text)


def run(args: Namespace) -> int:
    import uvicorn

    from gpu_hcp.index.folder import folder_named
    from gpu_hcp.web.server.guard import Guard
    from gpu_hcp.web.server.pictures import Uploads
    from gpu_hcp.web.server.routes import application_for
    from gpu_hcp.web.server.session import Session

    options.check_device(args.device)
    folder, token = folder_named(args.index), secrets.token_urlsafe(24)
    session = Session(folder, args.device, args.read_only or not os.access(folder, os.W_OK))
    session.state()  # This loads the model, so that an unreadable one fails the command rather than a request.
    with listening(args.port) as listener, TemporaryDirectory(prefix="gpu-hcp-") as scratch:
        application = Guard(application_for(session, Uploads(Path(scratch))), token)
        print(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}", flush=True)
        output.note(args, "open that address in a browser; Ctrl-C ends the server")
        # Requests are not logged, because their URLs hold the token.
        settings = uvicorn.Config(
            application, ws="none", lifespan="off", log_config=None, access_log=False, proxy_headers=False, workers=1
        )
        uvicorn.Server(settings).run([listener])
    return 0


def listening(port: int | None) -> socket.socket:
    """Return a socket that listens on ``port``. With None, it is the default port, or any free one if that is taken."""
    try:
        listener = socket.create_server((HOST, PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listening(0)
        raise InputError(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another, or 0") from None
    # Without this, each response's body waits 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
