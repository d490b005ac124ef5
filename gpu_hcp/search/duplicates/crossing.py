"""Proposes pairs of a photo of one index and a photo of another, from their sketches alone."""

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from gpu_hcp.search.duplicates.alignment import Box
from gpu_hcp.search.duplicates.candidates import LEAST_COSINE
from gpu_hcp.search.duplicates.comparing import distances, outlines, placements
from gpu_hcp.search.duplicates.forest import nearest_among
from gpu_hcp.search.duplicates.similar import ORIENTATIONS, oriented
from gpu_hcp.search.duplicates.views import Views, made_comparable, views_of

_PAIRS_AT_ONCE = 1 << 15


class Lead(NamedTuple):
    """A pair that may show the same picture."""

    first: int
    second: int
    distance: float
    orientation: int
    """How the second must be mirrored or rotated, as in ``similar.ORIENTATIONS``."""
    guess: Box
    """Roughly where the second then lies in the first."""


def leads_between(first: np.ndarray, second: np.ndarray, limit: float, similar: bool, bar: tqdm) -> list[Lead]:
    """Return the nearest lead of each pair, from two sets of sketches, that is within ``limit``.

    With ``similar``, either photo may also be mirrored, rotated or padded.
    """
    if not len(first) or not len(second):
        return []
    turned = np.concatenate([oriented(second, number) for number in range(ORIENTATIONS if similar else 1)])
    searches = [(_whole(first), _whole(turned))]
    if similar:
        searches += [(views_of(first), _whole(turned)), (_whole(first), views_of(turned))]
    best: dict[tuple[int, int], Lead] = {}
    for ours, theirs in searches:
        pairs = nearest_among(outlines(ours.sketches), outlines(theirs.sketches), LEAST_COSINE)
        bar.total = bar.n + len(pairs)
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            for lead in _measured(ours, theirs, chunk := pairs[start : start + _PAIRS_AT_ONCE], len(second), limit):
                if lead[:2] not in best or lead.distance < best[lead[:2]].distance:
                    best[lead[:2]] = lead
            bar.update(len(chunk))
    return list(best.values())


def _whole(sketches: np.ndarray) -> Views:
    return Views(np.arange(len(sketches)), np.zeros((len(sketches), 2), np.float32), sketches)


def _measured(ours: Views, theirs: Views, pairs: np.ndarray, count: int, limit: float) -> list[Lead]:
    """Return those of ``pairs`` [p, 2] of views that are within ``limit``. ``theirs`` are of ``count`` photos."""
    a, b = pairs.T
    if (cuts := ours.cuts[a] + theirs.cuts[b]).any():
        sketches = made_comparable(ours.sketches[a], theirs.sketches[b], cuts)
    else:
        sketches = np.concatenate([ours.sketches[a], theirs.sketches[b]])
    places = np.arange(len(sketches)).reshape(2, -1).T
    values = distances(sketches, places, limit)
    if not (near := values <= limit).any():
        return []
    a, b, boxes = a[near], b[near], placements(sketches, places[near])
    # The boxes place one view in the other. Extend the second view to its photo, and measure in the first's photo.
    our_cuts, their_cuts = ours.cuts[a], theirs.cuts[b]
    reach = (boxes[:, 2:] - boxes[:, :2]) * their_cuts / (1 - 2 * their_cuts)
    boxes = np.tile(our_cuts, 2) + np.tile(1 - 2 * our_cuts, 2) * (boxes + np.hstack([-reach, reach]))
    orientations, seconds = np.divmod(theirs.owners[b], count)
    columns = ours.owners[a], seconds, values[near], orientations, boxes
    return [Lead(*numbers, Box(*box)) for *numbers, box in zip(*(each.tolist() for each in columns), strict=True)]  # type: ignore[call-arg]
