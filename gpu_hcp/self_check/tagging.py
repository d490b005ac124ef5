"""Checks the stages from pixels to tags with a backbone, and CUDA graphs, against the CPU and plain formulas."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gpu_hcp.analyzers.pixel_statistics import PixelStatistics, statistics_of
from gpu_hcp.analyzers.sketch import FREQUENCY, dct_coefficients, sketches_of
from gpu_hcp.backbones import openvino_graphs
from gpu_hcp.backbones.openvino_import import openvino
from gpu_hcp.backbones.openvino_runtime import float_type
from gpu_hcp.backbones.siglip_weights import FoldedTower
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.backbones.torch_runtime import TorchRuntime, compute_dtype
from gpu_hcp.core import cuda_streams
from gpu_hcp.core import small_matrices as plain_algebra
from gpu_hcp.core.arrays import Array, on_host, unit
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.features.extractor import Features
from gpu_hcp.model.tags import ranked
from gpu_hcp.papers.feng_bhanu.context import Context, WalkSettings
from gpu_hcp.papers.feng_bhanu.context.walk import transitions
from gpu_hcp.self_check.comparison import agree, pictures
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import default_words
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, CodeBasis, PatchCodec
from gpu_hcp.tagging.zero_shot import Weights, ZeroShot
from gpu_hcp_kernels.small_matrices import MAX_INVERTED, MAX_SIZE

_SPEC, _WIDTH, _WORDS = PRESETS["balanced"], 768, 300


def backbones(device: str) -> None:
    """Check our SigLIP image tower on the device, and transformers' own, which is how other backbones run."""
    pixels = pictures(2, _SPEC.input_side)
    whole, patches = TorchRuntime(_SPEC, device, _network()).encode_image(pixels)
    assert patches is not None
    by_transformers = TorchRuntime(replace(_SPEC, grid=0), device, _network()).encode_image(pixels).whole
    for each in (whole, by_transformers):
        _agree_with_float32(np.concatenate([each[:, None], patches], 1), 0.05)


def presets(device: str) -> None:
    """Check the OpenVINO image encoder, which runs only on the CPU."""
    builder = openvino_graphs.TowerBuilder(FoldedTower.of_module(_network().vision_model, rotated=True))
    graph = builder.image_encoder(_SPEC, 2)
    compiled = openvino().Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": float_type()})
    _agree_with_float32(unit(compiled(pictures(2, _SPEC.input_side))[0]), 0.1)


def regions(device: str) -> None:
    """Check patch codes. Any rounding changes a code's bits, so compare the logits that it decodes to."""
    texts, patches = _embeddings()
    coding, basis = PatchCodec(*patches.shape[1:]), CodeBasis.at(texts)
    device_basis = CodeBasis(*(_to_device(part, device) for part in basis))
    codes = coding.encode(_as_from_backbone(patches, device), device_basis)
    logits = coding.decode(on_host(codes)).along(basis.texts)
    agree("the codes' logits", logits, basis.texts @ patches.mT, 0.15)
    agree("the decoded logits", coding.decode(codes).along(device_basis.texts), logits, 0.01)


def small_matrices(device: str) -> None:
    """Check the kernels of the patch code against NumPy, at the largest size that they take."""
    random = np.random.default_rng(0)
    for size, function, arguments in ((MAX_SIZE, "leading_axes", [8]), (MAX_INVERTED, "inverses", [])):
        turns = np.linalg.qr(random.normal(size=(3, size, size))).Q
        matrices = ((turns * (0.5 ** np.arange(size) + 0.001)) @ turns.mT).astype(np.float32)
        actual = load_kernel("small_matrices", function, device)(_to_device(matrices, device), *arguments)
        agree(f"the results of {function}", actual, getattr(plain_algebra, function)(matrices, *arguments), 0.01)


def layer_norms(device: str) -> None:
    """Check the fused layer norm against torch's in float32, with rows that do not fill its last block."""
    random = torch.Generator().manual_seed(0)
    stream, bias = (torch.randn(*rows, _WIDTH, generator=random).add(1).bfloat16() for rows in ([7], []))
    on_device = stream.to(device, copy=True)
    normalised = load_kernel("layer_norm", "norm_and_add", device)(on_device, bias.to(device), 0.1)
    agree("normalised values", normalised.float(), torch.layer_norm(stream.float(), [_WIDTH], eps=0.1), 0.005)
    agree("the sums with the bias", on_device.float(), (stream + bias).float(), 0)


