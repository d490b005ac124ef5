"""Finds the concepts in external corpora of tag lists or of text, as a sparse bool matrix [documents, V]."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from scipy.sparse import csr_array


def find_in_tag_lists(concepts: Sequence[str], corpus: Iterable[Sequence[str]]) -> csr_array:
    """Return which concepts occur in each tag list. Tags are normalised like concepts, so they must match exactly."""
    column = {name: number for number, name in enumerate(concepts)}
    return _occurrences(([column[tag] for tag in column.keys() & tags] for tags in corpus), len(concepts))


def find_in_texts(concepts: Sequence[str], corpus: Iterable[str]) -> csr_array:
    """Return which concepts occur in each document as consecutive whole words, in any case or Unicode form."""
    columns = defaultdict(list)
    for number, name in enumerate(concepts):
        columns[tuple(_words(name))].append(number)
    lengths = {len(phrase) for phrase in columns}

    def find(document: str) -> list[int]:
        words = _words(document)
        return [
            number
            for length in lengths
            for phrase in columns.keys() & zip(*(words[start:] for start in range(length)), strict=False)
            for number in columns[phrase]
        ]

    return _occurrences(map(find, corpus), len(concepts))


def _words(text: str) -> list[str]:
    folded = unicodedata.normalize("NFC", unicodedata.normalize("NFC", text).casefold())
    return _word_pattern().findall(folded.replace("_", " ").replace("-", " "))


@cache
def _word_pattern() -> re.Pattern[str]:
    """Return the tokeniser. Punctuation is a token, so a phrase cannot span a full stop and ``c++`` is not ``c``."""
    # \w lacks the combining marks, which are the vowels of Indic scripts.
    marks = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c) in ("Mn", "Mc"))
    return re.compile(rf"[\w{marks}]+|\S")


def _occurrences(documents: Iterable[list[int]], concepts: int) -> csr_array:
    """Build the sparse matrix from each document's list of concept indices."""
    columns, ends = array("q"), array("q", [0])
    for indices in documents:
        columns.extend(indices)
        ends.append(len(columns))
    return csr_array((np.ones(len(columns), bool), columns, ends), shape=(len(ends) - 1, concepts))
