"""The inner step of exemplar training: mine hard negatives, then solve each exemplar's small dual problem.

``improve(features, exemplars, scores, costs, duals, weights, tolerance)`` updates ``duals`` and ``weights`` in place.

- ``features``: float32 [n, d], with d a multiple of 16. ``exemplars``: int64 [e], the positive's row.
- ``scores``: float32 [e, n], how hard each row is as a negative; -inf for rows that are not negatives.
- ``costs``: the cost of the positive's hinge loss, and of a negative's.
- ``duals``: float32 [e, n], each between 0 and its cost.
- ``weights``: float32 [e, d], the positive times its dual, minus the negatives times theirs.

An exemplar's working set is its positive, the negatives with a dual above 0, and the MINED hardest others.
"""

MINED = 384
