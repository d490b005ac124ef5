"""Feng and Bhanu's method: classic features, exemplar SVMs, a generative scorer and concept co-occurrence."""
