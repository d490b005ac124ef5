"""Backbones are prepared for as their own files say, and broken ones are refused."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.numpy import load_file, save_file

import gpu_hcp
import tiny_backbones
from gpu_hcp import InputError, Model, UsageError
from gpu_hcp.backbones.onednn import pack_linear_layers
from gpu_hcp.backbones.runtime_choice import ChosenRuntime
from gpu_hcp.backbones.spec import PRESETS, ModelSpec
from gpu_hcp.backbones.torch_runtime import TorchRuntime
from gpu_hcp.readers import Finder


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    monkeypatch.setenv("GPU_HCP_DTYPE", "float32")


def spec_of(folder):
    return ModelSpec.named(f"hf:{folder}")


@pytest.mark.parametrize(
    ("write", "embed"),
    [
        (tiny_backbones.write_siglip, lambda net, x: net.get_image_features(x).pooler_output),
        (tiny_backbones.write_clip, lambda net, x: net.get_image_features(x).pooler_output),
        (tiny_backbones.write_dinov2, lambda net, x: net(x).pooler_output),
        (tiny_backbones.write_resnet, lambda net, x: net(x).pooler_output.flatten(1)),
    ],
)
@pytest.mark.parametrize(("dtype", "error"), [("float32", 2e-3), ("bfloat16", 3e-2)])
def test_embeddings_are_those_of_transformers(write, embed, dtype, error, device, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_HCP_DTYPE", dtype)
    pixels = torch.randint(256, (19, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    found = ChosenRuntime(spec_of(write(tmp_path)), device).encode_image(pixels.to(device))
    values = (pixels / 255 - torch.tensor([0.4, 0.5, 0.6])) / torch.tensor([0.2, 0.3, 0.4])
    expected = embed(transformers.AutoModel.from_pretrained(tmp_path), values.permute(0, 3, 1, 2)).detach()
    torch.testing.assert_close(found.whole.cpu(), torch.nn.functional.normalize(expected), atol=error, rtol=0)
    assert (found.patches is not None) == (write is tiny_backbones.write_siglip)


@pytest.mark.parametrize("resample", [2, 3])
@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_photos_are_prepared_as_the_processor_does(file, resample, tmp_path):
    folder = tiny_backbones.write_dinov2(tmp_path / "net")
    (folder / "preprocessor_config.json").unlink()
    options = {"size": {"height": 32, "width": 32}, "resample": resample, "rescale_factor": 1 / 127.5}
    processor = transformers.SiglipImageProcessor(**options)
    settings = json.loads(processor.to_json_string())
    (folder / file).write_text(json.dumps(settings if file.startswith("pre") else {"image_processor": settings}))
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8))
    photo.save(tmp_path / "a.png")
    model = gpu_hcp.train({tmp_path / "a.png": ["a"]}, features=f"hf:{folder}", device="cpu")
    expected = transformers.AutoModel.from_pretrained(folder)(**processor(photo, return_tensors="pt")).pooler_output
    expected = torch.nn.functional.normalize(expected).detach().numpy()
    (batch,) = model.score_batches(Finder(tmp_path / "a.png"))
    np.testing.assert_allclose(batch.embedding, expected, atol=3e-3)
    np.testing.assert_allclose(model.record.scorer["mean"], expected[0], atol=3e-3)
    assert model.embedding_space.endswith("/bicubic") == (resample == 3)


def test_texts_are_lower_case_padded_and_masked_as_the_tokenizer_says(backbone):
    folder, spec = backbone.removeprefix("hf:"), ModelSpec.named(backbone)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        ["a dog"], padding="max_length", max_length=32, return_tensors="pt", return_token_type_ids=False
    )
    network = transformers.AutoModel.from_pretrained(folder)
    masked, unmasked = (
        torch.nn.functional.normalize(network.get_text_features(**given).pooler_output).detach().numpy()
        for given in (tokens, {"input_ids": tokens["input_ids"]})
    )
    assert np.abs(masked - unmasked).max() > 0.01
    np.testing.assert_allclose(ChosenRuntime(spec, "cpu").encode_text(["A Dog"]), masked, atol=1e-4)
    released = ModelSpec.from_state(dict(list(spec.state().items())[:6]))
    np.testing.assert_allclose(ChosenRuntime(released, "cpu").encode_text(["a dog"]), unmasked, atol=1e-4)


def test_unlike_preparations_are_unlike_spaces():
    siglip = ModelSpec.named("siglip")
    released = ModelSpec.from_state(dict(list(siglip.state().items())[:6]))
    assert released.space == f"{siglip.name}@{siglip.revision}"
    assert len({spec.space for spec in (siglip, released, *PRESETS.values())}) == 2 + len(PRESETS)


@pytest.mark.parametrize("write", [tiny_backbones.write_siglip, tiny_backbones.write_dinov2])
def test_a_packed_perceptron_applies_its_activation_once(write, tmp_path):
    network = transformers.AutoModel.from_pretrained(write(tmp_path))
    perceptron = next(part for part in network.modules() if hasattr(part, "fc1"))
    for values in perceptron.parameters():
        torch.nn.init.normal_(values, std=0.2)
    tokens = torch.randn(5, 3, 32).transpose(0, 1)
    with torch.no_grad():
        expected = perceptron(tokens)
        pack_linear_layers(perceptron.bfloat16())
        torch.testing.assert_close(perceptron(tokens.bfloat16()).float(), expected, atol=0.04, rtol=0)


def test_the_pooling_head_does_not_copy_its_weights_for_each_token(backbone, monkeypatch):
    monkeypatch.setenv("GPU_HCP_DTYPE", "bfloat16")
    runtime = TorchRuntime(replace(ModelSpec.named(backbone), grid=0), "cpu")
    with torch.profiler.profile(record_shapes=True) as profile:
        runtime.encode_image(torch.zeros(3, 32, 32, 3, dtype=torch.uint8))
    products = [event.input_shapes for event in profile.events() if event.name in ("aten::bmm", "aten::addmm")]
    assert products
    assert not [shapes for shapes in products if [16, 32, 64] in shapes]  # tokens, width, keys and values


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_a_checkpoint_that_lacks_weights_is_refused_by_name(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_HCP_RUNTIME", runtime)
    file = tiny_backbones.write_siglip(tmp_path) / "model.safetensors"
    weights = load_file(file)
    del weights["vision_model.encoder.layers.0.mlp.fc1.weight"]
    save_file(weights, file, {"format": "pt"})
    with pytest.raises(InputError, match=rf"{tmp_path} lacks the weights vision_model\S+fc1\.weight"):
        ChosenRuntime(spec_of(tmp_path), "cpu").encode_image(np.zeros((1, 32, 32, 3), np.uint8))


def test_a_classifier_needs_no_pooler(tmp_path):
    tiny_backbones.write_dinov2(tmp_path)
    config = transformers.ViTConfig(**tiny_backbones.VISION)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    assert ChosenRuntime(spec_of(tmp_path), "cpu").encode_image(np.zeros((1, 32, 32, 3), np.uint8)).whole.shape == (
        1,
        32,
    )


@pytest.mark.parametrize("write", [tiny_backbones.write_siglip, tiny_backbones.write_clip])
def test_a_missing_tokenizer_is_refused_though_its_texts_are_cached(write, tmp_path):
    gpu_hcp.train(method="zero-shot", features=f"hf:{write(tmp_path)}", vocabulary=["dog"])
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match=f"{tmp_path}: its tokenizer"):
        gpu_hcp.train(method="zero-shot", features=f"hf:{tmp_path}", vocabulary=["dog"])


def test_changed_or_missing_weights_are_refused(backbone, photos, tmp_path):
    folder = shutil.copytree(backbone.removeprefix("hf:"), tmp_path / "net")
    gpu_hcp.train(method="zero-shot", features=f"hf:{folder}", vocabulary=["a"]).save(tmp_path / "m")
    tiny_backbones.write_siglip(folder, seed=1)
    with pytest.raises(InputError, match="not those that this model was made with"):
        Model.load(tmp_path / "m").scores(photos)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match=r"no \.safetensors file in"):
        Model.load(tmp_path / "m").scores(photos)


def test_code_in_a_checkpoint_is_never_run(tmp_path):
    folder = tiny_backbones.write_dinov2(tmp_path)
    (folder / "config.json").write_text('{"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Net"}}')
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="cannot load the backbone"):
        TorchRuntime(spec_of(folder), "cpu").encode_image(np.zeros((1, 32, 32, 3), np.uint8))
    assert not (tmp_path / "ran").exists()


def test_zero_shot_needs_a_backbone_that_reads(tmp_path):
    with pytest.raises(UsageError, match="reads text"):
        gpu_hcp.train(method="zero-shot", features=f"hf:{tiny_backbones.write_dinov2(tmp_path)}")


def test_offline_with_an_empty_cache_says_what_to_do(photos, tmp_path):
    empty = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "GPU_HCP_DTYPE": ""}
    command = [sys.executable, "-m", "gpu_hcp", "index", photos, "--out", tmp_path / "i", "--quiet"]
    done = subprocess.run(command, env=os.environ | empty, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot load the backbone google/siglip2" in done.stderr
    assert "To work offline, run `hf download google/siglip2" in done.stderr
    assert not (tmp_path / "i").exists()
