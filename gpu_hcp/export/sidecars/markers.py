"""Writes a video's shots as a track of XMP Dynamic Media markers, beside the user's own tracks.

The track carries a digest of its markers. If they no longer match it, the user has edited them, and they stay.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy

from lxml import etree

from gpu_hcp.metadata.copied_properties import digests_of
from gpu_hcp.metadata.keywords import RDF
from gpu_hcp.metadata.packet import NAMESPACES, TOOLKIT, Properties, is_property, name_of, new_property

_TRACKS, _MARKERS, _DIGEST = map(name_of, ("xmpDM:Tracks", "xmpDM:markers", "gpuhcp:Digest"))


def track_of(shots: Iterable[tuple[float, float, Sequence[str]]]) -> etree._Element:
    """Build a track with a marker for each shot, from its start and end in seconds and its tags."""
    markers = new_property("xmpDM:markers", [], "Seq")
    for start, end, tags in shots:
        first, last = round(1000 * start), round(1000 * end)
        markers[0].append(_structure(startTime=str(first), duration=str(last - first), name=", ".join(tags)))
    # The rate f1000 makes the markers count in milliseconds.
    track = _structure(trackName=TOOLKIT, trackType="Index", frameRate="f1000")
    track.extend([markers, new_property("gpuhcp:Digest", [digests_of(markers)])])
    etree.indent(track, " ", level=5)
    return track


def with_track(properties: Properties, track: etree._Element) -> Properties:
    """Return the properties with ``track`` after the tracks that they have, in place of any earlier export's."""
    tracks = new_property("xmpDM:Tracks", [], "Bag")
    tracks[0].extend(deepcopy(item) for item in [*(t for t in _tracks_in(properties) if not _is_unedited(t)), track])
    return properties | {_TRACKS: tracks}


def update_track(users: Properties, track: etree._Element) -> None:
    """Replace an earlier export's track in place, among tracks that the user has edited and that no merge updates."""
    for earlier in _tracks_in(users):
        if _is_unedited(earlier) and digests_of(earlier) != digests_of(track):
            earlier.getparent().replace(earlier, deepcopy(track))


def _tracks_in(properties: Properties) -> list[etree._Element]:
    return properties[_TRACKS].findall(f"*/{RDF}li") if _TRACKS in properties else []


def _structure(**fields: str) -> etree._Element:
    """Build a list item with those of the Dynamic Media fields that are not blank."""
    prefixes = {"rdf": RDF[1:-1], "xmpDM": NAMESPACES["xmpDM"]}
    item = etree.Element(f"{RDF}li", {f"{RDF}parseType": "Resource"}, nsmap=prefixes)
    item.extend(new_property(f"xmpDM:{name}", [text]) for name, text in fields.items() if text)
    return item


def _is_unedited(track: etree._Element) -> bool:
    """Tell whether an export wrote the track's markers, in whichever of RDF's forms they have been saved since."""
    holder = next(track.iterfind(f"{RDF}Description"), track)
    fields = {name_of(field.tag): field for field in holder.iterfind("*") if is_property(field.tag)}
    texts = {name_of(tag): text for tag, text in holder.attrib.items() if is_property(tag)}
    texts |= {name: field.text for name, field in fields.items()}
    return _MARKERS in fields and texts.get(_DIGEST) == digests_of(fields[_MARKERS])
