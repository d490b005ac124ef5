"""Backbones: the pretrained networks that embed photos and texts, their registry, and the runtimes that run them."""
