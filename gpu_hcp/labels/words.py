"""Normalises concept names, and reads corpora of tags and text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.text import NOT_XML, folded, tidied
from gpu_hcp.labels.text import read_lines

MAX_CONCEPTS = 20_000

SEPARATOR = re.compile(r"[;,|\t\n]")
_QUOTED = re.compile(r"""(["'])(.*)\1""")


class Spelled(str):
    """A concept's normalised name that also keeps the user's ``spelling``."""

    spelling: str


def spelled(name: str, spelling: str) -> str:
    """Return ``name``, as a ``Spelled`` if the ``spelling`` differs from it."""
    if spelling == name:
        return name
    with_spelling = Spelled(name)
    with_spelling.spelling = spelling
    return with_spelling


def spellings_of(names: Iterable[str]) -> dict[str, str]:
    """Return the user's spelling of each name that has one."""
    return {str(name): name.spelling for name in names if isinstance(name, Spelled)}


def concept_name(text: str) -> str:
    """Return a concept's normalised name: Unicode NFKC, in lower case, with single spaces. It may be empty.

    Raises InputError if the text holds a character that XML cannot.
    """
    # A Spelled compares equal to its plain name, so the cache would lose its spelling.
    return text if isinstance(text, Spelled) else _name(text)


@lru_cache(maxsize=1 << 16)
def _name(text: str) -> str:
    if found := NOT_XML.search(text):
        raise InputError(
            f"the name {text.strip()[:60]!r} holds U+{ord(found[0]):04X}, which is no character. Remove it"
        )
    return spelled(folded(text), unicodedata.normalize("NFC", tidied(text)))


def name_in(value: object) -> str:
    """Return the concept that a JSON or YAML value names, or an empty string unless it is text or a whole number."""
    if isinstance(value, Spelled):
        return value
    return concept_name(str(value)) if isinstance(value, str | int) and not isinstance(value, bool) else ""


def check_concept_count(count: int, path: StrPath) -> None:
    if count > MAX_CONCEPTS:
        raise InputError(f"{path} has more concepts than the limit of {MAX_CONCEPTS:,}. Select fewer with --vocabulary")


def split_tags(text: str) -> list[str]:
    """Return the distinct concepts in ``sky;sea``, ``sky, sea``, ``sky|sea`` or ``['sky', 'sea']``, in order."""
    text = text.strip().strip('"')
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    names = (concept_name(unquoted(tag).strip('"')) for tag in SEPARATOR.split(text))
    return list(dict.fromkeys(filter(None, names)))


def unquoted(text: str) -> str:
    text = text.strip()
    quoted = _QUOTED.fullmatch(text)
    return quoted[2] if quoted else text


def read_tag_corpus(path: StrPath) -> list[tuple[str, ...]]:
    """Read a file with one photo's tags on each line. Lines with no tag are left out."""
    photos = []
    for number, line in enumerate(read_lines(path), 1):
        try:
            if tags := split_tags(line):
                photos.append(tuple(tags))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    if not photos:
        raise InputError(f"{path} holds no tag. Put one photo's tags on each line, separated by commas")
    return photos


def read_text_corpus(path: StrPath) -> Iterator[str]:
    """Yield the documents of a file that has one on each line, with single spaces. Empty lines are left out."""
    empty = True
    for words in filter(None, map(str.split, read_lines(path))):
        empty = False
        yield " ".join(words)
    if empty:
        raise InputError(f"{path} holds no text. Put one document on each line")
