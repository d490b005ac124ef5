"""Scores one query direction against every patch of many photos, directly from the bits of their patch codes.

A photo's result is the mean of its two highest patch log-probabilities. docs/index-format.md describes the code.
"""