def patch_evidence(device: str) -> None:
    """Check the kernels that reduce the patches' probabilities, with some words outside the softmax's denominator."""
    texts, patches = (torch.tensor(part).bfloat16() for part in _embeddings())
    texts, background = LOGIT_SCALE * texts, 275
    fused = load_kernel("patch_evidence", "evidence_of_patches", device)
    actual = fused(texts.to(device), patches.to(device), background)
    logits = patches.double() @ texts.double().T
    probabilities = (logits - logits[..., :background].logsumexp(2, keepdim=True)).exp()
    expected = torch.cat([probabilities.topk(2, 1).values, probabilities.sum(1, keepdim=True)], 1)
    agree("probabilities", actual.flatten(0, 1), expected.flatten(0, 1), 0.03)


def graphs(device: str) -> None:
    """Capture all that the default model does to a batch, and check replays on new pixels against eager runs.

    It is proved here first because a failed capture can leave torch's allocator in a bad state.
    """
    backbone, runtime = Backbone(_SPEC, device), TorchRuntime(_SPEC, device, _network())
    scorer = ZeroShot.of(default_words(), Backbone(_SPEC, "cpu"))
    backbone.fit_code_basis(texts := scorer.lexicon.texts.astype(np.float32))
    thresholds = _to_device(np.ones(len(scorer.lexicon.rows), np.float32), device)
    pixels = _to_device(np.zeros((2, _SPEC.input_side, _SPEC.input_side, 3), np.uint8), device)

    def compute() -> tuple[Array, ...]:
        whole, patches = runtime.encode_image(pixels)
        best = ranked(scorer.score(Features.of_whole(whole, patches=patches)), 16, thresholds)
        return whole, best.scores, sketches_of(pixels), statistics_of(pixels), backbone.encode(patches)

    replay, (*results, codes) = cuda_streams.captured(compute, device)
    for photos in np.split(pictures(4, _SPEC.input_side), 2):
        pixels.copy_(torch.from_numpy(photos))
        replay()
        *expected, expected_codes = compute()
        for actual, eager in zip(results, expected, strict=True):
            agree("replayed results", actual, eager, 0.01)
        actual, eager = (backbone.coding(_WIDTH).decode(on_host(each)).along(texts) for each in (codes, expected_codes))
        agree("replayed codes", actual, eager, 0.05)


def sketches(device: str) -> None:
    pixels = pictures(2, _SPEC.input_side)
    actual = dct_coefficients(on_host(sketches_of(_to_device(pixels, device))))
    expected = dct_coefficients(on_host(sketches_of(pixels)))
    agree("DCT coefficients", actual.brightness * FREQUENCY, expected.brightness * FREQUENCY, 0.02)


def pixel_statistics(device: str) -> None:
    pixels = pictures(2, _SPEC.input_side)
    actual, expected = on_host(statistics_of(_to_device(pixels, device))), statistics_of(pixels)
    for column, name in enumerate(PixelStatistics._fields):
        agree(name.replace("_", " "), actual[:, column], expected[:, column], 0.02)


def scorers(device: str) -> None:
    """Check zero-shot scoring and the ranking of its scores."""
    texts, patches = _embeddings()
    whole, words, weights = unit(patches.mean(1)), np.arange(_WORDS), Weights()
    lexicon = Lexicon(texts, _WORDS, np.zeros(_WORDS, bool), words, words, words)
    scorer = ZeroShot(lexicon, weights, LOGIT_SCALE, PatchCodec(*patches.shape[1:]))
    actual = scorer.score(Features.of_whole(_to_device(whole, device), patches=_as_from_backbone(patches, device)))
    logits = LOGIT_SCALE * np.concatenate([whole[:, None], patches], 1).astype(np.float64) @ texts.T
    log_probs = logits - np.logaddexp.reduce(logits, 2, keepdims=True)
    in_best_patches = np.sort(log_probs[:, 1:], 1)[:, -2:].mean(1)
    log_odds = weights.whole * log_probs[:, 0] + weights.patches * in_best_patches + weights.offset
    agree("scores", actual, 1 / (1 + np.exp(-log_odds)), 0.01)
    best = ranked(actual, 16, _to_device(np.ones(_WORDS, np.float32), device))
    agree("the best concepts", best.concepts[:, :16], np.argsort(-on_host(actual), 1, kind="stable")[:, :16], 0)
    if device != "cpu":
        _calibrator(device)


