"""Expands braces as a shell does: ``{a,b}``, ``{000..127}``, ``{0..90..10}`` and ``{a..f}``, nested or several."""

import re
from collections.abc import Iterator

from gpu_hcp.core.errors import UsageError

MAX_NAMES = 100_000
_MAX_BRACES = 100
_NUMBERS = re.compile(r"(-?[0-9]{1,100})\.\.(-?[0-9]{1,100})(?:\.\.-?([0-9]{1,100}))?")
_LETTERS = re.compile(r"[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]")


def expand_braces(text: str) -> list[str]:
    """Return the names that ``text`` stands for, in order. Braces with no comma or range in them stay as they are.

    Raises UsageError, before making them, if there would be more than ``MAX_NAMES``.

    >>> expand_braces("{a,b}-{08..09}.tar")
    ['a-08.tar', 'a-09.tar', 'b-08.tar', 'b-09.tar']
    """
    if text.count("{") > _MAX_BRACES:
        raise UsageError(f"it has more than {_MAX_BRACES} braces. Give the names in an @list")
    names, done = [""], 0
    for start, end in _outer_braces(text):
        choices = _choices(text[start + 1 : end])
        _check_count(len(names) * len(choices))
        names = [name + text[done:start] + choice for name in names for choice in choices]
        done = end + 1
    return [name + text[done:] for name in names]


def _outer_braces(text: str) -> list[tuple[int, int]]:
    """Return the positions of each pair of braces that is inside no other."""
    opened: list[int] = []
    pairs: list[tuple[int, int]] = []
    for position, character in enumerate(text):
        if character == "{":
            opened.append(position)
        elif character == "}" and opened:
            start = opened.pop()
            pairs = [*(pair for pair in pairs if pair[0] < start), (start, position)]
    return pairs


def _choices(inside: str) -> list[str]:
    if match := _NUMBERS.fullmatch(inside):
        is_padded = any(re.match(r"-?0\d", bound) for bound in (match[1], match[2]))
        width = max(len(match[1]), len(match[2])) if is_padded else 0
        return [str(number).zfill(width) for number in _inclusive(int(match[1]), int(match[2]), int(match[3] or 1))]
    if _LETTERS.fullmatch(inside):
        return [chr(code) for code in _inclusive(ord(inside[0]), ord(inside[-1]), 1)]
    parts = list(_split_at_commas(inside))
    if len(parts) == 1:
        return [f"{{{name}}}" for name in expand_braces(inside)]
    choices: list[str] = []
    for part in parts:
        choices += expand_braces(part)
        _check_count(len(choices))
    return choices


def _split_at_commas(text: str) -> Iterator[str]:
    depth = start = 0
    for position, character in enumerate(text):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if character == "," and depth == 0:
            yield text[start:position]
            start = position + 1
    yield text[start:]


def _inclusive(first: int, last: int, step: int) -> range:
    step = max(step, 1)
    _check_count(abs(last - first) // step + 1)
    return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)


def _check_count(count: int) -> None:
    if count > MAX_NAMES:
        raise UsageError(f"its braces give more names than the limit of {MAX_NAMES:,}. Give their folder, or a glob")
