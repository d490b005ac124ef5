"""The user's choice of words, which a model keeps so that a later release can make its vocabulary again."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import default_words, everyday
from gpu_hcp.tagging.matching import listed_meanings, matches_of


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
        homographs = {name for name, code in self.own.languages.items() if name not in listed_meanings(name, code)}
        defaults = default_words().without(homographs)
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
        ours, theirs = (matches_of(each, backbone) if backbone else {} for each in (present, unwanted))
        listed, named, dropped = {*present.concepts, *present.kinds}, set[str](), list(self.dropped)
        by_synonym = {synonym: name for name, synonyms in present.synonyms.items() for synonym in synonyms}
        for name in unwanted.concepts:
            # A name that the list has means what it means there, unless it is given in another language.
            is_listed = name in listed and unwanted.languages.get(name) in (None, present.languages.get(name))
            meanings = (ours if is_listed else theirs).get(name, [])
            if is_listed or (not meanings and name in by_synonym):
                named.add(by_synonym.get(name, name) if not is_listed else name)
            elif not meanings:
                logging.getLogger("gpu_hcp").warning(
                    "gpu-hcp: there is no concept %r to drop. Check its spelling", name
                )
            dropped += meanings
        built_in = _with_descendants(dropped, everyday())
        named |= {name for name, meanings in ours.items() if meanings and built_in.issuperset(meanings)}
        gone = _with_descendants(named, present)
        own = replace(self.own, concepts=[name for name in self.own.concepts if name not in gone])
        dropped += sorted(gone.intersection(everyday().concepts) - built_in - self.own.languages.keys())
        choice = WordChoice(own, self.built_in, list(dict.fromkeys(dropped)))
        if not choice.vocabulary().concepts:
            raise InputError("--drop leaves no concept. Drop fewer")
        return choice


def _with_descendants(names: Collection[str], vocabulary: Vocabulary) -> set[str]:
    return {each for name in names for each in [name, *vocabulary.descendants(name)]}
