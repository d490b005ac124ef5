"""Parses JSON and XML files, with errors that name the file and the line."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.text import reading

_FIRST_TAG = re.compile(rb"<!--.*?(?:-->|\Z)|<(?:[\w.-]+:)?([\w.-]+)", re.DOTALL)


def without_whitespace(start: bytes) -> bytes:
    """Remove white space, and the zero bytes and byte order marks of UTF encodings, so that patterns match easily."""
    return start.translate(None, b"\0\xef\xbb\xbf\xff\xfe \t\r\n")


def root_tag(start: bytes) -> bytes | None:
    """Return the name of an XML file's root element without its prefix, or None if ``start`` is not XML."""
    if not without_whitespace(start).startswith(b"<"):
        return None
    return next((tag[1] for tag in _FIRST_TAG.finditer(start.replace(b"\0", b"")) if tag[1]), None)


def load_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse a JSON file. Raises InputError if it cannot be read."""
    try:
        with reading(path):
            return json.loads(path.read_bytes(), object_hook=object_hook)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Correct it, or export the file again"
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text at byte {error.start}. Save the file as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not usable JSON ({error}). Export the file again") from error


class _ElementWithLine(Element):
    """An XML element that knows its line in the file."""

    line = 0


def load_xml(path: Path, data: bytes | None = None) -> Element:
    """Parse an XML file, or ``data`` that came from it. Raises InputError if it is malformed or declares entities."""
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser

    def numbered(tag: str, attributes: dict[str, str]) -> Element:
        element = _ElementWithLine(tag, attributes)
        element.line = parser.parser.CurrentLineNumber + lines_above
        return element

    if data is None:
        with reading(path):
            data = path.read_bytes()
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


def place(path: Path, element: Element) -> str:
    """Return the file and line of an element from ``load_xml``, for messages."""
    return f"{path}, line {getattr(element, 'line', 0)}"


def text_of(element: Element, child: str) -> str:
    """Return the stripped text of a ``child`` element, or an empty string if there is none."""
    return (element.findtext(child) or "").strip()
