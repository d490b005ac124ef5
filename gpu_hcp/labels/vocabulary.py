"""Reads vocabularies: plain lists of concepts, and hierarchical keyword lists as Lightroom exports them."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.labels.records import Labels
from gpu_hcp.labels.text import read_lines
from gpu_hcp.labels.words import SEPARATOR, check_concept_count, concept_name, name_in, spellings_of, unquoted

MAX_LINES = 200_000
MAX_DESCENDANT_PAIRS = 1_000_000
"""The most pairs of a name and one of its descendants that a vocabulary may have."""
_TAB_WIDTH = 8
_MIN_INDENT = 2
"""The number of columns that makes an indent. A single space before a name is taken for a typo."""
_PADDING = ",;\t \xa0\u3000"
_PATH_SEPARATOR = re.compile(r"\s+>\s+")
_MAPS = "kinds", "synonyms", "spellings", "languages"
_MARKED = re.compile(r"\[(?P<heading>.*)\]|\{(?P<synonym>.*)\}")


@dataclass
class Vocabulary:
    """A list of distinct concepts in the order given, with their hierarchy and synonyms.

    The dicts may also hold headings, which group concepts but are not concepts themselves.
    """

    concepts: list[str] = field(default_factory=list)
    kinds: dict[str, list[str]] = field(default_factory=dict)
    """Each name's children: the narrower concepts directly under it."""
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict, compare=False)
    """How the user wrote a concept or a heading, where that differs from its normalised name."""
    languages: dict[str, str] = field(default_factory=dict)
    """The language code of each name whose language is known."""

    def __post_init__(self) -> None:
        self.spellings = spellings_of(self.concepts) | self.spellings
        self.concepts = list(map(str, self.concepts))

    @classmethod
    def from_state(cls, tree: Tree) -> "Vocabulary":
        maps = (dict(tree.get(name, ())) for name in _MAPS)
        return cls(tree["concepts"], *maps)

    def state(self) -> Tree:
        """Return the stored form. Dicts are stored as lists of pairs, as their keys would become HDF5 group names."""
        return {"concepts": self.concepts} | {name: list(getattr(self, name).items()) for name in _MAPS}

    @property
    def names(self) -> list[str]:
        """All of its concepts, headings and synonyms."""
        synonyms = (synonym for listed in self.synonyms.values() for synonym in listed)
        return list(dict.fromkeys([*self.concepts, *self.kinds, *synonyms]))

    def descendants(self, name: str) -> list[str]:
        """Return the descendants of ``name`` at any depth. It is not among them, even if the hierarchy has a cycle."""
        found, pending = {name: None}, [name]
        while pending:
            new = [child for child in self.kinds.get(pending.pop(), ()) if child not in found]
            found |= dict.fromkeys(new)
            pending += new
        return list(found)[1:]

    def joined(self, other: "Vocabulary") -> "Vocabulary":
        """Return the union of two vocabularies. Raises InputError if it exceeds the limits."""
        kinds, synonyms = (
            ours | {name: list(dict.fromkeys(ours.get(name, []) + more)) for name, more in theirs.items()}
            for ours, theirs in ((self.kinds, other.kinds), (self.synonyms, other.synonyms))
        )
        concepts = list(dict.fromkeys(self.concepts + other.concepts))
        spellings, languages = self.spellings | other.spellings, self.languages | other.languages
        return Vocabulary(concepts, kinds, synonyms, spellings, languages).checked("the vocabulary")

    def without(self, names: Collection[str]) -> "Vocabulary":
        """Return the vocabulary with no trace of ``names``. Their narrower concepts stay."""
        kinds, synonyms = (
            {name: [each for each in listed if each not in names] for name, listed in part.items() if name not in names}
            for part in (self.kinds, self.synonyms)
        )
        concepts = [name for name in self.concepts if name not in names]
        return replace(self, concepts=concepts, kinds=kinds, synonyms=synonyms)

    def checked(self, source: StrPath) -> "Vocabulary":
        """Return this vocabulary, or raise InputError about ``source`` if it exceeds the limits."""
        check_concept_count(len(self.concepts), source)
        pairs = 0
        for name in self.kinds:
            if (pairs := pairs + len(self.descendants(name))) > MAX_DESCENDANT_PAIRS:
                raise InputError(
                    f"{source} nests its concepts too deeply: over {MAX_DESCENDANT_PAIRS:,} pairs. Flatten it"
                )
        return self


