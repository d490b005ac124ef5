"""Normalises the names of concepts and keywords."""

import re
import unicodedata
from functools import lru_cache

# Soft hyphens, zero-width spaces, direction marks and byte order marks come along with pasted text.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")
NOT_XML = re.compile("[\ufffe\uffff]")
"""The printable characters that XML cannot hold. The unprintable ones become spaces in a name."""


def tidied(text: str) -> str:
    """Remove invisible characters, and collapse white space and control characters to single spaces."""
    return " ".join(_UNPRINTABLE.sub(" ", _INVISIBLE.sub("", text)).split())


@lru_cache(maxsize=1 << 16)
def folded(text: str) -> str:
    """Return the form in which names are compared. Unlike ``concept_name``, this never raises an error."""
    text = tidied(NOT_XML.sub("", text))
    # Normalised twice, because lower case can leave letters and accents that combine.
    return " ".join(unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).lower()).split())
