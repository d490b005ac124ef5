"""Gives each concept its place in the hierarchy of the user's vocabulary."""

from collections.abc import Mapping

from gpu_hcp.labels.vocabulary import Vocabulary
from gpu_hcp.metadata.keywords import Keyword
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.tagging.everyday import everyday


class ConceptPaths:
    """Maps a concept to its path in the hierarchy, such as ``("Tiere", "Haustiere", "Hund")``.

    The built-in vocabulary's hierarchy serves recognition and is not the user's filing system, so no path starts with
    one of its links. A concept with several parents takes the first. ``spellings`` say how the user wrote each name.
    """

    def __init__(self, record: ModelRecord, spellings: Mapping[str, str]) -> None:
        # A model that was trained on labels stores their hierarchy separately from its zero-shot vocabulary.
        trained, named = record.label_kinds or Vocabulary(), record.vocabulary or Vocabulary()
        self._spellings = {**trained.spellings, **named.spellings, **spellings}
        links, built_in = _links(trained) + _links(named), set(_links(everyday()))
        # If only a few links match the built-in ones, such as dog > poodle, they are still the user's own.
        includes_built_in = 2 * len(built_in.intersection(links)) > len(built_in)
        self._built_in = built_in if includes_built_in else set()
        self._parents: dict[str, str] = {}
        for parent, child in sorted(links, key=self._built_in.__contains__):
            self._parents.setdefault(child, parent)

    def __call__(self, concept: str) -> Keyword:
        names = [concept]
        while (parent := self._parents.get(names[0])) is not None and parent not in names:
            names.insert(0, parent)
        while len(names) > 1 and (names[0], names[1]) in self._built_in:
            del names[0]
        return tuple(self._spellings.get(name, name) for name in names)


def _links(vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Return the (parent, child) pairs of a vocabulary's hierarchy."""
    return [(parent, child) for parent, children in vocabulary.kinds.items() for child in children if child != parent]
