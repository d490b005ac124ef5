"""Servers on loopback, moto's S3 and a web server, with hooks through which tests watch and spoil their answers."""

import hashlib
import io
import logging
import re
import socket
import tarfile
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

KEY, SECRET = "testing-access-key", "testing-secret-word"


def environment(port):
    """With these, no library looks for credentials or for a server anywhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": "127.0.0.1",
    }


def tar_of(files):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return stream.getvalue()


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes


class Web:
    """Serves ``files`` by the exact target of a request, with ETags and ranges. Text is served as a page.

    ``spoil(reply, whole)`` may change a reply before it is sent. ``requests`` has each one's method and target.
    """

    def __init__(self):
        self.files, self.requests, self.spoil = {}, [], lambda *_: None
        methods = dict.fromkeys(("do_GET", "do_HEAD"), lambda request: self._answer(request))
        handler = type("Handler", (BaseHTTPRequestHandler,), methods)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self._server.handle_error = lambda *_: None  # A client hangs up on a reply that it does not want.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        self.requests.append((request.command, request.path))
        reply = self._reply(self.files.get(request.path), request.headers.get("Range", ""))
        request.send_response_only(reply.status)
        for name, value in reply.headers.items():
            request.send_header(name, value)
        request.end_headers()
        if request.command == "GET":
            request.wfile.write(reply.body)

    def _reply(self, whole, byte_range):
        if whole is None:
            return Reply(404, {"Content-Length": 0}, b"")
        if isinstance(whole, str):
            return Reply(200, {"Content-Type": "text/html"}, whole.encode())
        reply = Reply(200, {"ETag": f'"{hashlib.sha256(whole).hexdigest()}"'}, whole)
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", byte_range):
            start, end = int(asked[1]), min(int(asked[2]) + 1, len(whole))
            reply.status, reply.body = 206, whole[start:end]
            reply.headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(whole)}"
        reply.headers["Content-Length"] = len(reply.body)
        self.spoil(reply, whole)
        return reply


class S3:
    """``fault(kind, path, query)`` may give an error's code, or ``drop``. ``requests`` has each one's kind and path."""

    _STATUS = (("AccessDenied", 403), ("SlowDown", 503), ("InternalError", 500))

    def __init__(self):
        import boto3
        from moto.server import create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self._moto, self.port, self.page_size = create_backend_app("s3"), 0, 1000
        self.requests, self.fault = [], lambda *_: None
        self.start()
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        self.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{self.port}", **keys)

    def start(self):
        from werkzeug.serving import make_server

        self._server = make_server("127.0.0.1", self.port, self._answer, threaded=True)
        self.port = self._server.port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def put(self, bucket, files):
        for key, content in files.items():
            self.client.put_object(
                Bucket=bucket, Key=key, Body=content if isinstance(content, bytes) else content.read_bytes()
            )

    def _answer(self, request, start):
        query = parse_qs(request["QUERY_STRING"])
        kind = "LIST" if "list-type" in query else request["REQUEST_METHOD"]
        self.requests.append((kind, request["PATH_INFO"]))
        if (code := self.fault(kind, request["PATH_INFO"], query)) == "drop":
            request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionAbortedError
        if code:
            start(f"{dict(self._STATUS)[code]} {code}", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{code}</Code><Message>{code} for {KEY}</Message></Error>".encode()]
        if kind == "LIST" and "max-keys" not in query:
            request["QUERY_STRING"] += f"&max-keys={self.page_size}"
        return self._moto(request, start)
