"""Reads the model-written word lists in ``benchmarks/words``."""

import csv
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "words"


def word_list(name: str, split: str | None = None) -> list[dict[str, str]]:
    """Return the rows of ``NAME.csv``: all of them, or those of the split ``train`` or ``test``."""
    with open(FOLDER / f"{name}.csv", encoding="utf-8", newline="") as stream:
        return [row for row in csv.DictReader(stream) if split is None or row["split"] == split]
