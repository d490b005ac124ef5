"""Parses JSON and XML files, with errors that name the file and the line."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.xml_parser import parse_xml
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


def load_xml(path: Path) -> Element:
    """Parse an XML file. Raises InputError if it is malformed or declares entities."""
    with reading(path):
        return parse_xml(path.read_bytes(), path)


def place(path: Path, element: Element) -> str:
    """Return the file and line of an element from ``load_xml``, for messages."""
    return f"{path}, line {getattr(element, 'line', 0)}"


def text_of(element: Element, child: str) -> str:
    """Return the stripped text of a ``child`` element, or an empty string if there is none."""
    return (element.findtext(child) or "").strip()
