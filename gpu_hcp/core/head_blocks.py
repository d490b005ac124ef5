"""Fits the logistic regressions of a large vocabulary in blocks of concepts, to bound the optimiser's memory."""

from torch import Tensor

from gpu_hcp.core.heads import Heads, Priors, fit_heads

BLOCK_CONCEPTS = 4096
"""L-BFGS holds about 30 copies of the weights, which for this many concepts and 1,024 inputs take 0.5 GB."""


def fit_heads_in_blocks(
    inputs: Tensor, evidence: Tensor, truth: Tensor, priors: Priors, unsure: Tensor | None = None
) -> Heads:
    """Do the same as ``fit_heads``, on at most ``BLOCK_CONCEPTS`` concepts at a time.

    Concepts share only a bias and a weight for each type of evidence. They are dealt to the blocks in order of
    frequency, so that every block is a like sample, and estimates nearly the same shared values.
    """
    count = -(-truth.shape[1] // BLOCK_CONCEPTS)
    if count <= 1:
        return fit_heads(inputs, evidence, truth, priors, unsure)
    by_frequency = truth.sum(0).argsort(stable=True)
    shapes = (inputs.shape[1],), (), (len(evidence), 1)
    heads = Heads(*(inputs.new_empty(*shape, truth.shape[1]) for shape in shapes))
    for start in range(count):
        block = by_frequency[start::count]
        ignored = None if unsure is None else unsure[:, block]
        fitted = fit_heads(inputs, evidence[:, :, block], truth[:, block], priors, ignored)
        for whole, part in zip(heads, fitted, strict=True):
            whole[..., block] = part
    return heads
