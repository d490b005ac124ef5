"""The choice of a photo's top tags, against a plain version that takes one photo at a time."""

from math import log

import numpy as np
import pytest

from gpu_hcp.model.tags import RULED_OUT, TagChoice
from gpu_hcp.tagging import redundancy
from gpu_hcp.tagging.redundancy import DIVIDES, DOMINANCE, NARROWS, SURE, Redundancy

CONCEPTS, PHOTOS, WIDTH = 40, 200, 16


def plain_choice(scores, pinned, top, relations, thresholds, incidental, animals):
    """Return the tags of one photo. ``scores`` maps its concepts to their scores, best first."""
    confident = {concept for concept, score in scores.items() if score >= thresholds[concept]}
    log_odds = {concept: log(max(score, 1e-30) / (1 - score)) for concept, score in scores.items()}

    def replaces(child, parent):
        dominates = log_odds[parent] - log_odds[child] < DOMINANCE or scores[child] >= SURE
        return relations.get((parent, child)) == NARROWS and child in confident and dominates

    kept = []
    for concept in scores:
        is_divided = any(relations.get((concept, child)) == DIVIDES for child in confident)
        if not is_divided and not any((other, concept) in relations and not replaces(concept, other) for other in kept):
            kept.append(concept)

    def priority(concept):
        if concept in pinned:
            return 0
        if scores[concept] == RULED_OUT:
            return 4
        if concept in animals and concept not in confident:
            return 3
        if concept not in kept or any(replaces(child, concept) for child in kept):
            return 2
        return 0 if scores[concept] >= SURE and concept not in incidental else 1

    return {concept for concept in sorted(scores, key=priority)[:top] if scores[concept] != RULED_OUT}


@pytest.mark.parametrize(("top", "table_slots"), [(1, 4096), (5, 4096), (15, 4096), (5, 256)])
def test_the_top_tags_are_those_of_the_plain_version(top, table_slots, monkeypatch):
    monkeypatch.setattr(redundancy, "_TABLE_SLOTS", table_slots)
    random = np.random.default_rng(top)
    pairs = np.sort(random.choice(CONCEPTS**2, 200, replace=False))
    repeats = Redundancy(pairs, random.integers(1, 4, len(pairs), np.uint8), SURE, np.arange(5), np.arange(3, 9))
    thresholds = random.uniform(0.3, 0.8, CONCEPTS).astype(np.float32)
    concepts = random.random((PHOTOS, CONCEPTS)).argsort(1)[:, :WIDTH].astype(np.uint8)
    scores = -np.sort(-random.random((PHOTOS, WIDTH), np.float32), axis=1)
    scores[scores < 0.1] = RULED_OUT
    pinned = (random.random(scores.shape) < 0.03) & (scores != RULED_OUT)

    kept = TagChoice(top, False, thresholds, repeats).kept(concepts, scores, pinned)
    relations = {divmod(pair, CONCEPTS): how for pair, how in zip(pairs.tolist(), repeats.relations, strict=True)}
    for photo, best in enumerate(concepts):
        by_concept = dict(zip(best.tolist(), scores[photo].tolist(), strict=True))
        expected = plain_choice(by_concept, best[pinned[photo]], top, relations, thresholds, range(5), range(3, 9))
        assert set(best[kept[photo]].tolist()) == expected
