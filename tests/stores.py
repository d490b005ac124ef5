"""A real S3 server, moto's, on loopback, with a hook through which tests watch and spoil its answers."""

import logging
import socket
import threading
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
