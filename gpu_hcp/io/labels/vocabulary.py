"""Vocabularies: plain lists of concepts, and keyword lists as Lightroom exports them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.io.labels.records import Labels
from gpu_hcp.io.labels.text import read_lines
from gpu_hcp.io.labels.words import SEPARATOR, check_concept_count, concept_name, name_in, spellings_of, unquoted
from gpu_hcp.io.storage import Tree

MAX_LINES = 200_000
MAX_KINDS = 1_000_000
"""Pairs of a concept and one of its kinds, at any depth."""
_TAB = 8
_LEAST_INDENT = 2
"""Columns. One space before a word is a slip."""
_PADDING = ",;\t \xa0\u3000"
_PATH_SEPARATOR = re.compile(r"\s+>\s+")
_MARKED = re.compile(r"\[(?P<heading>.*)\]|\{(?P<synonym>.*)\}")


@dataclass
class Vocabulary:
    """``concepts`` are distinct, in the order given. The dicts also hold headings, which are names but no concepts."""

    concepts: list[str] = field(default_factory=list)
    kinds: dict[str, list[str]] = field(default_factory=dict)
    """The names that stand directly under a name."""
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict, compare=False)
    """How the user wrote a concept or a heading, where that is not its name."""

    def __post_init__(self) -> None:
        self.spellings = spellings_of(self.concepts) | self.spellings
        self.concepts = list(map(str, self.concepts))

    @classmethod
    def from_state(cls, tree: Tree) -> "Vocabulary":
        return cls(tree["concepts"], dict(tree["kinds"]), dict(tree["synonyms"]), dict(tree.get("spellings", ())))

    def state(self) -> Tree:
        """Pairs, as a dict's keys would become the names of HDF5 groups."""
        tree = {"concepts": self.concepts, "kinds": list(self.kinds.items()), "synonyms": list(self.synonyms.items())}
        # Left out when empty, so that such a model keeps its fingerprint.
        return tree | ({"spellings": list(self.spellings.items())} if self.spellings else {})

    def all_kinds(self, name: str) -> list[str]:
        """At any depth, without ``name`` itself, even if a list has it under one of its own kinds."""
        found, waiting = {name: None}, [name]
        while waiting:
            new = [kind for kind in self.kinds.get(waiting.pop(), ()) if kind not in found]
            found |= dict.fromkeys(new)
            waiting += new
        return list(found)[1:]

    def joined(self, other: "Vocabulary") -> "Vocabulary":
        kinds, synonyms = (
            ours | {name: list(dict.fromkeys(ours.get(name, []) + more)) for name, more in theirs.items()}
            for ours, theirs in ((self.kinds, other.kinds), (self.synonyms, other.synonyms))
        )
        concepts = list(dict.fromkeys(self.concepts + other.concepts))
        return Vocabulary(concepts, kinds, synonyms, self.spellings | other.spellings).checked("the vocabulary")

    def checked(self, source: StrPath) -> "Vocabulary":
        check_concept_count(len(self.concepts), source)
        pairs = 0
        for name in self.kinds:
            if (pairs := pairs + len(self.all_kinds(name))) > MAX_KINDS:
                raise InputError(f"{source} nests its kinds too deeply: over {MAX_KINDS:,} pairs. Flatten it")
        return self


Words = StrPath | Iterable[str] | Vocabulary
"""A vocabulary's file, or its concepts."""


def as_vocabulary(words: Words) -> Vocabulary:
    if isinstance(words, Vocabulary):
        return words
    if isinstance(words, str | os.PathLike):
        return read_vocabulary(words)
    if not isinstance(words, Iterable) or isinstance(words, bytes):
        raise InputError(f"a vocabulary is a file's path or a list of concepts, not {type(words).__name__}")
    concepts: dict[str, None] = {}
    for word in words:
        if not name_in(word):
            raise InputError(f"{word!r} in the vocabulary names no concept. Give text")
        concepts[name_in(word)] = None
        check_concept_count(len(concepts), "the vocabulary")
    if not concepts:
        raise InputError("the vocabulary holds no concept. Give one or more")
    return Vocabulary(list(concepts))


