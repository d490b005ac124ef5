"""Results that are slow to make and safe to lose, in the user's cache folder."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from xxhash import xxh3_64_digest

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import replacing

_CHECKSUM_BYTES = 8


def cache_file(kind: str, *key: object) -> Path:
    """``key`` is everything that the content depends on."""
    return user_cache_path("gpu-hcp") / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def recall(path: Path, mapped: bool = False) -> np.ndarray | None:
    """uint8; None if it is not there, or is damaged. What is ``mapped`` is shared between processes."""
    with suppress(OSError, ValueError):
        stored = np.memmap(path, np.uint8, "c") if mapped else np.frombuffer(path.read_bytes(), np.uint8)
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:].tobytes()
        if len(content) and checksum == xxh3_64_digest(content.data):
            return content
    return None


def keep(path: Path, content: bytes | memoryview) -> None:
    """A full disk or a read-only home only costs time. What a power cut spoils, the checksum finds."""
    with suppress(OSError, StorageError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as stream:
            stream.write(content)
            stream.write(xxh3_64_digest(content))
