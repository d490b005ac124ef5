"""The built-in concepts' names in other languages, and how the language of a user's list is told.

``translations/CODE.txt`` has a line ``concept: name, name`` for each built-in concept. ``also_english.txt`` lists the
names in those files that are English words too, such as ``pain`` and ``boot``. ``false_friends.txt`` lists, by
language, the built-in words that mean something there which is no built-in concept, such as the German ``Gift``.
"""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from gpu_hcp.core.errors import UsageError
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.everyday import FOLDER, built_in_name

ENGLISH = "en"
TRANSLATED = ("de", "es", "fr", "it", "ja", "ko", "nl", "pt", "ru", "zh")
"""The languages that have a table. The backbone reads the names of any other."""
PHOTO_OF = {
    "cs": "fotografie: {}.",
    "da": "et billede af {}.",
    "de": "ein foto von {}.",
    "es": "una foto de {}.",
    "fi": "valokuva, jossa on {}.",
    "fr": "une photo de {}.",
    "hu": "egy fénykép: {}.",
    "id": "sebuah foto {}.",
    "it": "una foto di {}.",
    "nb": "et bilde av {}.",
    "nl": "een foto van {}.",
    "no": "et bilde av {}.",
    "pl": "zdjęcie przedstawia {}.",
    "pt": "uma foto de {}.",
    "ro": "o fotografie cu {}.",
    "sv": "ett foto av {}.",
    "tr": "bir {} fotoğrafı.",  # noqa: RUF001
}
"""A prompt that makes the backbone read a word in that language, where it would otherwise read it as English."""
LEAST_WORDS = 2
"""A list is taken to be in a language only if its table has this many of the list's words. One may be chance."""
_CODE = re.compile(r"([a-z]{2,3})(?:[-_][a-z0-9]{2,8})*(?:\.utf-?8)?")
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")


def checked_language(code: str) -> str:
    """Return the language of a code such as ``de``, ``pt-BR`` or ``zh_CN``. Raise UsageError if it is no such code."""
    if not (isinstance(code, str) and (parsed := _CODE.fullmatch(code.strip().lower())) and len(parsed[1]) == 2):
        raise UsageError(f"{code!r} is no language code. Give a two-letter one of ISO 639-1, such as de, fr or ja")
    return parsed[1]


def translations_of(name: str, language: str) -> list[str]:
    """Return the built-in concepts that ``name`` means in a language, whether or not it is typed with its accents."""
    if language not in TRANSLATED:
        return []
    key = _key(name)
    return _table(language).get(key) or (_unaccented_table(language).get(key, []) if key.isascii() else [])


def translations_in_any_language(name: str) -> list[str]:
    """Return the built-in concepts that ``name`` means in any of the tables."""
    return list(dict.fromkeys(word for language in TRANSLATED for word in _table(language).get(_key(name), ())))


def is_false_friend(name: str, language: str) -> bool:
    """Return whether a name that is spelled like a built-in word means something else in a language."""
    return name in dict(_lines("false_friends.txt")).get(language, "").split(", ")


def first_names(language: str) -> dict[str, str]:
    """Return the usual name of each built-in concept in a language."""
    return {concept: names.partition(", ")[0] for concept, names in _lines(f"translations/{language}.txt")}


def is_english(name: str) -> bool:
    """Return whether ``name`` is a built-in word, or an English word that the tables hold too."""
    return built_in_name(name) is not None or name in _also_english()


def with_language(vocabulary: Vocabulary, language: str | None, warn: bool = True) -> Vocabulary:
    """Return one of the user's lists with its names' language: the given one, or else the one that the list shows.

    With ``warn``, a word that is ambiguous for lack of either is logged.
    """
    names = vocabulary.names
    if language is not None:
        return replace(vocabulary, languages=dict.fromkeys(names, checked_language(language)))
    if vocabulary.languages:
        return vocabulary
    if evident := _evident_language(names):
        # A name that only another table has is in another language.
        ours = (
            name
            for name in names
            if is_english(name) or translations_of(name, evident) or not translations_in_any_language(name)
        )
        return replace(vocabulary, languages=dict.fromkeys(ours, evident))
    if warn:
        _warn_of_ambiguous(names)
    return vocabulary


def _evident_language(names: Sequence[str]) -> str | None:
    """Return the language whose table has most of the names that are not English, unless English explains more."""
    if not (foreign := [name for name in names if not is_english(name)]):
        return None
    counts = {language: sum(_key(name) in _table(language) for name in foreign) for language in TRANSLATED}
    best = max(counts, key=counts.__getitem__)
    is_evident = counts[best] >= max(LEAST_WORDS, len(foreign) / 2, _only_english_count(names, best) + 1)
    return best if is_evident else None


def _only_english_count(names: Sequence[str], language: str) -> int:
    return sum(is_english(name) and _key(name) not in _table(language) for name in names)


def _warn_of_ambiguous(names: Sequence[str]) -> None:
    """Name a word that is read as English, if the list as a whole could just as well be in another language."""
    for language in TRANSLATED:
        table = _table(language)
        if sum(not is_english(name) and _key(name) in table for name in names) < _only_english_count(names, language):
            continue
        for name in filter(is_english, names):
            if (meanings := table.get(_key(name))) and built_in_name(name) not in meanings:
                message = "gpu-hcp: %r is read as English. Give --language %s if it means %s, or --language en"
                return logging.getLogger("gpu_hcp").warning(message, name, language, meanings[0])


def _key(name: str) -> str:
    return name.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


@cache
def _lines(file: str) -> list[tuple[str, str]]:
    """Return the two sides of the colon in each line of a file."""
    return [line.partition(": ")[::2] for line in (FOLDER / file).read_text("utf-8").splitlines()]


@cache
def _table(language: str) -> dict[str, list[str]]:
    """Return a map from each name in a language to the built-in concepts that it means."""
    table: dict[str, list[str]] = {}
    for concept, names in _lines(f"translations/{language}.txt"):
        for name in dict.fromkeys(_key(names).split(", ")):
            table.setdefault(name, []).append(concept)
    return table


@cache
def _unaccented_table(language: str) -> dict[str, list[str]]:
    return {_LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", name)): each for name, each in _table(language).items()}


@cache
def _also_english() -> frozenset[str]:
    return frozenset((FOLDER / "also_english.txt").read_text("utf-8").splitlines())
