"""A cache, in the user's cache folder, of results that are slow to compute and safe to lose."""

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
    """Return the path of an entry. ``key`` is everything that its content depends on, as JSON values."""
    return user_cache_path("gpu-hcp") / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def recall(path: Path, mapped: bool = False) -> np.ndarray | None:
    """Return an entry as uint8, or None if it is missing or damaged. A ``mapped`` one is shared between processes."""
    with suppress(OSError, ValueError):
        stored = np.memmap(path, np.uint8, "c") if mapped else np.frombuffer(path.read_bytes(), np.uint8)
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:].tobytes()
        if len(content) and checksum == xxh3_64_digest(content.data):
            return content
    return None


def keep(path: Path, content: bytes | memoryview) -> None:
    """Store an entry if possible, with a checksum that reveals a torn write. A full or read-only disk is no error."""
    with suppress(OSError, StorageError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as stream:
            stream.write(content)
            stream.write(xxh3_64_digest(content))
