"""Runs MinIO on loopback, behind a proxy that delays and counts requests. Run as a script, this is the proxy."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import s3fs

DELAY = 0.05
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


class Store:
    """A MinIO server. ``files`` reaches it directly, and environment variables send other clients via the proxy."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log, (self._port, self._delayed, self._console) = (
            folder,
            folder / "requests",
            _free_ports(3),
        )
        keys = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark-secret"}
        os.environ |= keys | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._delayed}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.files = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{self._port}")

    def start(self) -> None:
        program = shutil.which("minio") or sys.exit("Install MinIO; conda-forge has it as minio-server.")
        settings = {"MINIO_ROOT_USER": "benchmark", "MINIO_ROOT_PASSWORD": "benchmark-secret"}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_CI_CD": "1"}
        places = "--address", f"127.0.0.1:{self._port}", "--console-address", f"127.0.0.1:{self._console}"
        command = program, "server", self._folder / "data", "--certs-dir", self._folder / "certs", "--quiet", *places
        self._server = subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while self._server.poll() is None:
            with suppress(Exception):
                return self.files.call_s3("list_buckets")
            time.sleep(0.1)
        sys.exit("MinIO did not start.")

    def stop(self) -> None:
        self._server.kill()
        self._server.wait()

    def requests(self) -> Counter[str]:
        """Return the number of requests of each type since the last call."""
        kinds = Counter(self._log.read_text().split())
        self._log.write_text("")
        return kinds


@contextmanager
def running(folder: Path) -> Iterator[Store]:
    """Start the server and its proxy, and stop both on exit."""
    store = Store(folder)
    store.start()
    with subprocess.Popen([sys.executable, __file__, str(store._delayed), str(store._port), store._log]) as proxy:
        try:
            time.sleep(1)
            yield store
        finally:
            proxy.kill()
            store.stop()


def _free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in listeners]
    for each in listeners:
        each.close()
    return ports


async def _serve(port: int, server_port: int, log: int) -> None:
    async def forward(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 18):
                if request := _REQUEST.match(data):
                    os.write(log, (b"LIST" if b"list-type=" in request[2] else request[1]) + b"\n")
                    await asyncio.sleep(DELAY)
                target.write(data)
                await target.drain()
        target.close()

    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", server_port)
            await asyncio.gather(forward(from_client, to_server), forward(from_server, to_client))
        to_client.close()

    await (await asyncio.start_server(connect, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(
        _serve(int(sys.argv[1]), int(sys.argv[2]), os.open(sys.argv[3], os.O_WRONLY | os.O_APPEND | os.O_CREAT))
    )
