"""The user's choice of words, which a model keeps so that a later release can make its vocabulary again."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import built_in_name, default_words, everyday
from gpu_hcp.tagging.matching import Matches, matches_of, meanings_by_spelling


@dataclass(frozen=True)
class WordChoice:
    """What ``--vocabulary``, ``--add`` and ``--drop`` have asked for. The fields' names are keys in model files."""

    own: Vocabulary = field(default_factory=Vocabulary)
    """The user's lists, joined."""
    built_in: bool = False
    """Whether the default tags come before them."""
    dropped: list[str] = field(default_factory=list)
    """The built-in concepts and headings that are left out of the default tags, with their narrower concepts."""

    @classmethod
    def of(cls, vocabulary: Vocabulary | None) -> "WordChoice":
        """Return the choice of a vocabulary or, with None, of the default tags."""
        return cls(built_in=True) if vocabulary is None else cls(vocabulary)

    @classmethod
    def from_state(cls, tree: Tree) -> "WordChoice":
        return cls(Vocabulary.from_state(tree["own"]), tree["built_in"], tree["dropped"])

    def state(self) -> Tree:
        return vars(self) | {"own": self.own.state()}

    def vocabulary(self) -> Vocabulary:
        """Return the chosen concepts. Raises InputError if there are too many."""
        if not self.built_in:
            return self.own
        # The user's German "Hut" is a hat, so it must not take the place of the English "hut" under "house".
        defaults = default_words().without(_homographs(self.own))
        gone = _with_descendants(self.dropped, everyday())
        return replace(defaults, concepts=[name for name in defaults.concepts if name not in gone]).joined(self.own)

    def adding(self, added: Vocabulary | None) -> "WordChoice":
        return self if added is None else replace(self, own=self.own.joined(added))

    def dropping(self, unwanted: Vocabulary | None, backbone: Backbone | None) -> "WordChoice":
        """Return the choice without the ``unwanted`` concepts and their narrower ones.

        With a ``backbone`` that reads text, other names for those concepts go too. Raises InputError if none is left.
        """
        if unwanted is None:
            return self
        present = self.vocabulary()
        meanings = matches_of(present, backbone) if backbone else {}
        names, senses = _resolved(unwanted, present, meanings, backbone)
        covered = _with_descendants(senses, everyday())
        names |= {name for name, means in meanings.items() if means and covered.issuperset(means)}
        gone = _with_descendants(names, present)
        # These are built-in concepts that the user has filed under one of their own.
        senses += sorted(gone.intersection(everyday().concepts) - covered - _homographs(self.own))
        own = replace(self.own, concepts=[name for name in self.own.concepts if name not in gone])
        choice = WordChoice(own, self.built_in, list(dict.fromkeys(self.dropped + senses)))
        if not choice.vocabulary().concepts:
            raise InputError("--drop leaves no concept. Drop fewer")
        return choice


def _resolved(
    unwanted: Vocabulary, present: Vocabulary, meanings: Matches, backbone: Backbone | None
) -> tuple[set[str], list[str]]:
    """Return the names in ``present`` that the ``unwanted`` concepts stand for, and the built-in concepts they mean.

    A name that ``present`` has means what it means there, unless it is given as a word of another language.
    """
    listed = {synonym: name for name, synonyms in present.synonyms.items() for synonym in synonyms}
    listed |= {name: name for name in [*present.concepts, *present.kinds]}
    foreign, names, senses = _homographs(unwanted) - _homographs(present), set(), []
    others = replace(unwanted, concepts=[name for name in unwanted.concepts if name not in listed or name in foreign])
    other_meanings = matches_of(others, backbone) if backbone else {}
    for name in unwanted.concepts:
        if name in listed and name not in foreign:
            names.add(listed[name])
            senses += meanings.get(listed[name], [])
        elif other_meanings.get(name):
            senses += other_meanings[name]
        else:
            logging.getLogger("gpu_hcp").warning("gpu-hcp: there is no concept %r to drop. Check its spelling", name)
    return names, senses


def _homographs(vocabulary: Vocabulary) -> set[str]:
    """Return the names that are spelled like a built-in word, and mean something else in their own language."""
    built_in = set(everyday().names)
    return {
        name
        for name, language in vocabulary.languages.items()
        if name in built_in and built_in_name(name) not in meanings_by_spelling(name, language)
    }


def _with_descendants(names: Collection[str], vocabulary: Vocabulary) -> set[str]:
    return {each for name in names for each in [name, *vocabulary.descendants(name)]}
