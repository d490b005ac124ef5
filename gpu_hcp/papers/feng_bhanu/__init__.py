"""Feng and Bhanu: classic features, exemplar SVMs, the generative scorer, and the context."""
