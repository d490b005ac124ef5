"""The built-in words. Zero-shot scores are always normalised over all of them, whatever the user's words are.

``words.txt`` has the same format as a user's keyword list. ``senses.csv`` gives each ambiguous word the phrase that is
embedded in its place, and the other built-in concepts that a user may mean by it. CONTRIBUTING.md says what to run
after changing either.
"""

import csv
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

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
SENSITIVE = _words(
    """man, woman, boy, girl, bride, fisherman, couple, family,
    child, baby, toddler, teenager, student, elderly person, elderly man, elderly woman,
    smile, laughing, crying, monk, praying, headscarf, tourist, surgery"""
)
"""Words that guess at a person's sex, relationships, age, mood, faith, origin or health. None is a default tag."""
ANIMAL_PARTS = _words("animal face, paw, tail, whiskers, mane, beak, horns, tusks, antlers, fur")
"""Together with the narrower concepts of ``animal``, the words that must never describe a person."""
PRIMATES = _words("monkey, gorilla, chimpanzee, lemur, animal face, fur")
"""The animal words that a backbone most readily gives to a person."""
THRESHOLDS = {"person": 0.45, "man": 0.8, "woman": 0.8}
"""The thresholds that differ from 0.5, on a backbone that has no calibrator.

People are often small, and missing one matters. Any person raises the probability of both man and woman.
"""
BROAD = _words("food, fruit, vegetables, meat, seafood, dessert, tools, toy, insect, water, plant")
"""Concepts for which people prefer a narrower tag: pizza, not food."""
PLAIN = _words("person, dog, cat, horse, cow, sheep, car, bus, train, airplane, motorcycle, table, chair, bed, cup")
"""Concepts that people prefer to their narrower tags: cat, not tabby. Those add little, and are more often wrong."""


INCIDENTAL = _words(
    """wall, floor, wooden floor, ceiling, tiles, ground, soil, asphalt, concrete, pavement, kerb, road markings, pole,
    railing, roof, door handle, shadow, reflection, ripples, horizon, plant, branch, tree trunk, leaves, petals,
    wood, metal, glass, plastic, stone, paper, fabric, leather, pattern, close-up, printed text, label, cables,
    hair, eye, face, hands, arm, legs, feet, standing, sitting, lying down,
    shirt, t-shirt, sweater, jacket, coat, trousers, jeans, shorts, socks, shoes, trainers,
    animal face, fur, paw, tail, whiskers, mane, beak, feather, wheel, tyre, windscreen, headlights, handlebars"""
)
"""Words that are often true of a photo and seldom say what it is of. Other sure tags come before them."""
_NOT_SINGULAR = _words("blind, crisp, short, sweet, trainer, gear")
"""Words that look like the singular of a built-in word, and usually mean something else."""
_IRREGULAR_PLURALS = dict(
    pair.split(":")
    for pair in _words(
        """men:man, women:woman, children:child, mice:mouse, geese:goose, knives:knife, wolves:wolf, calves:calf,
        shelves:shelf, scarves:scarf, cacti:cactus, foot:feet"""
    )
)


class Sense(NamedTuple):
    """What an ambiguous built-in word means."""

    phrase: str
    """The text that is embedded in its place, such as ``construction crane``."""
    others: list[str]
    """The other built-in concepts that the bare word can mean, such as ``crane bird``."""


@cache
def everyday() -> Vocabulary:
    """Return all built-in words, including the ``SENSITIVE`` ones."""
    return read_vocabulary(FOLDER / "words.txt")


def default_words() -> Vocabulary:
    """Return the default tags. The ``SENSITIVE`` words stay in the hierarchy, as evidence for ``person``."""
    return replace(everyday(), concepts=[word for word in everyday().concepts if word not in SENSITIVE])


@cache
def senses() -> dict[str, Sense]:
    """Return the sense of each ambiguous built-in word."""
    with open(FOLDER / "senses.csv", encoding="utf-8", newline="") as stream:
        _, *rows = csv.reader(stream)
    return {word: Sense(phrase, others.split(";") if others else []) for word, phrase, others in rows}


@cache
def animal_words() -> frozenset[str]:
    """Return the built-in words that name an animal or a part of one."""
    return ANIMAL_PARTS.union(["animal"], everyday().descendants("animal"))


def built_in_name(word: str) -> str | None:
    """Return the built-in concept or heading that an English ``word`` names, in the singular or the plural."""
    names = _names()
    if word in names or word in _NOT_SINGULAR:
        return names.get(word)
    forms = [word + "s", word + "es", word.removesuffix("s"), re.sub("(?<=[sxzho])es$", "", word)]
    forms += [re.sub("ies$", "y", word), re.sub("y$", "ies", word), _IRREGULAR_PLURALS.get(word, word)]
    return next((names[form] for form in forms if form in names), None)


@cache
def _names() -> dict[str, str]:
    """Return a map from every built-in concept, heading and synonym to its main name."""
    words = everyday()
    synonyms = {synonym: name for name, listed in words.synonyms.items() for synonym in listed}
    return synonyms | {name: name for name in [*words.concepts, *words.kinds]}
