"""The progress bar that all commands use. It goes to standard error, and shows the rate and the time left."""

import sys

from tqdm import tqdm


def progress_bar(label: str, total: int | None, shown: bool, unit: str = "image") -> tqdm:
    """Return a bar. Outside a terminal it is redrawn only every ten seconds, which keeps logs short."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(desc=label, total=total, unit=unit, disable=not shown, mininterval=interval)
