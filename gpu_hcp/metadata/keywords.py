"""Parses a photo's keywords, in the user's own spelling, from the XMP fields that hold them."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpu_hcp.core.text import NOT_XML, folded, tidied

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

PARENT = "gpu-hcp"
"""The top-level keyword under which gpu-hcp writes its tags."""
MAX_ITEMS, _MAX_LENGTH = 10_000, 1000
"""The limits for an index: the items in a file's keyword fields, and the characters of one keyword."""
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
# Keywords under these roots were written by a program, so they are not a person's labels.
_MACHINE_ROOTS = (PARENT, "darktable", "_digikam_internal_tags_")
# Flickr's machine tags, such as geo:lat=51.5, which geotagging programs also write.
_MACHINE_TAG = re.compile(r"[a-z]\w*:[a-z]\w*=", re.ASCII | re.IGNORECASE)

Keyword = tuple[str, ...]
"""A keyword's path: the names from the top of its hierarchy down."""


class Field(NamedTuple):
    """An XMP property that holds keywords, in an RDF ``container``. A flat one has no ``separator`` of path levels."""

    prefix: str
    namespace: str
    name: str
    container: str
    separator: str | None

    @property
    def tag(self) -> str:
        return f"{{{self.namespace}}}{self.name}"

    def parse(self, text: str) -> Keyword:
        return tuple(text.split(self.separator)) if self.separator else (text,)

    def spell(self, keyword: Keyword) -> str:
        """Format a keyword for this field. A separator inside a name becomes a hyphen, as it cannot be escaped."""
        if self.separator is None:
            return keyword[-1]
        return self.separator.join(name.replace(self.separator, "-") for name in keyword)


FLAT = Field("dc", "http://purl.org/dc/elements/1.1/", "subject", "Bag", None)
LIGHTROOM = Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "Bag", "|")
DIGIKAM = Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "Seq", "/")
FIELDS = (FLAT, LIGHTROOM, DIGIKAM)


class Keywords(NamedTuple):
    """A photo's hierarchical and flat keywords, without the tags that gpu-hcp wrote."""

    paths: Sequence[Keyword] = ()
    flat: Sequence[str] = ()
    """The keywords without a hierarchy. Programs also repeat each name of the ``paths`` here."""

    @classmethod
    def of_packet(cls, packet: "Element") -> "Keywords":
        return cls.of_fields(*(values(packet, field.tag) for field in FIELDS))

    @classmethod
    def of_fields(cls, flat: list[str], lightroom: list[str], digikam: list[str]) -> "Keywords":
        """Parse the items of ``dc:subject``, ``lr:hierarchicalSubject`` and ``digiKam:TagsList``."""
        paths = [LIGHTROOM.parse(text) for text in lightroom + [text for text in flat if "|" in text]]
        paths += [DIGIKAM.parse(text) for text in flat if "/" in text and is_machine(DIGIKAM.parse(text))]
        flat = [text for text in flat if "|" not in text and not is_machine(DIGIKAM.parse(text))]
        # digiKam separates levels by slashes. The other fields show whether AC/DC is one name or a path.
        others = [*((text,) for text in flat), *paths]
        known = {text: path for path in others for text in ("/".join(path), DIGIKAM.spell(path))}
        paths += [known.get(text) or DIGIKAM.parse(text) for text in digikam]
        paths = list(filter(None, (tuple(name.strip() for name in path if folded(name)) for path in paths)))
        # Drop gpu-hcp's tags, and their flat copies unless the user has a keyword of the same name.
        ours = {name for path in paths if folded(path[0]) == PARENT for name in (*path, "/".join(path[1:]))}
        paths = [path for path in paths if folded(path[0]) != PARENT]
        ours -= {name for path in paths for name in path}
        return cls().joined(cls(paths, [text for text in flat if folded(text) and text not in ours]))

    def joined(self, *others: "Keywords") -> "Keywords":
        """Return the union with ``others``. Of keywords that differ only in case, the first is kept."""
        paths = _distinct(path for keywords in (self, *others) for path in keywords.paths)
        flat = _distinct((text,) for keywords in (self, *others) for text in keywords.flat)
        return Keywords(paths, [text for (text,) in flat])

    def whole(self) -> list[Keyword]:
        """Return the paths, and the flat keywords that do not merely repeat a part of a path."""
        pieces = {folded(name) for path in self.paths for name in path}
        pieces.update(folded("/".join(path[1:])) for path in self.paths if is_machine(path))
        return [*self.paths, *((text,) for text in self.flat if folded(text) not in pieces)]

    def personal(self) -> list[Keyword]:
        """Return the whole keywords that a person gave."""
        return [keyword for keyword in self.whole() if not is_machine(keyword)]

    def texts(self) -> list[str]:
        """Return the keywords that a person gave, without control characters, and with ``|`` between their levels."""
        texts = ("|".join(tidied(NOT_XML.sub("", name)) for name in keyword) for keyword in self.personal())
        return [text for text in texts if len(text) <= _MAX_LENGTH and not _MACHINE_TAG.match(text)]


def keyword_matches(keyword: str, wanted: str) -> bool:
    """Tell whether ``wanted`` is a level of ``keyword``, or a run of its levels, in any case and Unicode form."""
    levels, run = (
        "|".join(filter(None, (folded(name.casefold()) for name in text.split("|")))) for text in (keyword, wanted)
    )
    return bool(run) and f"|{run}|" in f"|{levels}|"


def values(packet: "Element", tag: str) -> list[str]:
    """Return the texts of a top-level property, which may be a list, plain text or an attribute.

    Nested properties are ignored, since they describe other pictures that were placed in this one.
    """
    texts = []
    for description in next(packet.iter(f"{RDF}RDF"), ()):
        texts.append(description.get(tag, "").strip())
        for element in description.iterfind(tag):
            texts += map(text_of, list(element.iter(f"{RDF}li")) or [element])
    return list(filter(None, texts))


def text_of(element: "Element") -> str:
    """Return an element's text. A value that has qualifiers is inside an ``rdf:value`` element."""
    return (element.findtext(f".//{RDF}value") or element.text or "").strip()


def is_machine(keyword: Keyword) -> bool:
    """Tell whether a program wrote the keyword for its own use."""
    return folded(keyword[0]) in _MACHINE_ROOTS


def _key(keyword: Keyword) -> Keyword:
    return tuple(map(folded, keyword))


def _distinct(keywords: Iterable[Keyword]) -> list[Keyword]:
    """Return the keywords in order, without those that differ from an earlier one only in case or Unicode form."""
    first: dict[Keyword, Keyword] = {}
    for keyword in keywords:
        first.setdefault(_key(keyword), keyword)
    return list(first.values())
