"""Finds the concepts that a text negates. A text encoder barely sees "without", and finds the very thing instead."""
# ruff: noqa: RUF001

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpu_hcp.tagging.everyday.languages import ENGLISH, is_english, translations_of

Lookup = Callable[[str, str], Sequence[str]]
"""A function from a name and its language to the concepts that it names."""


class Grammar(NamedTuple):
    """How a language negates a noun that follows. Each field is a regular expression."""

    cues: str
    fillers: str
    """The articles and the like that may come before the noun."""
    conjunctions: str
    ends: str
    """The words that end a noun phrase, such as prepositions."""


_GRAMMARS = {
    ENGLISH: Grammar(
        "without|w/o|no|not|except(?: for)?|excluding|free of|(?:is|are|does|do)n't",
        "an?|the|any|other|single|too|very|so|many|much|with|including|containing|showing|contain|show|have",
        "or|nor|and",
        "in|on|at|by|near|under|over|behind|around|from|with|but|during|just|only|visible|present|anywhere|please",
    ),
    "de": Grammar(
        "ohne|kein(?:e[mnrs]?)?|nicht|außer",
        "ein(?:e[mnrs]?)?|de[mnrs]|die|das|andere|viele|mit",
        "oder|und|noch",
        "i[mn]|a[mn]|auf|bei|vor|unter|mit|aber|nur|darauf|drauf|zu",
    ),
    "es": Grammar(
        "sin|no hay|ning[uú]n[oa]?|excepto", "una?|el|l[ao]s?|ning[uú]n[oa]?", "ni|o|y", "en|al?|con|por|sobre|pero"
    ),
    "fr": Grammar(
        "sans|pas|aucune?|sauf", "une?|les?|la|des?|du|aucune?|trop", "ni|ou|et", "dans|sur|sous|à|au|en|avec|mais"
    ),
    "it": Grammar(
        "senza|nessun[oa]?|niente|tranne", "un[oa]?|il|l[aeo]|i|gli", "né|o|e", "in|su(?:l|lla)?|nel(?:la)?|al?|con|ma"
    ),
    "nl": Grammar("zonder|geen|behalve", "een|de|het|andere", "of|en|noch", "in|op|bij|aan|met|maar|erop"),
    "pt": Grammar(
        "sem|nenhuma?|não há|exceto", "uma?|[ao]s?|nenhuma?", "nem|ou|e", "em|n[ao]s?|ao|à|com|por|sobre|mas"
    ),
    "ru": Grammar("без|нет|кроме", "других|всяких", "или|и|ни", "на|в|у|с|под|за|но|а|вокруг"),
}
_UNSPACED = {
    "ja": r"([^\Wぁ-ゖ]+|(?<!\w)[ぁ-ゖ]+?)[のがは]?(?:(?:写って|映って)?(?:い|居)?ない|無い|なし|無し|抜き|以外)",
    "ko": r"(\w+?)[이가은는을를]? ?(?:없|제외|빼고)",
    "zh": r"(?:[没沒]有?|[无無]|不要|不含|不[带帶]|不包[括含])(?:任何)?(\w+?)(?=[的在]|\b)",
}
"""Where the negated noun is in the languages that join it to its cue."""
_NOBODY = re.compile(
    r"\b(?:nobody|no[ -]one|without any(?:one|body)|niemand(?:en)?|nadie|nessuno|ningu[eé]m|никого|아무도)\b"
    "|誰も|無人の"
)
_WORDING_BEFORE = re.compile(r"\b(?:sign|says?|saying|reads?|reading|words?|text|marked)\W*$")
_WORDING_AFTER = re.compile(
    r"(?:parking|smoking|swimming|fishing|diving|camping|cycling|hunting|entry|exit)\b|[\w -]+ (?:signs?|zones?)$"
)
"""With these, "no" belongs to what a sign says, and the sign is what is wanted."""
_ENDINGS = {
    ENGLISH: ("e?s|(?<=(.))\\1y|y|ed", ("", "e")),
    "ru": ("ов|ев|ей|[аяыий]|", ("", "а", "я", "ы", "и", "ь", "о", "е")),
}
"""The endings of plurals and adjectives, or of the genitive, and those that the dictionary form has in their place."""
_IRREGULAR = {"людей": "люди", "детей": "дети", "кошек": "кошки", "лодок": "лодки", "деревьев": "деревья"}


def negated_concepts(text: str, lookup: Lookup) -> list[str]:
    """Return the concepts that a clean text says are absent, as in ``a beach without people or dogs``.

    A whole noun phrase must name the concept, because excluding ``car`` would be wrong for ``no red cars``.
    """
    concepts = list(lookup("person", ENGLISH)) if _NOBODY.search(text) else []
    for language, pattern in _UNSPACED.items():
        concepts += [concept for name in re.findall(pattern, text) for concept in lookup(name, language)]
    for language, grammar in _GRAMMARS.items():
        for cue in re.finditer(rf"(?<![\w\"'-])(?:{grammar.cues}) ", text):
            before, after = text[: cue.start()], text[cue.end() :]
            for name in _listed_names(after, grammar):
                if cue[0] == "no " and _is_no_negation(before, name):
                    break
                concepts += next(filter(None, (lookup(form, language) for form in _forms(name, language))), ())
    return list(dict.fromkeys(concepts))


def _listed_names(text: str, grammar: Grammar) -> Iterator[str]:
    """Yield the noun phrase that a text begins with, and those that are listed with it."""
    clause = re.split(rf"[^\w ,'-]| - | (?:{grammar.ends}|{grammar.cues})\b(?![-'])", text)[0].strip(" ,")
    clause = re.sub(rf",? (?:{grammar.conjunctions})$", "", clause)
    first, *others = re.split(rf",? (?:{grammar.conjunctions}) ", clause)
    # Commas make a list only if a conjunction ends it.
    first, *between = first.split(",")
    yield re.sub(rf"^(?:(?:{grammar.fillers}) |[dl]')+", "", first.strip())
    # An article starts afresh, as in "no cars and a dog", so here it is kept and the phrase names nothing.
    for name in [*between, *others] if others else ():
        yield name.partition(",")[0].strip()


def _is_no_negation(before: str, name: str) -> bool:
    """Return whether a "no" between these is the wording of a sign, or the Portuguese for "in the"."""
    is_portuguese = any(translations_of(word, "pt") and not is_english(word) for word in before.split()[-3:])
    return bool(is_portuguese or _WORDING_BEFORE.search(before) or _WORDING_AFTER.match(name))


def _forms(name: str, language: str) -> Iterator[str]:
    """Yield a name, and then what its dictionary form may be."""
    yield _IRREGULAR.get(name, name)
    if language in _ENDINGS:
        inflected, plain = _ENDINGS[language]
        if ending := re.search(rf"(?<=\w\w\w)(?:{inflected})$", name):
            yield from (name[: ending.start()] + each for each in plain)
