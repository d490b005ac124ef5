"""Measures the accuracy of a model or a file of scores on labelled photos, and a model's speed on any photos."""

from gpu_hcp.evaluation.evaluate import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
