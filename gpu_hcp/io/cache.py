"""Results that are slow to make and safe to lose, in the user's cache folder."""

import hashlib
import json
import zlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from gpu_hcp.core.errors import StorageError
from gpu_hcp.io.files import replacing

_CHECKSUM_BYTES = 4


def cache_file(kind: str, *key: object) -> Path:
    """``key`` is everything that the content depends on."""
    return user_cache_path("gpu-hcp") / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def recall(path: Path) -> bytes | None:
    """None if it is not there, or is damaged."""
    with suppress(OSError), path.open("rb") as stream:
        checksum, content = stream.read(_CHECKSUM_BYTES), stream.read()
        if content and checksum == _checksum(content):
            return content
    return None


def keep(path: Path, content: bytes | memoryview) -> None:
    """A full disk or a read-only home only costs time. What a power cut spoils, the checksum finds."""
    with suppress(OSError, StorageError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as stream:
            stream.write(_checksum(content))
            stream.write(content)


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
