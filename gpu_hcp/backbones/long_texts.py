"""Splits a text that is over a text encoder's limit into parts that fit."""

import logging
import re
from collections.abc import Callable

MAX_CHARACTERS = 5000
"""No more of a text is read, as each part costs a pass through the encoder."""
_AFTER_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[。।؟])|(?<=[^\0-\x7f][!?])")
_BREAKS = _AFTER_SENTENCE, re.compile(r"[,;:]\s+|、"), re.compile(r"\s+")
"""Where to split, best first: after a sentence, after a clause, or between words."""


def readable(text: str) -> str:
    """Return the first ``MAX_CHARACTERS`` of a text, and warn if it has more."""
    if rest := text[MAX_CHARACTERS:]:
        message = "gpu-hcp: the text %r is cut off after %s characters. Its end, from %r on, is left out"
        logging.getLogger("gpu_hcp").warning(message, beginning(text), f"{MAX_CHARACTERS:,}", beginning(rest))
    return text[:MAX_CHARACTERS]


def beginning(text: str) -> str:
    """Return enough of a text to recognise it in a message."""
    return text if len(text) <= 60 else text[:57] + "..."


def sentences_of(text: str) -> list[str]:
    """Return a text's distinct sentences, in order."""
    sentences = map(str.strip, _AFTER_SENTENCE.split(text))
    return list(dict.fromkeys(sentence for sentence in sentences if any(map(str.isalpha, sentence))))


def parts_of(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve a text at its best break near the middle, until each part ``fits``. Only white space is lost."""
    if len(text) < 2 or fits(text):
        return [text]
    middle = len(text) // 2
    nearest = (
        min((found.end() for found in pattern.finditer(text)), key=lambda end: abs(end - middle), default=0)
        for pattern in _BREAKS
    )
    cut = next((end for end in nearest if abs(end - middle) <= len(text) // 4 and 0 < end < len(text)), middle)
    return [*parts_of(text[:cut].strip(), fits), *parts_of(text[cut:].strip(), fits)]
