import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from gpu_hcp.tagging.patch_codes import Patches
from gpu_hcp.tagging.patch_evidence import evidence_of_codes, evidence_of_patches


@given(st.integers(0, 999), st.integers(2, 21), st.integers(1, 40), st.integers(0, 20), st.sampled_from([0.1, 3]))
def test_every_implementation_gives_the_plain_formula(seed, patch_count, background, own_words, scale):
    random = np.random.default_rng(seed)
    texts = scale * random.standard_normal((background + own_words, 8), np.float32)
    vectors, shares = (random.random(shape, np.float32) - 0.5 for shape in ((3, 5, 8), (3, patch_count, 5)))
    patches, decoded = shares @ vectors, Patches(vectors, shares, None)
    logits = texts.astype(float) @ patches.mT
    log_probs = logits - logsumexp(logits[:, :background], 1, keepdims=True)
    expected = np.stack([np.sort(log_probs)[..., -2:].mean(2), logsumexp(log_probs, 2)], 1)
    for found in (
        evidence_of_patches(texts, patches, background),
        evidence_of_patches(torch.from_numpy(texts), torch.from_numpy(patches), background),
        evidence_of_codes(texts, decoded, background, compiled=False),
        evidence_of_codes(texts, decoded, background, compiled=True),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    rounded = evidence_of_patches(torch.from_numpy(texts), torch.from_numpy(patches).bfloat16(), background)
    np.testing.assert_allclose(rounded, expected, atol=0.1)
