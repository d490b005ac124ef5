"""Vector quantisation.

``nearest_centres(points, centres)`` takes float32 [n, d] and [k, d], and returns int64 [n]: each point's nearest centre
by Euclidean distance, or the first one in a tie. The [n, k] distances are never stored.
"""
