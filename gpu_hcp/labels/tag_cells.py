"""Splits table cells into tags, and detects tags that seem to be separated by spaces."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from pathlib import Path

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.labels.vocabulary import Vocabulary
from gpu_hcp.labels.words import concept_name, split_tags, unquoted

Known = Callable[[], Iterable[Vocabulary]]
"""Returns vocabularies whose names are single concepts, even if they contain spaces."""


class TagCells:
    """Splits the cells of one set of labels, and gathers the statistics that ``check`` needs afterwards."""

    def __init__(self, separator: str | None = None, known: Known = tuple) -> None:
        if separator is not None and not (isinstance(separator, str) and separator):
            raise UsageError("--tag-separator is empty. Give what stands between the tags, such as ' ' or ';'")
        self.separator = "\t" if separator == "\\t" else separator
        self._known = known
        self._single_tags: Counter[str] = Counter()
        self._separated = self._plural = False

    def split(self, text: str, plural: bool = False) -> list[str]:
        """Return the distinct concepts in a cell. ``plural`` says that its heading, such as "tags", implies several."""
        text = text.strip()
        is_list = text.startswith("[") and text.endswith("]")
        if self.separator is not None and not (is_list and "," in text):
            parts = (text[1:-1] if is_list else text).split(None if self.separator == " " else self.separator)
            return list(dict.fromkeys(filter(None, (concept_name(unquoted(part)) for part in parts))))
        tags = split_tags(text)
        self._separated |= is_list or len(tags) > 1
        self._plural |= plural
        if len(tags) == 1:
            self._single_tags[tags[0]] += 1
        return tags

    def check(self, path: Path) -> None:
        """Raise InputError if no cell had a separator, and spaces seem to separate the tags."""
        if self.separator is not None or self._separated or not self._suspects(()):
            return
        names = (
            chain(vocabulary.concepts, *vocabulary.kinds.values(), *vocabulary.synonyms.values())
            for vocabulary in self._known()
        )
        if suspects := self._suspects(set(chain(*names))):
            raise InputError(
                f"{path}: {suspects[0]!r} could be one concept or several. Give --tag-separator ' ' if spaces "
                "separate the tags, or --tag-separator ';' if they do not"
            )

    def _suspects(self, known: Collection[str]) -> list[str]:
        """Return the tags that are probably several tags separated by spaces.

        Separate tags recur in different combinations from cell to cell, which the words of a name seldom do.
        """
        phrases = [tag for tag in self._single_tags if " " in tag and tag not in known]
        uses = Counter(word for tag in self._single_tags for word in set(tag.split()))
        composed = [tag for tag in phrases if all(word in self._single_tags for word in tag.split())]
        if 2 * len(composed) > len(phrases):
            return composed
        sharing = [tag for tag in phrases if any(uses[word] > 1 for word in tag.split())]
        usual = 2 * sum(self._single_tags[tag] for tag in sharing) > self._single_tags.total()
        # The names in a long list of species share words too. But such a list has more distinct words than names, and
        # no word is in most of the names.
        few_words = len(uses) <= len(self._single_tags) + 1 or 2 * max(uses.values()) > len(self._single_tags)
        return sharing if self._plural and usual and few_words else []
