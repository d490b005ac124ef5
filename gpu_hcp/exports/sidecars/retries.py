"""What one export of sidecars leaves for the next, in the index's folder."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from gpu_hcp.core.files import replacing

FILE_NAME = "sidecars-to-retry.json"


@dataclass
class RetryList:
    photos: dict[str, str | None] = field(default_factory=dict)
    """The photos that failed or were skipped, with their content hashes, by which a moved one is found."""
    last_exports: dict[str, int] = field(default_factory=dict)
    """For each set of filters, when its last export began, in nanoseconds since the epoch."""
    incomplete: bool = False
    """Whether an earlier list was lost, so that any photo may be waiting."""

    @classmethod
    def read(cls, folder: Path) -> "RetryList | None":
        """Return the index's list, or None if it has none. A damaged one comes back empty and ``incomplete``."""
        try:
            stored = json.loads((folder / FILE_NAME).read_bytes())
            if stored.pop("checksum") == _checksum(stored):
                return cls(**stored)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pass
        return cls(incomplete=True)

    def write(self, folder: Path) -> None:
        """Replace the index's list atomically. Raises StorageError."""
        with replacing(folder / FILE_NAME) as stream:
            stream.write(json.dumps(vars(self) | {"checksum": _checksum(vars(self))}, indent=1).encode() + b"\n")


def _checksum(fields: dict[str, object]) -> str:
    return xxh3_64_hexdigest(json.dumps(fields, sort_keys=True).encode())
