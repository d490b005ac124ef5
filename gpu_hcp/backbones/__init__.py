"""Backbones: which one a model uses, and what runs it."""
