"""Fits the calibrator's small networks to judged pairs of a photo and a word."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from gpu_hcp.tagging.calibrator import Network

HIDDEN, WORD_EMBEDDING = 32, 4
"""The hidden units; and the size of the learned embedding through which a word's identity reaches them."""
STEPS, BATCH, LEARNING_RATE = 1000, 2048, 0.03
FREE_PENALTY, TEXT_PENALTY, WEIGHT_PENALTY = 4.0, 500.0, 30.0
"""The L2 penalties on a word's free parameters, on those that are linear in its text embedding, and on the layers."""


class Pairs(NamedTuple):
    """The training examples of a network."""

    inputs: np.ndarray
    """float32 [pairs, inputs]."""
    words: np.ndarray
    """int64 [pairs]."""
    truth: np.ndarray
    """bool [pairs]."""

    @classmethod
    def of(cls, inputs: Sequence[np.ndarray], truth: np.ndarray, chosen: np.ndarray) -> "Pairs":
        """Take the ``chosen`` pairs from arrays of the shape [photos, words]."""
        return cls(np.column_stack([each[chosen] for each in inputs]), np.nonzero(chosen)[1], truth[chosen])


class WordFacts(NamedTuple):
    """What a network knows of each word, whatever the photo."""

    numbers: np.ndarray
    """[words, a]: inputs like any other, such as the word's mean logit."""
    text: np.ndarray
    """[words, p]: the principal components of its text embedding."""


def fit_network(pairs: Pairs, facts: WordFacts, free_biases: bool = True) -> tuple[Network, np.ndarray]:
    """Fit a network by Adam. Return it, and the matrix that gives a word's biases from its facts and a 1.

    Without ``free_biases``, that product is all of the biases, so the network can score words that it never saw.
    """
    torch.manual_seed(0)
    raw = np.column_stack([pairs.inputs, facts.numbers[pairs.words]])
    mean, deviation = raw.mean(0), raw.std(0) + 1e-6
    inputs, text = (torch.tensor(each, dtype=torch.float32) for each in ((raw - mean) / deviation, facts.text))
    words, truth = torch.tensor(pairs.words), torch.tensor(pairs.truth, dtype=torch.float32)
    layer, output = torch.nn.Linear(raw.shape[1], 1 + HIDDEN), torch.nn.Linear(HIDDEN, 1, bias=False)
    mixing = torch.nn.Linear(WORD_EMBEDDING, HIDDEN, bias=False)
    free = torch.zeros(len(text), 1 + WORD_EMBEDDING, requires_grad=free_biases)
    from_text = torch.zeros(text.shape[1], 1 + WORD_EMBEDDING, requires_grad=True)

    def as_biases(embeddings: torch.Tensor) -> torch.Tensor:
        return torch.cat([embeddings[:, :1], mixing(embeddings[:, 1:])], 1)

    optimiser = torch.optim.Adam([*layer.parameters(), output.weight, mixing.weight, free, from_text])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        batch = torch.randint(len(truth), (BATCH,))
        units = layer(inputs[batch]) + as_biases((free + text @ from_text).index_select(0, words[batch]))
        loss = F.binary_cross_entropy_with_logits(units[:, 0] + output(units[:, 1:].relu())[:, 0], truth[batch])
        layers = sum(each.square().sum() for each in (layer.weight[1:], mixing.weight, output.weight))
        penalty = FREE_PENALTY * free.square().sum() + TEXT_PENALTY * from_text.square().sum() + WEIGHT_PENALTY * layers
        optimiser.zero_grad()
        (loss + penalty / (2 * len(truth))).backward()
        optimiser.step()
        schedule.step()

    with torch.no_grad():  # Fold the standardisation into the weights and biases.
        weights, count = layer.weight.numpy().T / deviation[:, None], pairs.inputs.shape[1]
        from_facts = np.vstack([weights[count:], as_biases(from_text).numpy(), layer.bias.numpy() - mean @ weights])
        biases = np.column_stack([*facts, np.ones(len(text))]) @ from_facts + as_biases(free).numpy()
        network = Network(*(each.astype(np.float32) for each in (weights[:count], biases, output.weight[0].numpy())))
    return network, from_facts