def _calibrator(device: str) -> None:
    """Check the default model's second stage on the device against the same on the CPU."""
    scorer = ZeroShot.of(default_words(), Backbone(_SPEC, "cpu"))
    random = np.random.default_rng(0)
    patches = unit(random.normal(size=(4, 196, _WIDTH)) / 5 + scorer.lexicon.texts[random.integers(99, size=(4, 1))])
    whole, patches = (part.astype(np.float32) for part in (patches[:, 0], patches))
    actual = scorer.score(Features.of_whole(_to_device(whole, device), patches=_as_from_backbone(patches, device)))
    agree("calibrated scores", actual, scorer.score(Features.of_whole(whole, patches=patches)), 0.05)


def context(device: str) -> None:
    """Check the random walk against its closed form, both as one precomputed matrix and step by step."""
    random, alpha = np.random.default_rng(0), 0.5
    tags, scores = random.random((200, 40)) < 0.1, random.random((4, 40), np.float32) / 100
    precomputed = Context.fit(list(map(str, range(40))), tags, scores[:0], tags[:0]).with_walk(WalkSettings(alpha))
    steps = transitions(precomputed.network, precomputed.hierarchy, "counts", 1.0).toarray()
    expected = (1 - alpha) * np.linalg.solve(np.eye(40) - alpha * steps.T, scores.T).T
    for variant in (precomputed, replace(precomputed, matrix=None)):
        agree("walked scores", variant.refine(_to_device(scores, device), "walk"), expected, 0.01)


def _to_device(values: np.ndarray, device: str) -> Array:
    """Return the array as a tensor on a GPU, or unchanged for the CPU."""
    return values if device == "cpu" else torch.tensor(values, device=device)


def _as_from_backbone(patches: np.ndarray, device: str) -> Array:
    """Return patch embeddings on the device, in the type that a backbone gives them there."""
    return patches if device == "cpu" else _to_device(patches, device).to(compute_dtype(device))


def _embeddings() -> tuple[np.ndarray, np.ndarray]:
    """Generate text embeddings [t, d], and the patch embeddings [4, 196, d] of photos that each show a few of them."""
    random = np.random.default_rng(0)
    texts = unit(random.normal(size=(_WORDS, 64)) @ random.normal(size=(64, _WIDTH)))
    shown = random.dirichlet(np.full(8, 0.2), (4, 196)) @ texts[:32].reshape(4, 8, -1)
    return texts.astype(np.float32), unit(shown / 5 + unit(random.normal(size=(4, 1, _WIDTH)))).astype(np.float32)


def _network() -> Any:
    """Return a two-layer SigLIP of the presets' width, with random weights so that nothing is downloaded."""
    import transformers

    text = {"num_hidden_layers": 1, "vocab_size": 8, "intermediate_size": 8, "bos_token_id": None, "eos_token_id": None}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(text_config=text, vision_config={"num_hidden_layers": 2})
    network = transformers.SiglipModel(config).eval()
    for name, values in network.named_parameters():
        if name.endswith("bias"):  # They start as zeros, which would hide a kernel that drops them.
            values.data.normal_(0, 0.1)
    return network


def _agree_with_float32(actual: np.ndarray, tolerance: float) -> None:
    """Compare photo and patch embeddings [2, 1 + C, d] with those of float32 on the CPU.

    The mean embedding is subtracted first, as it would hide an error.
    """
    reference = TorchRuntime(_SPEC, "cpu", _network(), torch.float32).encode_image(pictures(2, _SPEC.input_side))
    expected = np.concatenate([reference.whole[:, None], reference.patches], 1)
    for what, part in (("embeddings", slice(1)), ("the patch embeddings", slice(1, None))):
        agree(what, actual[:, part] - expected.mean((0, 1)), expected[:, part] - expected.mean((0, 1)), tolerance)
