"""Batches of resized photos as tensors, and their segmentation into regions by mean shift."""
