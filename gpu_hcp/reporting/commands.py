"""Writes the shell commands that list the photos of a report's findings."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.urls import absolute, is_url
from gpu_hcp.search.query import Query

Option = str | tuple[str, str]
"""A flag alone, or a flag and its value."""


@dataclass(frozen=True)
class Commands:
    """Writes commands on one index, each of which repeats the report's own filters."""

    index: str
    """The absolute path, so that the commands work in any folder."""
    query: Query

    def search(self, *options: Option) -> str:
        """Return the ``search`` that lists the photos which also pass these filters."""
        return self.line("search", *options, "--all")

    def where(self, *comparisons: str) -> str:
        """Return the ``search`` that lists the photos for which these comparisons also hold."""
        return self.search(*(("--where", comparison) for comparison in comparisons))

    def with_concepts(self, concepts: Sequence[str]) -> str:
        """Return the command that lists the photos in which these concepts reach their thresholds."""
        if self.query.min_score is None:
            return self.search(*(("--with", concept) for concept in concepts))
        # In a search, the report's --min-score would apply to these concepts too.
        return self.line("report", *(("--concept", concept) for concept in concepts))

    def filters(self) -> str:
        """Return the report's filters as they are typed in a shell."""
        return " ".join(map(quoted, _words(_filters(self.query))))

    def line(self, command: str, *options: Option) -> str:
        """Return any command that takes an index and the filters, with more options."""
        words = ["gpu-hcp", command, self.index, *_words([*_filters(self.query), *options])]
        return " ".join(map(quoted, words))


def quoted(word: str) -> str:
    """Quote a word for any POSIX shell.

    Control characters and undecodable bytes can be neither shown nor pasted, so ``printf`` makes a word that has them.
    """
    if word.isprintable():
        return shlex.quote(word)
    start = word.rstrip("\n")  # A command substitution would lose these line breaks.
    escaped = re.sub(rb"[^\w./ ]", lambda match: b"\\%03o" % ord(match[0]), os.fsencode(start)).decode()
    return f"\"$(printf '{escaped}')\"" + (shlex.quote(word[len(start) :]) if start != word else "")


def _words(options: Iterable[Option]) -> Iterator[str]:
    for option in options:
        if isinstance(option, str):
            yield option
        elif option[1].startswith("-"):  # As a word of its own, it would be taken for a flag.
            yield "=".join(option)
        else:
            yield from option


def _filters(query: Query) -> list[Option]:
    values: dict[str, Iterable[object]] = {
        "--with": query.with_concepts,
        "--without": query.without_concepts,
        "--min-score": [query.min_score and float(query.min_score)],
        "--under": map(_anchored, query.under),
        "--taken-from": [query.first_day],
        "--taken-to": [query.last_day],
        "--keyword": query.keywords,
        "--flag": query.with_flags,
        "--without-flag": query.without_flags,
        "--where": query.where,
    }
    return [(flag, str(value)) for flag, given in values.items() for value in given if value is not None]


def _anchored(folder: str) -> str:
    """Make a folder absolute, unless it is not in the working directory and so stands for one below any root."""
    return folder if is_url(folder) or Store.entry(folder) is Entry.NOTHING else absolute(folder)
