"""Splits cells of tags, and notices tags that seem to be separated by spaces."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from pathlib import Path

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.labels.vocabulary import Vocabulary
from gpu_hcp.labels.words import concept_name, split_tags, unquoted

Known = Callable[[], Iterable[Vocabulary]]
"""Gives names that are concepts, whatever spaces they hold."""


class TagCells:
    def __init__(self, separator: str | None = None, known: Known = tuple) -> None:
        if separator is not None and not (isinstance(separator, str) and separator):
            raise UsageError("--tag-separator is empty. Give what stands between the tags, such as ' ' or ';'")
        self.separator = "\t" if separator == "\\t" else separator
        self._known = known
        self._lone: Counter[str] = Counter()
        self._separated = self._plural = False

    def split(self, text: str, plural: bool = False) -> list[str]:
        """``plural`` says that the cell's heading promises several tags."""
        text = text.strip()
        is_list = text.startswith("[") and text.endswith("]")
        if self.separator is not None and not (is_list and "," in text):
            parts = (text[1:-1] if is_list else text).split(None if self.separator == " " else self.separator)
            return list(dict.fromkeys(filter(None, (concept_name(unquoted(part)) for part in parts))))
        tags = split_tags(text)
        self._separated |= is_list or len(tags) > 1
        self._plural |= plural
        if len(tags) == 1:
            self._lone[tags[0]] += 1
        return tags

    def check(self, path: Path) -> None:
        if self.separator is not None or self._separated or not self._suspects(()):
            return
        names = (chain(each.concepts, *each.kinds.values(), *each.synonyms.values()) for each in self._known())
        if suspects := self._suspects(set(chain(*names))):
            raise InputError(
                f"{path}: {suspects[0]!r} could be one concept or several. Give --tag-separator ' ' if spaces "
                "separate the tags, or --tag-separator ';' if they do not"
            )

    def _suspects(self, known: Collection[str]) -> list[str]:
        """Tags recombine from cell to cell, as the words of names seldom do."""
        phrases = [tag for tag in self._lone if " " in tag and tag not in known]
        uses = Counter(word for tag in self._lone for word in set(tag.split()))
        composed = [tag for tag in phrases if all(word in self._lone for word in tag.split())]
        if 2 * len(composed) > len(phrases):
            return composed
        sharing = [tag for tag in phrases if any(uses[word] > 1 for word in tag.split())]
        usual = 2 * sum(self._lone[tag] for tag in sharing) > self._lone.total()
        # A long list of species shares words too, but has more words than names, and none is in most of them.
        few_words = len(uses) <= len(self._lone) + 1 or 2 * max(uses.values()) > len(self._lone)
        return sharing if self._plural and usual and few_words else []
