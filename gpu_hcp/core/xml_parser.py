"""Parses XML safely, with errors that name the file and the line."""

from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath


class _ElementWithLine(Element):
    """An XML element that knows its line in the file."""

    line = 0


def parse_xml(data: bytes, path: StrPath) -> Element:
    """Parse XML that came from ``path``. Raises InputError if it is malformed or declares entities."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser

    def numbered(tag: str, attributes: dict[str, str]) -> Element:
        element = _ElementWithLine(tag, attributes)
        element.line = parser.parser.CurrentLineNumber + lines_above
        return element

    # XML allows no blank lines above the declaration, but they are harmless, so they are accepted.
    document = data.lstrip()
    lines_above = data.count(b"\n", 0, len(data) - len(document))
    parser = DefusedXMLParser(target=TreeBuilder(element_factory=numbered))
    try:
        parser.feed(document)
        return parser.close()
    except DefusedXmlException as error:
        raise InputError(
            f"{path}: it declares XML entities, which are never expanded. Remove its <!DOCTYPE>"
        ) from error
    except ParseError as error:
        raise InputError(
            f"{path}, line {error.position[0] + lines_above}: not valid XML ({str(error).split(': line')[0]}). "
            "Correct it, or export the file again, as UTF-8"
        ) from error
    except (LookupError, ValueError) as error:
        raise InputError(f"{path}: its encoding cannot be read ({error}). Save the file as UTF-8") from error
