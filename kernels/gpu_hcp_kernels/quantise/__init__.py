"""Vector quantisation.

``nearest_centres(points, centres, wanted)`` takes float32 [n, d] and [k, d], and returns int64 [n]: each point's
nearest centre by Euclidean distance, or the first one in a tie. Points that the bool ``wanted`` [n] does not mark are
skipped, and get 0. The [n, k] distances are never stored.

A large codebook is searched exactly too, but most of its centres are ruled out by a lower bound on their distance. The
bound is the distance between short summaries: a vector's coordinates on the codebook's leading principal axes, and the
length of the rest of it.
"""
