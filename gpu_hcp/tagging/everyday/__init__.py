"""The built-in vocabulary. Zero-shot scores are always normalised over these words, whatever the user's words are.

``words.txt`` has the same format as a user's keyword list. After changing it, run ``scripts/embed_everyday_words.py``.
"""

from functools import cache
from pathlib import Path

from gpu_hcp.labels import Vocabulary, read_vocabulary

FOLDER = Path(__file__).parent


def _words(text: str) -> frozenset[str]:
    return frozenset(" ".join(word.split()) for word in text.split(","))


COMMON = _words(
    """person, man, woman, child, hands, hair, smile, group of people, sitting, walking,
    shirt, t-shirt, jacket, coat, sweater, dress, trousers, jeans, shorts, hat, cap, shoes, glasses, sunglasses,
    wristwatch, bag, handbag, backpack,
    sky, blue sky, clouds, tree, plant, houseplant, bush, grass, leaves, branch, flowers, water, ground, rock, hill,
    shadow, night,
    building, house, wall, window, door, roof, floor, ceiling, stairs, railing, fence, pole, road, street, pavement,
    sign, street lamp, bench, car, wheel,
    table, dining table, desk, chair, sofa, shelf, cupboard, countertop, lamp, curtains, rug, cushion, picture frame,
    vase, clock,
    food, plate, bowl, cup, drinking glass, bottle, knife, fork, spoon, box, book, paper, printed text, cables,
    smartphone, monitor, television, wood"""
)
"""Words that apply to many photos without being their subject. They need less evidence than the others."""
THRESHOLDS = {"person": 0.45, "man": 0.8, "woman": 0.8}
"""The thresholds that differ from 0.5.

People are often small, and missing one matters. Any person raises the probability of both man and woman.
"""
BROAD = _words("food, fruit, vegetables, meat, seafood, dessert, tools, toy, insect, water, plant")
"""Concepts for which people prefer a narrower tag: pizza, not food."""
PLAIN = _words("person, dog, cat, horse, cow, sheep, car, bus, train, airplane, motorcycle, table, chair, bed, cup")
"""Concepts that people prefer to their narrower tags: cat, not tabby. Those add little, and are more often wrong."""


@cache
def everyday() -> Vocabulary:
    """Return the built-in vocabulary."""
    return read_vocabulary(FOLDER / "words.txt")


def built_in_name(word: str) -> tuple[str | None, bool]:
    """Return the built-in concept or heading that ``word`` names, or None, and whether the match is exact.

    An inexact match differs only by a plural ending.
    """
    names = _names()
    if word in names:
        return names[word], True
    forms = (word + "s", word + "es", word.removesuffix("s"), word.removesuffix("es"))
    return next((names[form] for form in forms if form in names), None), False


@cache
def _names() -> dict[str, str]:
    """Return a map from every built-in concept, heading and synonym to its main name."""
    words = everyday()
    synonyms = {synonym: name for name, listed in words.synonyms.items() for synonym in listed}
    return synonyms | {name: name for name in [*words.concepts, *words.kinds]}
