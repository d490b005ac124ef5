"""The one style of progress bar: on standard error, with the rate and the time left."""

import sys

from tqdm import tqdm


def progress_bar(label: str, total: int | None, shown: bool, unit: str = "image") -> tqdm:
    """In a log file the bar is redrawn every ten seconds, so that a long job leaves a short log."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(desc=label, total=total, unit=unit, disable=not shown, mininterval=interval)
