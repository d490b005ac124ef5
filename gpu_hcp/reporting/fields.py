"""Counts a report's photos by the fields of their rows: sizes, dates and quality flags."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from gpu_hcp.core.flags import FLAGS, bits_of
from gpu_hcp.index.schema import numbers_in
from gpu_hcp.reporting.commands import Commands
from gpu_hcp.reporting.findings import Finding, finding, finding_with_examples
from gpu_hcp.reporting.photos import Photos

SIDE_EDGES = (0, 64, 128, 256, 512, 1024, 2048, 4096, 8192, None)
"""The edges of the bins of widths and heights, in pixels. The last bin has no end."""
COMMONEST_SIZES = 5
MOST_YEARS_BY_MONTH = 3
"""Dates that span more years than this are counted by year alone."""
_YEAR, _MONTH = len("2024"), len("2024-06")


def sizes(photos: Photos, commands: Commands) -> dict[str, Any]:
    """Return histograms of the upright widths and heights, the commonest sizes, and the photos of unknown size."""
    dimensions, known = _column(photos, "dimensions", np.zeros(2, np.uint32))
    width, height = dimensions[known].T
    packed, counts = np.unique_counts(width.astype(np.uint64) << 32 | height)
    commonest = []
    for position in np.argsort(-counts, kind="stable")[:COMMONEST_SIZES]:
        across, down = divmod(int(packed[position]), 1 << 32)
        command = commands.where(f"width = {across}", f"height = {down}")
        commonest.append({"width": across, "height": down} | finding(photos, counts[position], command))
    return {
        "widths": _histogram(photos, commands, "width", width),
        "heights": _histogram(photos, commands, "height", height),
        "commonest": commonest,
        "unknown": finding(photos, len(photos) - len(width), commands.where("width = null")),
    }


def _histogram(photos: Photos, commands: Commands, field: str, values: np.ndarray) -> list[Finding]:
    """Return the bins from the first that holds a value to the last."""
    bins = np.searchsorted(np.array(SIDE_EDGES[1:-1]), values, side="right")
    counts, findings = np.bincount(bins), list[Finding]()
    for count, (start, end) in zip(counts, pairwise(SIDE_EDGES), strict=False):
        if count or findings:
            command = commands.where(f"{field} >= {start}", *([f"{field} < {end}"] if end else []))
            findings.append({"from": start, "below": end} | finding(photos, count, command))
    return findings


def dates(photos: Photos, commands: Commands) -> dict[str, Any]:
    """Return the photos of each year, those of each month if they span only a few years, and the undated ones."""
    taken, known = _column(photos, "taken", np.zeros((), f"S{_MONTH}"))
    values, counts = np.unique_counts(taken[known & (taken != b"")])
    years, months = Counter[str](), Counter[str]()
    for date, count in zip(values.astype(str).tolist(), counts.tolist(), strict=True):
        years[date[:_YEAR]] += count
        if len(date) == _MONTH:
            months[date] += count
    if years and int(max(years)) - int(min(years)) >= MOST_YEARS_BY_MONTH:
        months.clear()

    def findings(by_date: Counter[str]) -> list[Finding]:
        return [{"taken": date} | finding(photos, n, commands.where(f"taken = {date}")) for date, n in by_date.items()]

    undated = finding(photos, len(photos) - years.total(), commands.where("taken = null"))
    return {"years": findings(years), "months": findings(months), "undated": undated}


def flags(photos: Photos, commands: Commands) -> dict[str, Finding | None]:
    """Return the photos with each flag, and their share of those that were measured.

    A flag is None if no photo can have it: the model cannot give it, or no photo was measured.
    """
    bits, _ = _column(photos, "flags", np.zeros((), np.uint8))
    measured, found = int(np.count_nonzero(_are_measured(photos))), dict[str, Finding | None].fromkeys(FLAGS)
    for name in photos.model.flags if measured or not len(photos) else ():
        flagged = finding_with_examples(photos, bits & bits_of(name) > 0, commands.search(("--flag", name)))
        found[name] = flagged | {"share": flagged["images"] / max(measured, 1)}
    return found


def unmeasured(photos: Photos, commands: Commands) -> Finding:
    """Return the photos whose quality has not been measured, and which therefore have no flags."""
    count = len(photos) - np.count_nonzero(_are_measured(photos))
    return finding(photos, count, commands.where("brightness = null"))


def _are_measured(photos: Photos) -> np.ndarray:
    return ~np.isnan(_column(photos, "brightness", np.array(np.nan, np.float32))[0])


def _column(photos: Photos, name: str, default: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a stored column [rows, ...] in the type of ``default``, and bool [rows]: which allowed rows have it."""
    values, known = np.full((len(photos.allowed), *default.shape), default), np.zeros_like(photos.allowed)
    for numbers, rows in photos.catalogue.scan([name], photos.allowed):
        if name in rows:
            values[numbers], known[numbers] = numbers_in(rows, name, None), True
    return values, known