Words = StrPath | Iterable[str] | Vocabulary
"""A vocabulary, the path of its file, or a list of its concepts."""


def as_vocabulary(words: Words) -> Vocabulary:
    """Convert a path or a list of concepts to a vocabulary. Raises InputError if it is empty or malformed."""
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
    """Add a concept to the labels of every photo that has one of its descendants or synonyms."""
    implied: dict[str, list[str]] = {}
    for concept in vocabulary.concepts:
        for descendant in [concept, *vocabulary.descendants(concept)]:
            for name in [descendant, *vocabulary.synonyms.get(descendant, ())]:
                if name != concept:
                    implied.setdefault(name, []).append(concept)
    if not implied:
        return labels

    def completed(names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(label for name in names for label in [name, *implied.get(name, ())]))

    images = [replace(image, concepts=tuple(completed(image.concepts))) for image in labels.images]
    return replace(labels, images=images, concepts=sorted(completed(labels.concepts)))


class _Entry(NamedTuple):
    """One name in a vocabulary file. Its ``mark`` is "heading", "synonym" or None."""

    line: int
    indent: int
    follows: bool
    """Whether it follows another name in a path such as ``Pets > Dog``, and so is that name's child."""
    mark: str | None
    name: str


def read_vocabulary(path: StrPath) -> Vocabulary:
    """Read a file with one name, or one path such as ``Animals > Pets > Dog``, on each line.

    Narrower concepts and ``{synonyms}`` are indented under their name. ``[headings]`` group concepts, but are not
    concepts themselves. Raises InputError if the file is malformed or empty.
    """
    concepts: dict[str, None] = {}
    children: dict[str, dict[str, None]] = {}
    synonyms: dict[str, dict[str, None]] = {}
    headings: dict[str, None] = {}
    ancestors: list[tuple[int, str]] = []
    for number, indent, follows, mark, name in _entries(path):
        if mark == "synonym":
            if not ancestors:
                raise InputError(
                    f"{path}, line {number}: the synonym {{{name}}} has no concept above it. Put one there"
                )
            owner = next(
                (owner for level, owner in reversed(ancestors) if level + _MIN_INDENT <= indent), ancestors[-1][1]
            )
            synonyms.setdefault(owner, {})[name] = None
            continue
        while ancestors and not follows and ancestors[-1][0] + _MIN_INDENT > indent:
            ancestors.pop()
        if ancestors:
            children.setdefault(ancestors[-1][1], {})[name] = None
        ancestors.append((indent, name))
        if mark == "heading":
            headings[name] = None
        else:
            concepts[name] = None
            check_concept_count(len(concepts), path)
    if not concepts:
        raise InputError(f"{path} holds no concept. Put one concept on each line, outside brackets")
    spellings = spellings_of(heading for heading in headings if heading not in concepts)
    return Vocabulary(list(concepts), _listed(children), _listed(synonyms), spellings).checked(path)


def _listed(groups: dict[str, dict[str, None]]) -> dict[str, list[str]]:
    return {str(name): list(map(str, members)) for name, members in groups.items()}


def _entries(path: StrPath) -> Iterator[_Entry]:
    """Yield the names in a vocabulary file, in order."""
    for number, line in enumerate(read_lines(path), 1):
        # A spreadsheet pads rows with separators, indents with empty cells, and quotes a name that contains a
        # separator.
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
        indent = len(re.sub("[,;]", "\t", start).expandtabs(_TAB_WIDTH))
        for position, (mark, name) in enumerate(marked for marked in names if marked[1]):
            if number > MAX_LINES:
                raise InputError(f"{path} has more lines than the limit of {MAX_LINES:,}. Give a part of it")
            yield _Entry(number, indent, position > 0, mark, name)


def _marked_name(text: str) -> tuple[str | None, str]:
    """Return whether ``text`` is a ``heading`` or a ``synonym``, and its name without the brackets."""
    name = concept_name(text)
    if marked := _MARKED.fullmatch(name):
        return marked.lastgroup, concept_name(spellings_of([name]).get(name, name)[1:-1])
    return None, name
