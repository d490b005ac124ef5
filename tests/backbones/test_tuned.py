"""The 8-bit runtime, on a small SigLIP, beside torch in float32."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

import tiny_backbones
from gpu_hcp import DeviceError, UsageError
from gpu_hcp.backbones import openvino_graphs, openvino_runtime, runtime_choice
from gpu_hcp.backbones.runtime_choice import ChosenRuntime
from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.backbones.torch_runtime import TorchRuntime
from gpu_hcp.core.arrays import unit

PIXELS = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    """Three layers, whose norms have scales and shifts, as trained ones do."""
    folder = tiny_backbones.write_siglip(tmp_path_factory.mktemp("deep"), layers=3)
    network = transformers.AutoModel.from_pretrained(folder)
    for name, values in network.named_parameters():
        if "norm" in name or name.endswith("bias"):
            values.data.normal_(float(name.endswith("weight")), 0.2)
    network.save_pretrained(folder)
    letters = {"model_type": "char", "vocab_size": 30, "pad_id": 0, "eos_id": 1, "bos_id": -1, "unk_id": 2}
    words = iter(["the quick brown fox jumps over the lazy dog"])
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=words, model_prefix=folder / "tokenizer", **letters)
    return ModelSpec.named(f"hf:{folder}")


@pytest.fixture(autouse=True)
def towers(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(runtime_choice, "INT8_CHECKPOINTS", {spec.checkpoint})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "gpu-hcp/towers"


@pytest.mark.parametrize(("side", "rounded", "error"), [(32, False, 0.15), (24, False, 0.15), (32, True, 0.3)])
def test_it_sees_what_torch_sees(spec, side, rounded, error, monkeypatch):
    """How much 8 bits cost so small a network depends on the processor, so the graph is also checked without."""
    tower = openvino_graphs.TowerBuilder
    monkeypatch.setattr(openvino_graphs, "TowerBuilder", lambda weights, wanted: tower(weights, wanted and rounded))
    spec, pixels = replace(spec, input_side=side, grid=side // 8, resized=side != 32), PIXELS[:, :side, :side]
    runtime = ChosenRuntime(spec, "cpu")
    found = runtime.encode_image(pixels)
    assert (runtime.name, runtime.dtype) == ("openvino", "int8")
    monkeypatch.setenv("GPU_HCP_DTYPE", "float32")
    for ours, theirs in zip(found, TorchRuntime(spec, "cpu").encode_image(pixels), strict=True):
        # Random networks give all photos much the same embedding, so it is the differences that must agree.
        ours, theirs = ours - theirs.mean(0), theirs - theirs.mean(0)
        assert np.linalg.norm(ours - theirs) < error * np.linalg.norm(theirs)
    np.testing.assert_array_equal(runtime.encode_image(pixels[3:]).patches, found.patches[3:])


def test_it_reads_what_torch_reads(spec):
    texts = ["a dog", "sea", "x" * 30, "a red boat"]
    found = ChosenRuntime(spec, "cpu").encode_text(texts)
    pieces = sentencepiece.SentencePieceProcessor(f"{spec.name}/tokenizer.model").encode(texts)
    tokens = torch.tensor([[*each[:31], 1, *[0] * 32][:32] for each in pieces])
    with torch.no_grad():
        expected = unit(transformers.AutoModel.from_pretrained(spec.name).text_model(tokens).pooler_output.numpy())
    assert np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected - expected.mean(0))


def test_it_converts_once_and_again_after_damage(spec, towers, monkeypatch):
    expected = ChosenRuntime(spec, "cpu").encode_image(PIXELS).whole
    (file,) = towers.iterdir()
    with monkeypatch.context() as patched:
        patched.setattr(openvino_graphs, "TowerBuilder", None)
        again = ChosenRuntime(spec, "cpu")
        np.testing.assert_array_equal(again.encode_image(PIXELS).whole, expected)
        assert again.name == "openvino"
    content = file.read_bytes()
    for damaged in (b"", content[:-9], content[:5000] + bytes(500) + content[5500:]):
        file.write_bytes(damaged)
        np.testing.assert_array_equal(ChosenRuntime(spec, "cpu").encode_image(PIXELS).whole, expected)
        assert file.read_bytes() != damaged


def test_another_processor_converts_for_itself(spec, towers, monkeypatch):
    ChosenRuntime(spec, "cpu").encode_image(PIXELS)
    monkeypatch.setattr(openvino_runtime, "_processor", lambda: ["flags: fewer"])
    ChosenRuntime(spec, "cpu").encode_image(PIXELS)
    assert len(list(towers.iterdir())) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(spec, tmp_path):
    (tmp_path / "gpu-hcp").write_text("a file")
    assert ChosenRuntime(spec, "cpu").name == "openvino"


@pytest.mark.parametrize("cause", ["libtbb.so is missing", "8-bit results are wrong"])
def test_if_it_cannot_start_it_says_why_and_torch_runs(cause, spec, towers, monkeypatch, caplog):
    def broken():
        raise ImportError(cause)

    monkeypatch.setattr(
        *((openvino_runtime, "openvino", broken) if "lib" in cause else (openvino_graphs, "NORMAL_RANGE", 0.01))
    )
    runtime = ChosenRuntime(spec, "cpu")
    np.testing.assert_array_equal(
        runtime.encode_image(PIXELS).whole, TorchRuntime(spec, "cpu").encode_image(PIXELS).whole
    )
    assert (runtime.name, len(caplog.messages), cause in caplog.text, towers.exists()) == ("torch", 1, True, False)
    monkeypatch.setenv("GPU_HCP_RUNTIME", "openvino")
    with pytest.raises(DeviceError, match=cause):
        ChosenRuntime(spec, "cpu").encode_image(PIXELS)


def test_the_environment_can_choose_torch(spec, monkeypatch):
    for name, value in (("GPU_HCP_RUNTIME", "torch"), ("GPU_HCP_DTYPE", "float32")):
        with monkeypatch.context() as patched:
            patched.setenv(name, value)
            assert ChosenRuntime(spec, "cpu").name == "torch"
    monkeypatch.setenv("GPU_HCP_RUNTIME", "onnx")
    with pytest.raises(UsageError, match="GPU_HCP_RUNTIME"):
        ChosenRuntime(spec, "cpu")


def test_its_telemetry_is_never_imported(spec):
    assert ChosenRuntime(spec, "cpu").name == "openvino"
    assert not [name for name in sys.modules if name.startswith(("openvino_telemetry", "openvino.tools.ovc"))]
