"""The votes of ensembles of exemplar SVMs, without storing each exemplar's response to each region.

``votes(rows, weights, biases, fusion, concept, concepts)``

- ``rows``: float32 [n, d], the regions' features. ``weights`` [e, d] and ``biases`` [e] are the SVMs.
- ``fusion``: float32 [2, e], two weights for each exemplar. ``concept``: int64 [e], each below ``concepts``.
- Result: float32 [n, 2, concepts]. For each row of ``fusion``, it is the weighted sum over a concept's exemplars of
  ``softplus(weights @ row + bias)``.
"""
