"""The record, kept inside a sidecar, of what gpu-hcp wrote there and of what the user has deleted since.

It lets an export tell its own entries from the user's edits. It holds only digests, so that a word or a value
that was removed from a sidecar is no longer in the file.
"""

import json
from dataclasses import dataclass, field

from xxhash import xxh3_64_hexdigest

from gpu_hcp.metadata.packet import Packet, name_of, new_property

_PROPERTY = "gpuhcp:Record"
EDITED = "edited"
"""Replaces a copied property's digests in the record, once the user has changed or deleted the copy."""


def digest(text: str) -> str:
    """Return a short hash of ``text``, as 12 hex digits."""
    return xxh3_64_hexdigest(text.encode(errors="replace"))[:12].upper()


@dataclass
class Record:
    """What exports have written to one sidecar. Tags and keywords are stored as digests, from ``key_of``."""

    created: bool = False
    """Whether gpu-hcp made the file."""
    holds_properties: bool = False
    """Whether the photo's properties are copied to the file. A user's own sidecar omits them by the user's choice."""
    picture: bytes = b""
    """The fingerprint of the picture that the user's deletions apply to."""
    tags: set[str] = field(default_factory=set)
    former_tags: set[str] = field(default_factory=set)
    """Tags that an export has removed. If a manager writes one back from its database, it is still not the user's."""
    deleted_tags: set[str] = field(default_factory=set)
    entries: set[str] = field(default_factory=set)
    """The items that gpu-hcp added to the keyword fields, apart from the paths under ``gpu-hcp``."""
    deleted_keywords: set[str] = field(default_factory=set)
    properties: dict[str, str] = field(default_factory=dict)
    """The digests of each copied property's value, keyed by the digest of its name."""

    @classmethod
    def read(cls, packet: Packet) -> "Record | None":
        """Return the packet's record, or None if it has none or a damaged one."""
        element = packet.properties().get(name_of(_PROPERTY))
        if element is None:
            return None
        try:
            stored = json.loads(element.text or "")
            stored["picture"] = bytes.fromhex(stored.get("picture", ""))
            return cls(**{name: type(empty)(stored.get(name, empty)) for name, empty in vars(cls()).items()})
        except (ValueError, TypeError, AttributeError):
            return None

    def write(self, packet: Packet) -> None:
        """Store the record as a single text property, which is the form that other programs preserve most reliably."""
        if Record.read(packet) != self:
            fields = vars(self) | {"picture": self.picture.hex().upper()}
            stored = {name: value for name, value in fields.items() if value}
            text = json.dumps(stored, default=sorted, separators=(",", ":"))
            packet.set_property(new_property(_PROPERTY, [text]))
