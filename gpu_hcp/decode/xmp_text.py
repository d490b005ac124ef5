"""Decodes an XMP packet, and finds simple values in it without an XML parser, which also works on a damaged one."""

import json
import re

_NAMESPACES = {
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}
_DECLARATION = re.compile(r"""xmlns:([\w.-]+)\s*=\s*["'](http://ns\.adobe\.com/\w+/1\.0)/?["']""")
_XML_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*>")
_VALUE = re.compile(
    r"""\s*=\s*(?:"([^"<]{0,100})"|'([^'<]{0,100})')"""
    r"|(?:\s[^<>]{0,200})?(?<!/)>(?:\s*<rdf:[^<>]{0,100}>){0,3}\s*(?:<!\[CDATA\[)?([^<\]]{0,100})"
)


def as_text(packet: bytes) -> str:
    """Decode a packet in UTF-8, UTF-16 or UTF-32, or else in Windows-1252, and drop the padding around it."""
    # JSON has the same rule for telling these apart: a byte order mark, or else the zeros in the first characters.
    encoding = json.detect_encoding(packet)
    try:
        text = packet.decode(encoding, "strict" if encoding == "utf-8" else "replace")
    except UnicodeDecodeError:
        text = packet.decode("cp1252", "replace")
    return text.strip("\0 \t\r\n\x1a")


def as_utf8(packet: bytes) -> bytes:
    """Return a packet in UTF-8, without any declaration of another encoding."""
    return _XML_DECLARATION.sub("", as_text(packet), 1).encode()


class XmpText:
    """The text of an XMP packet, in which properties are found under whatever prefixes it declares."""

    def __init__(self, packet: bytes | str) -> None:
        self._text = as_text(packet) if isinstance(packet, bytes) else packet
        self._declared = {prefix: f"{uri}/" for prefix, uri in _DECLARATION.findall(self._text)}

    def get(self, prefixed_name: str) -> str:
        """Return a simple value, which may be written as an attribute or as an element, or an empty string."""
        usual, _, name = prefixed_name.partition(":")
        if name not in self._text:
            return ""
        prefixes = [prefix for prefix, uri in self._declared.items() if uri == _NAMESPACES[usual]] or [usual]
        for prefix in prefixes:
            for found in re.finditer(rf"{re.escape(prefix)}:{name}", self._text):
                is_opening = self._text[found.start() - 1] in "< \t\r\n"
                match = _VALUE.match(self._text, found.end()) if is_opening else None
                if match and (value := "".join(match.groups("")).strip()) and not self._is_nested(found.start()):
                    return value.replace("&quot;", '"').replace("&apos;", "'").replace("&#39;", "'")
        return ""

    def _is_nested(self, offset: int) -> bool:
        """Tell whether ``offset`` is in a list's item, which describes something else, such as a placed picture."""
        opened = self._text.rfind("<rdf:Bag", 0, offset)
        return opened > self._text.rfind("</rdf:Bag", 0, offset) and not self._text.startswith("/>", opened + 8)
