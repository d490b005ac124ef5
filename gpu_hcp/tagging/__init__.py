"""Scoring by a pretrained backbone's embeddings: zero-shot and linear."""
