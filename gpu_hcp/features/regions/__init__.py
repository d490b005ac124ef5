"""Batches of pictures, and their mean-shift regions."""
