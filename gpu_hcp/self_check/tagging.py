"""From pixels to tags with a backbone, beside float32 on the CPU and plain formulas."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gpu_hcp.analyzers.sketch import FREQUENCY, dct_coefficients, sketches_of
from gpu_hcp.backbones import openvino_graphs
from gpu_hcp.backbones.openvino_import import openvino
from gpu_hcp.backbones.openvino_runtime import float_type
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.backbones.torch_runtime import TorchRuntime
from gpu_hcp.core.arrays import Array, on_host, unit
from gpu_hcp.features.extractor import Features
from gpu_hcp.model.tags import ranked
from gpu_hcp.papers.feng_bhanu.context import Context, WalkSettings
from gpu_hcp.papers.feng_bhanu.context.walk import transitions
from gpu_hcp.self_check.comparison import agree, pictures
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, CodeBasis, PatchCodec
from gpu_hcp.tagging.zero_shot import Weights, ZeroShot

_SPEC, _WIDTH, _WORDS = PRESETS["balanced"], 768, 300


def backbones(device: str) -> None:
    found = TorchRuntime(_SPEC, device, _network()).encode_image(pictures(2, _SPEC.input_side))
    _agree_with_float32(np.concatenate([found.whole[:, None], found.patches], 1), 0.05)


def presets(device: str) -> None:
    network = _network()
    weights = {name: value.numpy() for name, value in network.vision_model.state_dict().items()}
    graph = openvino_graphs.TowerBuilder(weights.__getitem__, network.config.vision_config.to_dict()).image_encoder(
        _SPEC, 2
    )
    compiled = openvino().Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": float_type()})
    _agree_with_float32(unit(compiled(pictures(2, _SPEC.input_side))[0]), 0.1)


def regions(device: str) -> None:
    """A code's bits follow every rounding, so the twin is what the code stands for."""
    texts, patches = _embeddings()
    coding, aim = PatchCodec(*patches.shape[1:]), CodeBasis.at(texts)
    sent = CodeBasis(*(_sent(part, device) for part in aim))
    codes = coding.encode(_sent(patches, device), sent)
    logits = coding.decode(on_host(codes)).along(aim.texts)
    agree("the codes' logits", logits, aim.texts @ patches.mT, 0.15)
    agree("the decoded logits", coding.decode(codes).along(sent.texts), logits, 0.01)


def sketches(device: str) -> None:
    pixels = pictures(2, _SPEC.input_side)
    found, expected = (dct_coefficients(on_host(sketches_of(each))) for each in (_sent(pixels, device), pixels))
    agree("waves", found.brightness * FREQUENCY, expected.brightness * FREQUENCY, 0.02)


def scorers(device: str) -> None:
    texts, patches = _embeddings()
    whole, words, weights = unit(patches.mean(1)), np.arange(_WORDS), Weights()
    lexicon = Lexicon(texts, _WORDS, np.zeros(_WORDS, bool), words, words, words)
    scorer = ZeroShot(lexicon, weights, LOGIT_SCALE, PatchCodec(*patches.shape[1:]))
    found = scorer.score(Features.of_whole(_sent(whole, device), patches=_sent(patches, device)))
    logits = LOGIT_SCALE * np.concatenate([whole[:, None], patches], 1).astype(np.float64) @ texts.T
    shares = logits - np.logaddexp.reduce(logits, 2, keepdims=True)
    odds = weights.whole * shares[:, 0] + weights.patches * np.sort(shares[:, 1:], 1)[:, -2:].mean(1) + weights.offset
    agree("scores", found, 1 / (1 + np.exp(-odds)), 0.01)
    best = ranked(found, 16, _sent(np.ones(_WORDS, np.float32), device))
    agree("the best concepts", best.concepts[:, :16], np.argsort(-on_host(found), 1, kind="stable")[:, :16], 0)


def context(device: str) -> None:
    """The walk, folded and step by step."""
    random, alpha = np.random.default_rng(0), 0.5
    tags, scores = random.random((200, 40)) < 0.1, random.random((4, 40), np.float32) / 100
    folded = Context.fit(list(map(str, range(40))), tags, scores[:0], tags[:0]).with_walk(WalkSettings(alpha))
    steps = transitions(folded.network, folded.hierarchy, "counts", 1.0).toarray()
    expected = (1 - alpha) * np.linalg.solve(np.eye(40) - alpha * steps.T, scores.T).T
    for each in (folded, replace(folded, matrix=None)):
        agree("walked scores", each.refine(_sent(scores, device), "walk"), expected, 0.01)


def _sent(values: np.ndarray, device: str) -> Array:
    return values if device == "cpu" else torch.tensor(values, device=device)


def _embeddings() -> tuple[np.ndarray, np.ndarray]:
    """Words [t, d], and the cells [4, 196, d] of photos that each show a few of them."""
    random = np.random.default_rng(0)
    texts = unit(random.normal(size=(_WORDS, 64)) @ random.normal(size=(64, _WIDTH)))
    shown = random.dirichlet(np.full(8, 0.2), (4, 196)) @ texts[:32].reshape(4, 8, -1)
    return texts.astype(np.float32), unit(shown / 5 + unit(random.normal(size=(4, 1, _WIDTH)))).astype(np.float32)


def _network() -> Any:
    """Two layers of the presets' shape, with random weights, so that nothing is downloaded."""
    import transformers

    text = {"num_hidden_layers": 1, "vocab_size": 8, "intermediate_size": 8, "bos_token_id": None, "eos_token_id": None}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(text_config=text, vision_config={"num_hidden_layers": 2})
    return transformers.SiglipModel(config).eval()


def _agree_with_float32(found: np.ndarray, tolerance: float) -> None:
    """What all embeddings share is taken away, or it would hide an error."""
    twin = TorchRuntime(_SPEC, "cpu", _network(), torch.float32).encode_image(pictures(2, _SPEC.input_side))
    expected = np.concatenate([twin.whole[:, None], twin.patches], 1)
    for what, part in (("embeddings", slice(1)), ("the cells' embeddings", slice(1, None))):
        agree(what, found[:, part] - expected.mean((0, 1)), expected[:, part] - expected.mean((0, 1)), tolerance)
