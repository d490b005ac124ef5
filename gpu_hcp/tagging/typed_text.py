"""Normalises a text as users type or paste it, so that texts which read alike have the same embedding."""

import re
from functools import lru_cache

from gpu_hcp.core.text import folded

_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u2039\u203a\u02bc\xb4`", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\xab\xbb\u300c\u300d\u300e\u300f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | {"_": " "}
)
_DIRECTION_AND_STYLE = re.compile("[\u061c\u202a-\u202e\u2066-\u2069\ufe0e\ufe0f]")
# These shape the letters of Persian, Indic scripts and emoji, so they are removed only beside ASCII or at an end.
_IDLE_JOINERS = re.compile("(?<![^\0-\x7f])[\u200c\u200d]+|[\u200c\u200d]+(?![^\0-\x7f])")
_QUOTED = re.compile(r"""(["'])((?:(?!\1).|(?<=\w)'(?=\w))*+)\1""")


@lru_cache(maxsize=1 << 15)
def clean_text(text: str) -> str:
    """Normalise a text as a concept's name is, with plain quotes and hyphens, and spaces for underscores.

    Quotes around the whole text are removed. The result may be empty.
    """
    # NFKC takes an acute accent apart and turns full-width signs into ASCII, so signs are replaced before and after.
    text = folded(_DIRECTION_AND_STYLE.sub("", text).translate(_PLAIN)).translate(_PLAIN)
    text = " ".join(_IDLE_JOINERS.sub("", text).split())
    while quoted := _QUOTED.fullmatch(text):
        text = quoted[2].strip()
    return text