def with_parents(labels: Labels, vocabulary: Vocabulary) -> Labels:
    """A photo that is labelled with a synonym or a kind has the concept too."""
    implied: dict[str, list[str]] = {}
    for concept in vocabulary.concepts:
        for kind in [concept, *vocabulary.all_kinds(concept)]:
            for name in [kind, *vocabulary.synonyms.get(kind, ())]:
                if name != concept:
                    implied.setdefault(name, []).append(concept)
    if not implied:
        return labels

    def completed(names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(each for name in names for each in [name, *implied.get(name, ())]))

    images = [replace(image, concepts=tuple(completed(image.concepts))) for image in labels.images]
    return replace(labels, images=images, concepts=sorted(completed(labels.concepts)))


class _Entry(NamedTuple):
    line: int
    indent: int
    follows: bool
    """Whether it stands after another name in a path, and so is a kind of that one."""
    mark: str | None
    name: str


def read_vocabulary(path: StrPath) -> Vocabulary:
    """Read one name a line, or a path such as ``Animals > Pets > Dog``.

    Kinds and ``{synonyms}`` are indented under their name, and ``[headings]`` are no concepts.
    """
    concepts: dict[str, None] = {}
    kinds: dict[str, dict[str, None]] = {}
    synonyms: dict[str, dict[str, None]] = {}
    headings: dict[str, None] = {}
    above: list[tuple[int, str]] = []
    for number, indent, follows, mark, name in _entries(path):
        if mark == "synonym":
            if not above:
                raise InputError(
                    f"{path}, line {number}: the synonym {{{name}}} has no concept above it. Put one there"
                )
            owner = next((owner for level, owner in reversed(above) if level + _LEAST_INDENT <= indent), above[-1][1])
            synonyms.setdefault(owner, {})[name] = None
            continue
        while above and not follows and above[-1][0] + _LEAST_INDENT > indent:
            above.pop()
        if above:
            kinds.setdefault(above[-1][1], {})[name] = None
        above.append((indent, name))
        if mark == "heading":
            headings[name] = None
        else:
            concepts[name] = None
            check_concept_count(len(concepts), path)
    if not concepts:
        raise InputError(f"{path} holds no concept. Put one concept on each line, outside brackets")
    spellings = spellings_of(heading for heading in headings if heading not in concepts)
    return Vocabulary(list(concepts), _listed(kinds), _listed(synonyms), spellings).checked(path)


def _listed(groups: dict[str, dict[str, None]]) -> dict[str, list[str]]:
    return {str(name): list(map(str, members)) for name, members in groups.items()}


def _entries(path: StrPath) -> Iterator[_Entry]:
    for number, line in enumerate(read_lines(path), 1):
        # A spreadsheet pads its rows with separators, indents by empty cells, and quotes a name that holds one.
        start = line[: len(line) - len(line.lstrip(_PADDING))]
        cell = line.strip().strip(_PADDING)
        text = unquoted(cell)
        if text == cell and SEPARATOR.search(cell):
            raise InputError(
                f"{path}, line {number}: {cell[:60]!r} looks like several concepts or columns. "
                "Put one concept on each line, in double quotes if the separator is part of its name"
            )
        try:
            names = [_marked_name(piece) for piece in (_PATH_SEPARATOR.split(text) if text == cell else [text])]
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        indent = len(re.sub("[,;]", "\t", start).expandtabs(_TAB))
        for place, (mark, name) in enumerate(each for each in names if each[1]):
            if number > MAX_LINES:
                raise InputError(f"{path} has more lines than the limit of {MAX_LINES:,}. Give a part of it")
            yield _Entry(number, indent, place > 0, mark, name)


def _marked_name(text: str) -> tuple[str | None, str]:
    """Return whether ``text`` is a ``heading`` or a ``synonym``, and its name without the brackets."""
    name = concept_name(text)
    if marked := _MARKED.fullmatch(name):
        return marked.lastgroup, concept_name(spellings_of([name]).get(name, name)[1:-1])
    return None, name
