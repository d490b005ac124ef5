"""A set of paths that takes ten bytes for each, where a set of strings takes over a hundred."""

from collections import defaultdict
from hashlib import blake2b

_BUCKET_BYTES, _KEPT_BYTES = 2, 10


class SeenPaths:
    """A set of paths, stored as 96-bit digests.

    The chance of any collision among a billion is under one in a billion.
    """

    def __init__(self) -> None:
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)

    def __contains__(self, path: str) -> bool:
        bucket, kept = _digest(path)
        return kept in self._buckets.get(bucket, b"")

    def add(self, path: str) -> bool:
        """Add a path, and return whether it was new."""
        bucket, kept = _digest(path)
        digests = self._buckets[bucket]
        if kept in digests:
            return False
        digests += kept
        return True


def _digest(path: str) -> tuple[bytes, bytes]:
    digest = blake2b(path.encode(errors="surrogatepass"), digest_size=_BUCKET_BYTES + _KEPT_BYTES).digest()
    return digest[:_BUCKET_BYTES], digest[_BUCKET_BYTES:]
