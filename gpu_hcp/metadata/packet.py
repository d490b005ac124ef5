"""Reads and changes the properties of an XMP packet. Whatever is not changed stays as it was written."""

from collections.abc import Iterable, Iterator
from copy import deepcopy

from lxml import etree

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.text import NOT_XML
from gpu_hcp.metadata.keywords import RDF, Field, text_of, values

TOOLKIT = "gpu-hcp"
EMPTY_PACKET = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="{TOOLKIT}">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>""".encode()
XML = "{http://www.w3.org/XML/1998/namespace}"
NAMESPACES = {
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "darktable": "http://darktable.sf.net/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "gpuhcp": "urn:gpu-hcp:xmp:1",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpDM": "http://ns.adobe.com/xmp/1.0/DynamicMedia/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
}

Properties = dict[str, etree._Element]
"""Top-level properties, keyed by ``name_of`` their tags."""


def name_of(tag: str) -> str:
    """Return the name by which a property is compared, from its ``{namespace}name`` or its usual ``prefix:name``.

    A slash at the namespace's end does not count, because Exiv2 adds one when it rewrites a packet.
    """
    if not tag.startswith("{"):
        prefix, _, name = tag.partition(":")
        tag = f"{{{NAMESPACES[prefix]}}}{name}"
    return tag.replace("/}", "}")


def new_property(prefixed_name: str, texts: list[str], container: str | None = None) -> etree._Element:
    """Build a property with a list (``Bag``, ``Seq`` or ``Alt``) of ``texts``, or with only the first text."""
    prefix, _, name = prefixed_name.partition(":")
    element = etree.Element(f"{{{NAMESPACES[prefix]}}}{name}", nsmap={prefix: NAMESPACES[prefix]})
    if container is None:
        element.text = texts[0]
        return element
    items = etree.SubElement(element, RDF + container, nsmap={"rdf": RDF[1:-1]})
    if container == "Alt":
        etree.SubElement(items, f"{RDF}li", {f"{XML}lang": "x-default"}).text = texts[0]
    else:
        for text in texts:
            etree.SubElement(items, f"{RDF}li").text = text
    return element


def is_property(tag: str) -> bool:
    """Tell whether a tag names a property or a structure's field, as opposed to the syntax of RDF or XML."""
    return tag.startswith("{") and not tag.startswith((RDF, XML))


class Packet:
    """An XMP packet. Raises InputError if ``content`` is not XMP that can be changed safely.

    With ``recover``, malformed XML is parsed as far as possible.
    """

    def __init__(self, content: bytes, recover: bool = False) -> None:
        parser = etree.XMLParser(resolve_entities=False, strip_cdata=False, recover=recover, huge_tree=recover)
        try:
            self.root = etree.fromstring(content.lstrip(), parser)
        except etree.XMLSyntaxError as error:
            raise InputError(f"it is not well-formed XML ({error.msg})") from error
        if self.root is None:
            raise InputError("it is not XML")
        self._tree = self.root.getroottree()
        if self._tree.docinfo.doctype:
            raise InputError("it has a DOCTYPE, which XMP does not allow")
        self._rdf: etree._Element = next(self._tree.iter(f"{RDF}RDF"), None)
        if self._rdf is None:
            raise InputError("it is XML, but not XMP")
        self._declared = content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<?xml ")

    @property
    def toolkit(self) -> str | None:
        """The program that created the file, or last rewrote all of it."""
        return self.root.get("{adobe:ns:meta/}xmptk")

    def to_bytes(self) -> bytes:
        return etree.tostring(self._tree, encoding="UTF-8", xml_declaration=self._declared) + b"\n"

    def properties(self) -> Properties:
        """Return the top-level properties. One that is stored as an attribute is given as an element too."""
        found: Properties = {}
        for description in self._descriptions():
            for tag in filter(is_property, description.attrib):
                prefixes = {prefix: uri for prefix, uri in description.nsmap.items() if tag.startswith(f"{{{uri}}}")}
                element = etree.Element(tag, nsmap=prefixes)
                element.text = description.get(tag)
                found.setdefault(name_of(tag), element)
            for element in description.iterfind("*"):
                if is_property(element.tag):
                    found.setdefault(name_of(element.tag), element)
        return found

    def set_property(self, element: etree._Element) -> None:
        """Add a copy of ``element`` in place of any property of its name."""
        self.remove_property(name_of(element.tag))
        _append(self._first_description(), deepcopy(element))

    def remove_property(self, name: str) -> None:
        for description in self._descriptions():
            for tag in filter(is_property, list(description.attrib)):
                if name_of(tag) == name:
                    del description.attrib[tag]
            for element in description.findall("*"):
                if is_property(element.tag) and name_of(element.tag) == name:
                    _remove(element)

    def keywords(self, field: Field) -> list[str]:
        return values(self.root, field.tag)

    def set_keywords(self, field: Field, texts: Iterable[str]) -> None:
        """Make ``texts`` the field's items. Those that stay are not touched, and so keep their order and qualifiers."""
        wanted = dict.fromkeys(filter(None, (NOT_XML.sub("", text).strip() for text in texts)))
        present = set(self.keywords(field))
        if present == set(wanted):
            return
        if not wanted:
            # exiftool would read an empty list as one blank keyword.
            self.remove_property(name_of(field.tag))
            return
        containers = self._containers(field)
        if not containers:
            _append(self._first_description(), etree.Element(field.tag, nsmap={field.prefix: field.namespace}))
            containers = self._containers(field)
        for container in containers:
            for item in container.findall(f"{RDF}li"):
                if text_of(item) and text_of(item) not in wanted:
                    _remove(item)
        for text in wanted:
            if text not in present:
                _append(containers[0], etree.Element(f"{RDF}li")).text = text

    def _containers(self, field: Field) -> list[etree._Element]:
        """Return the field's RDF lists. A single keyword stored as an attribute or as bare text is made a list."""
        containers = []
        for description in self._descriptions():
            if field.tag in description.attrib:
                _append(description, etree.Element(field.tag)).text = description.attrib.pop(field.tag)
            for element in description.iterfind(field.tag):
                if element.find("*") is None:
                    text, element.text = text_of(element), None
                    container = _append(element, etree.Element(RDF + field.container))
                    if text:
                        _append(container, etree.Element(f"{RDF}li")).text = text
                containers.append(element.find("*"))
        return containers

    def _descriptions(self) -> Iterator[etree._Element]:
        return self._rdf.iterfind("*")

    def _first_description(self) -> etree._Element:
        description = self._rdf.find(f"{RDF}Description")
        if description is None:
            description = _append(self._rdf, etree.Element(f"{RDF}Description", {f"{RDF}about": ""}))
        return description


def _append(parent: etree._Element, child: etree._Element) -> etree._Element:
    """Add a last child on a line of its own, indented like its siblings."""
    margin = "\n" + " " * sum(1 for _ in parent.iterancestors())
    parent.append(child)
    if (previous := child.getprevious()) is not None:
        child.tail, previous.tail = previous.tail, parent.text
    else:
        child.tail, parent.text = margin, margin + " "
    return child


def _remove(element: etree._Element) -> None:
    """Remove an element, and keep the indentation of what follows it."""
    if (previous := element.getprevious()) is not None:
        previous.tail = element.tail
    element.getparent().remove(element)
