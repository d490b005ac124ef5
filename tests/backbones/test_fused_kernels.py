"""The CUDA kernels around a backbone, against torch in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cuda_offline.emulator import GuardedMemory
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp_kernels.layer_norm import MAX_WIDTH


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_the_norm_is_of_the_stream_before_the_bias_is_added(gpu):
    @given(st.integers(1, 9), st.integers(1, MAX_WIDTH // 8), st.sampled_from([0, 1e-3, 1, 300]), st.integers(-50, 50))
    def check(rows, groups, spread, mean):
        stream, bias = (mean + spread * normal(0, rows, 8 * groups)).bfloat16(), normal(1, 8 * groups).bfloat16()
        on_gpu = stream.to(gpu, copy=True)
        with GuardedMemory() as memory:
            normalised = load_kernel("layer_norm", "norm_and_add", gpu)(on_gpu, bias.to(gpu), 1e-6)
        expected = torch.layer_norm(stream.double(), stream.shape[1:], eps=1e-6)
        torch.testing.assert_close(normalised.cpu().double(), expected, rtol=2**-8, atol=1e-4)
        assert torch.equal(on_gpu.cpu(), stream + bias)
        assert memory.intact()

    check()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_the_norm_does_not_hide_a_value_that_is_no_number(gpu, value):
    stream = normal(0, 2, 16).bfloat16().to(gpu)
    stream[1, 3] = value
    normalised = load_kernel("layer_norm", "norm_and_add", gpu)(stream, stream[0].clone(), 1e-6)
    assert normalised.isnan().sum(1).tolist() == [0, 16]


def test_patch_evidence_is_the_two_best_probabilities_and_their_sum(gpu):
    @given(st.integers(1, 3), st.integers(2, 70), st.integers(1, 150), st.floats(0, 1))
    def check(count, patch_count, words, share):
        # Products of small integers are exact in bfloat16.
        texts, patches = normal(0, words, 8).round(), normal(1, count, patch_count, 8).round()
        background, fused = max(1, int(share * words)), load_kernel("patch_evidence", "evidence_of_patches", gpu)
        with GuardedMemory() as memory:
            found = fused(texts.bfloat16().to(gpu), patches.bfloat16().to(gpu), background)
        logits = patches.double() @ texts.double().T
        probabilities = (logits - logits[..., :background].logsumexp(2, keepdim=True)).exp()
        expected = torch.cat([probabilities.topk(2, 1).values, probabilities.sum(1, keepdim=True)], 1)
        torch.testing.assert_close(found.cpu().double(), expected, rtol=1e-4, atol=0)
        assert memory.intact()

    check()
