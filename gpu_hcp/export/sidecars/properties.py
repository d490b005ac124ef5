"""Keeps a sidecar's copies of the photo's rating, caption and other properties up to date.

This is a three-way merge. The record says which value was copied. If the sidecar still has that value, it is updated
from the photo. Any other value is the user's edit, and stays.
"""

from gpu_hcp.metadata.copied_properties import digests_of, users_properties
from gpu_hcp.metadata.packet import Packet, Properties, name_of
from gpu_hcp.metadata.record import EDITED, Record, digest

_DATE_TAKEN, _DATE_CREATED = name_of("exif:DateTimeOriginal"), name_of("photoshop:DateCreated")


def overlaid(lower: Properties, upper: Properties) -> Properties:
    """Merge two sets of properties. ``upper`` takes precedence where both have one."""
    joined = lower | upper
    # Photo managers prefer the date taken, so that of ``lower`` would overrule a corrected creation date.
    if _DATE_CREATED in upper and _DATE_TAKEN not in upper:
        joined.pop(_DATE_TAKEN, None)
    return joined


def merge_properties(packet: Packet, record: Record, source: Properties, same_picture: bool) -> None:
    """Copy ``source`` into ``packet`` and remove the copies that it no longer has. ``record`` is updated."""
    present, users = packet.properties(), users_properties(packet, record)
    wanted, before = overlaid(source, users), record.properties
    record.properties = {}
    for name in dict.fromkeys([*wanted, *present]):
        key = digest(name)
        if name in users:
            if key in before:
                record.properties[key] = EDITED
        elif name not in wanted:
            packet.remove_property(name)
        elif name not in present and key in before and same_picture:
            record.properties[key] = EDITED
        else:
            record.properties[key] = digests_of(wanted[name])
            if name not in present or record.properties[key] != before[key]:
                packet.set_property(wanted[name])
