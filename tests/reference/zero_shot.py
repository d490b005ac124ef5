"""Zero-shot scores, one word and one cell at a time."""

import math

import numpy as np


def scores(whole, cells, texts, background, common, members, weights):
    """One photo's. ``members`` lists each concept's rows of ``texts``."""

    def log_share(embedding, row):
        total = sum(math.exp(60 * float(embedding @ text)) for text in texts[:background])
        return 60 * float(embedding @ texts[row]) - math.log(total)

    def odds(row):
        best = sorted(log_share(cell, row) for cell in cells)[-2:]
        evidence = weights.whole * log_share(whole, row) + weights.patches * sum(best) / 2
        return math.exp(evidence + weights.common * common[row] + weights.offset)

    joined = np.array([math.hypot(*map(odds, rows)) for rows in members])
    return joined / (1 + joined)
