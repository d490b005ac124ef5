"""Keeps guesses about people out of sidecars, for indexes whose default tags still include such words."""

from collections.abc import Sequence

from gpu_hcp.model.model import Model
from gpu_hcp.tagging.everyday import PRIMATES, SENSITIVE
from gpu_hcp.training.stored_words import choice_of


class Guesses:
    """Finds the tags that a model has from an earlier list of default tags, and that today's would never give.

    A concept that the user trained or taught, or listed in a vocabulary of their own, is never among them.
    """

    def __init__(self, model: Model) -> None:
        choice = choice_of(model.untaught)
        is_earlier_default = choice.built_in and model.record.word_choice is None
        unasked = set(model.untaught.concepts if is_earlier_default else ()).difference(
            choice.own.concepts, model.taught
        )
        self._sensitive, self._primates = unasked & SENSITIVE, unasked & PRIMATES

    def to_leave_out(self, tags: Sequence[str]) -> set[str]:
        """Return those of one photo's ``tags`` that must be left out."""
        guesses = self._sensitive.intersection(tags)
        return guesses | self._primates.intersection(tags if guesses or "person" in tags else ())
