"""Merges predicted keywords into an XMP packet. Everything else in the packet stays.

A prediction X is ``gpu-hcp|X`` in the hierarchical fields and plain X in ``dc:subject``. A plain keyword
is the user's unless only this product's hierarchical entries account for it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lxml import etree

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.labels import concept_name

PARENT = "gpu-hcp"
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
EMPTY_PACKET = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="gpu-hcp">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>"""

Keyword = tuple[str, ...]
"""The names from the top of a hierarchy down."""


class _Field(NamedTuple):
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


_FLAT = _Field("dc", "http://purl.org/dc/elements/1.1/", "subject", "Bag", None)
_LIGHTROOM = _Field("lr", "http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "Bag", "|")
_DIGIKAM = _Field("digiKam", "http://www.digikam.org/ns/1.0/", "TagsList", "Seq", "/")
_TREES = (_LIGHTROOM, _DIGIKAM)


class Packet:
    """Raises InputError if ``content`` is not XMP that can be changed safely."""

    def __init__(self, content: bytes) -> None:
        parser = etree.XMLParser(resolve_entities=False, strip_cdata=False)
        try:
            self._tree = etree.fromstring(content.lstrip(), parser).getroottree()
        except etree.XMLSyntaxError as error:
            raise InputError(f"it is not well-formed XML ({error.msg})") from error
        if self._tree.docinfo.doctype:
            raise InputError("it has a DOCTYPE, which XMP does not allow")
        self._rdf: etree._Element = next(self._tree.iter(f"{_RDF}RDF"), None)
        if self._rdf is None:
            raise InputError("it is XML, but not XMP")
        self._declared = content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<?xml ")

    def to_bytes(self) -> bytes:
        return etree.tostring(self._tree, encoding="UTF-8", xml_declaration=self._declared) + b"\n"

    def user_keywords(self) -> list[Keyword]:
        """From all three fields. A plain keyword counts if it is no part of a hierarchical one."""
        nested = [keyword for field in _TREES for keyword in self._keywords(field)]
        parts = {name for keyword in nested for name in keyword}
        plain = [keyword for keyword in self._keywords(_FLAT) if keyword[0] not in parts]
        return list(dict.fromkeys([keyword for keyword in nested if keyword[0] != PARENT] + plain))

    def merge(self, concepts: Sequence[str], inherited: Sequence[Keyword] = ()) -> bool:
        """Makes ``concepts`` this product's keywords; False if they already were, and nothing has changed.

        ``inherited`` are the user's keywords from elsewhere, which this packet would otherwise hide.
        """
        predicted: list[Keyword] = [(PARENT, _LIGHTROOM.spell((concept,))) for concept in concepts]
        if self._holds(predicted):
            return False
        users = [*self.user_keywords(), *inherited]
        user_names = {name for keyword in users for name in keyword}
        stale = {name for field in _TREES for keyword in self._ours(field) for name in keyword} - user_names
        flat = [keyword for keyword in self._keywords(_FLAT) if keyword[0] not in stale]
        flat += [keyword[-1:] for keyword in inherited]
        present = {concept_name(name) for (name,) in flat}
        self._set(_FLAT, flat + [keyword for keyword in predicted if keyword[-1] not in present])

        # A plain keyword of the user's that is also predicted needs an entry of its own to stay theirs.
        names = {keyword[-1] for keyword in predicted}
        claimed = [keyword for keyword in users if len(keyword) == 1 and concept_name(keyword[0]) in names]
        for field in _TREES:
            kept = [keyword for keyword in self._keywords(field) if keyword[0] != PARENT]
            # Photo managers read only the first field that they find, so none may hold predictions alone.
            self._set(field, (kept or (users if predicted else [])) + claimed + predicted)
        return True

    def _holds(self, predicted: list[Keyword]) -> bool:
        flat = {concept_name(name) for (name,) in self._keywords(_FLAT)}
        return all(keyword[-1] in flat for keyword in predicted) and all(
            set(map(field.spell, self._ours(field))) == set(map(field.spell, predicted)) for field in _TREES
        )

    def _ours(self, field: _Field) -> list[Keyword]:
        return [keyword for keyword in self._keywords(field) if keyword[0] == PARENT]

    def _keywords(self, field: _Field) -> list[Keyword]:
        return [field.parse(text) for item in self._items(field) if (text := _text(item))]

    def _items(self, field: _Field) -> list[etree._Element]:
        return [item for container in self._containers(field) for item in container.iterfind(f"{_RDF}li")]

    def _containers(self, field: _Field) -> list[etree._Element]:
        """The field's lists. A single keyword that is stored as an attribute or as bare text becomes one."""
        containers = []
        for description in self._rdf.iterfind("*"):
            if field.tag in description.attrib:
                _append(description, field.tag).text = description.attrib.pop(field.tag)
            for element in description.iterfind(field.tag):
                if element.find("*") is None:
                    text, element.text = _text(element), None
                    container = _append(element, _RDF + field.container)
                    if text:
                        _append(container, f"{_RDF}li").text = text
                containers.append(element.find("*"))
        return containers

    def _set(self, field: _Field, keywords: Iterable[Keyword]) -> None:
        """Items that stay are not touched, so they keep their order and their qualifiers."""
        wanted = dict.fromkeys(map(field.spell, keywords))
        for item in self._items(field):
            if _text(item) and _text(item) not in wanted:
                _remove(item)
        present = set(map(_text, self._items(field)))
        if missing := [text for text in wanted if text not in present]:
            if not self._containers(field):
                _append(self._description(), field.tag, {field.prefix: field.namespace})
            container = self._containers(field)[0]
            for text in missing:
                _append(container, f"{_RDF}li").text = text

    def _description(self) -> etree._Element:
        description = self._rdf.find(f"{_RDF}Description")
        if description is None:
            description = _append(self._rdf, f"{_RDF}Description")
            description.set(f"{_RDF}about", "")
        return description


def _text(element: etree._Element) -> str:
    return (element.text or "").strip()


def _append(parent: etree._Element, tag: str, namespaces: dict[str, str] | None = None) -> etree._Element:
    """A last child on a line of its own, indented like its siblings."""
    margin = "\n" + " " * sum(1 for _ in parent.iterancestors())
    child = etree.SubElement(parent, tag, nsmap=namespaces)
    if (previous := child.getprevious()) is not None:
        child.tail, previous.tail = previous.tail, parent.text
    else:
        child.tail, parent.text = margin, margin + " "
    return child


def _remove(element: etree._Element) -> None:
    if (previous := element.getprevious()) is not None:
        previous.tail = element.tail
    element.getparent().remove(element)
