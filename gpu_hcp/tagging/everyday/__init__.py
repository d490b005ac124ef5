"""The built-in vocabulary. Zero-shot scores are also measured against it, whatever the user's words are.

``words.txt`` is a keyword list like any user's. After changing it, run ``scripts/embed_everyday_words.py``.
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
"""What turns up in many photos without being their subject. It takes less evidence to believe in these."""
THRESHOLDS = {"person": 0.45, "man": 0.8, "woman": 0.8}
"""In place of 0.5. People are often small, and a missed one matters. Any person gives man and woman a share each."""
BROAD = _words("food, fruit, vegetables, meat, seafood, dessert, tools, toy, insect, water, plant")
"""People name the kind: a pizza, not food."""
PLAIN = _words("person, dog, cat, horse, cow, sheep, car, bus, train, airplane, motorcycle, table, chair, bed, cup")
"""People name the concept: a cat, not a tabby. A kind says little more, and is more often wrong."""


@cache
def everyday() -> Vocabulary:
    return read_vocabulary(FOLDER / "words.txt")


def built_in_name(word: str) -> tuple[str | None, bool]:
    """The concept or heading that ``word`` names, and whether it does so exactly or only but for a plural's ending."""
    names = _names()
    if word in names:
        return names[word], True
    forms = (word + "s", word + "es", word.removesuffix("s"), word.removesuffix("es"))
    return next((names[form] for form in forms if form in names), None), False


@cache
def _names() -> dict[str, str]:
    words = everyday()
    synonyms = {synonym: name for name, listed in words.synonyms.items() for synonym in listed}
    return synonyms | {name: name for name in [*words.concepts, *words.kinds]}
