"""Stream compaction: listing the indices at which a condition holds, without a branch for each one.

It is a building block of other CPU kernels, and has no CUDA version.
"""
