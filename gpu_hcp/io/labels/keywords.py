"""A photo's keywords as its user spelled them, and the XMP fields that hold them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from gpu_hcp.io.labels.words import concept_name, folded

PARENT = "gpu-hcp"
RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
# Keywords under these were written by a program, and say nothing of what a person saw.
_MACHINE_ROOTS = (PARENT, "darktable", "_digikam_internal_tags_")

Keyword = tuple[str, ...]
"""The names from the top of a hierarchy down."""


class Field(NamedTuple):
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
        """The fields have no way to escape their separator."""
        if self.separator is None:
            return keyword[-1]
        return self.separator.join(name.replace(self.separator, "-") for name in keyword)


FLAT = Field("dc", "http://purl.org/dc/elements/1.1/", "subject", "Bag", None)
LIGHTROOM = Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "Bag", "|")
DIGIKAM = Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "Seq", "/")
FIELDS = (FLAT, LIGHTROOM, DIGIKAM)


class Keywords(NamedTuple):
    """All but this product's own."""

    paths: Sequence[Keyword] = ()
    flat: Sequence[str] = ()
    """Programs also repeat here each name of the ``paths``."""

    @classmethod
    def of_packet(cls, packet: Element) -> "Keywords":
        return cls.of_fields(*(values(packet, field.tag) for field in FIELDS))

    @classmethod
    def of_fields(cls, flat: list[str], lightroom: list[str], digikam: list[str]) -> "Keywords":
        paths = [LIGHTROOM.parse(text) for text in lightroom + [text for text in flat if "|" in text]]
        paths += [DIGIKAM.parse(text) for text in flat if "/" in text and is_machine(DIGIKAM.parse(text))]
        flat = [text for text in flat if "|" not in text and not is_machine(DIGIKAM.parse(text))]
        # A name with a slash in it, such as AC/DC, is told from a path by the other lists.
        others = [*((text,) for text in flat), *paths]
        known = {text: path for path in others for text in ("/".join(path), DIGIKAM.spell(path))}
        paths += [known.get(text) or DIGIKAM.parse(text) for text in digikam]
        paths = list(filter(None, (tuple(name.strip() for name in path if folded(name)) for path in paths)))
        ours = {name for path in paths if folded(path[0]) == PARENT for name in (*path, "/".join(path[1:]))}
        paths = [path for path in paths if folded(path[0]) != PARENT]
        ours -= {name for path in paths for name in path}
        return cls().joined(cls(paths, [text for text in flat if folded(text) and text not in ours]))

    def joined(self, *others: "Keywords") -> "Keywords":
        """Of those that differ only in case, the first."""
        paths = _distinct(path for each in (self, *others) for path in each.paths)
        flat = _distinct((text,) for each in (self, *others) for text in each.flat)
        return Keywords(paths, [text for (text,) in flat])

    def whole(self) -> list[Keyword]:
        """The paths, and the flat keywords that are no piece of one."""
        pieces = {folded(name) for path in self.paths for name in path}
        pieces.update(folded("/".join(path[1:])) for path in self.paths if is_machine(path))
        return [*self.paths, *((text,) for text in self.flat if folded(text) not in pieces)]

    def concepts(self) -> list[str]:
        """The leaf of every keyword that a person gave."""
        return [concept_name(keyword[-1]) for keyword in self.whole() if not is_machine(keyword)]


def values(packet: Element, tag: str) -> list[str]:
    """A list's items, or one value as plain text or an attribute. Deeper ones are of placed pictures."""
    texts = []
    for description in next(packet.iter(f"{RDF}RDF"), ()):
        texts.append(description.get(tag, "").strip())
        for element in description.iterfind(tag):
            texts += map(text_of, list(element.iter(f"{RDF}li")) or [element])
    return list(filter(None, texts))


def text_of(element: Element) -> str:
    """A value that has qualifiers stands in an element of its own."""
    return (element.findtext(f".//{RDF}value") or element.text or "").strip()


def is_machine(keyword: Keyword) -> bool:
    """Tell whether a program wrote the keyword for its own use."""
    return folded(keyword[0]) in _MACHINE_ROOTS


def _key(keyword: Keyword) -> Keyword:
    return tuple(map(folded, keyword))


def _distinct(keywords: Iterable[Keyword]) -> list[Keyword]:
    first: dict[Keyword, Keyword] = {}
    for keyword in keywords:
        first.setdefault(_key(keyword), keyword)
    return list(first.values())
