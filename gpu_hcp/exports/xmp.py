"""Merges predicted keywords into an XMP packet. Everything else in the packet stays.

A prediction X is ``gpu-hcp|X`` in the hierarchical fields and plain X in ``dc:subject``. A plain keyword
is the user's unless only this product's hierarchical entries account for it.
"""

from collections.abc import Iterable, Sequence

from lxml import etree

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.labels.keywords import DIGIKAM, FLAT, LIGHTROOM, PARENT, RDF, Field, Keyword, Keywords, text_of
from gpu_hcp.io.labels.words import NOT_XML, folded

EMPTY_PACKET = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="gpu-hcp">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>"""
_TREES = (LIGHTROOM, DIGIKAM)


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
        self._rdf: etree._Element = next(self._tree.iter(f"{RDF}RDF"), None)
        if self._rdf is None:
            raise InputError("it is XML, but not XMP")
        self.root = self._tree.getroot()
        self._declared = content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<?xml ")

    def to_bytes(self) -> bytes:
        return etree.tostring(self._tree, encoding="UTF-8", xml_declaration=self._declared) + b"\n"

    def merge(self, concepts: Sequence[str], inherited: Keywords) -> bool:
        """Makes ``concepts`` this product's keywords; False if nothing had to change.

        ``inherited`` are the user's keywords from elsewhere, which this packet would otherwise hide.
        """
        own = Keywords.of_packet(self.root)
        known = own.joined(inherited)
        users, new = known.whole(), known.lacking_in(own)
        user_names = [*known.flat, *(name for keyword in users for name in keyword)]
        spellings = {folded(name): name for name in reversed(user_names)}
        names = (LIGHTROOM.spell((NOT_XML.sub("", concept).strip(),)) for concept in concepts)
        predicted: list[Keyword] = [(PARENT, spellings.get(folded(name), name)) for name in names if name]
        if self._holds(predicted) and not (predicted and new):
            return False
        stale = {name for field in _TREES for keyword in self._ours(field) for name in keyword} - set(user_names)
        flat = [name for (name,) in self._keywords(FLAT) if name not in stale]
        present = set(map(folded, flat))
        for name in [*known.flat, *(keyword[-1] for keyword in new + predicted)]:
            if folded(name) not in present:
                flat.append(name)
                present.add(folded(name))
        self._set(FLAT, [(name,) for name in flat])

        # A plain keyword of the user's that is also predicted needs an entry of its own to stay theirs.
        taken = {folded(keyword[-1]) for keyword in predicted}
        claimed = [keyword for keyword in users if len(keyword) == 1 and folded(keyword[0]) in taken]
        for field in _TREES:
            kept = [keyword for keyword in self._keywords(field) if keyword[0] != PARENT]
            # Photo managers read only the first field that they find, so none may hold predictions alone.
            self._set(field, (kept or (users if predicted or new else [])) + new + claimed + predicted)
        return True

    def _holds(self, predicted: list[Keyword]) -> bool:
        flat = {folded(name) for (name,) in self._keywords(FLAT)}
        return all(folded(keyword[-1]) in flat for keyword in predicted) and all(
            set(map(field.spell, self._ours(field))) == set(map(field.spell, predicted)) for field in _TREES
        )

    def _ours(self, field: Field) -> list[Keyword]:
        return [keyword for keyword in self._keywords(field) if keyword[0] == PARENT]

    def _keywords(self, field: Field) -> list[Keyword]:
        return [field.parse(text) for item in self._items(field) if (text := text_of(item))]

    def _items(self, field: Field) -> list[etree._Element]:
        return [item for container in self._containers(field) for item in container.iterfind(f"{RDF}li")]

    def _containers(self, field: Field) -> list[etree._Element]:
        """The field's lists. A single keyword that is stored as an attribute or as bare text becomes one."""
        containers = []
        for description in self._rdf.iterfind("*"):
            if field.tag in description.attrib:
                _append(description, field.tag).text = description.attrib.pop(field.tag)
            for element in description.iterfind(field.tag):
                if element.find("*") is None:
                    text, element.text = text_of(element), None
                    container = _append(element, RDF + field.container)
                    if text:
                        _append(container, f"{RDF}li").text = text
                containers.append(element.find("*"))
        return containers

    def _set(self, field: Field, keywords: Iterable[Keyword]) -> None:
        """Items that stay are not touched, so they keep their order and their qualifiers."""
        wanted = dict.fromkeys(filter(None, (NOT_XML.sub("", field.spell(keyword)).strip() for keyword in keywords)))
        for item in self._items(field):
            if text_of(item) and text_of(item) not in wanted:
                _remove(item)
        present = set(map(text_of, self._items(field)))
        if missing := [text for text in wanted if text not in present]:
            if not self._containers(field):
                _append(self._description(), field.tag, {field.prefix: field.namespace})
            container = self._containers(field)[0]
            for text in missing:
                _append(container, f"{RDF}li").text = text

    def _description(self) -> etree._Element:
        description = self._rdf.find(f"{RDF}Description")
        if description is None:
            description = _append(self._rdf, f"{RDF}Description")
            description.set(f"{RDF}about", "")
        return description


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
