"""Scores one direction in every cell of many photos, straight from the bits of their codes.

It gives the mean of each photo's two best log-shares. docs/index-format.md states the code.
"""
