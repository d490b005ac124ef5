import os
import shutil
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import gpu_hcp
import tiny_backbones
from gpu_hcp import InputError, Model, UsageError
from gpu_hcp.io.labels import concept_name
from gpu_hcp.io.labels.everyday import EVERYDAY
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.regions.pictures import Pictures, Regions
from gpu_hcp.runtimes.checkpoint import BUILT_IN
from gpu_hcp.runtimes.packing import pack_linear_layers
from needs import lacking


def words(folder, *concepts):
    path = folder / f"{len(concepts)}-words.txt"
    path.write_text("\n".join(concepts))
    return path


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
    found, _ = Backbone.fit(f"hf:{write(tmp_path)}", None, False, device, 0).extract(Pictures.on(device, pixels))
    values = (pixels / 255 - torch.tensor([0.4, 0.5, 0.6])) / torch.tensor([0.2, 0.3, 0.4])
    expected = embed(transformers.AutoModel.from_pretrained(tmp_path), values.permute(0, 3, 1, 2)).detach()
    torch.testing.assert_close(found.whole.cpu(), torch.nn.functional.normalize(expected), atol=error, rtol=0)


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
    extractor = Backbone.fit(backbone, None, False, "cpu", 0)
    with torch.inference_mode(), torch.profiler.profile(record_shapes=True) as profile:
        extractor.network.see(torch.zeros(3, 3, 32, 32))
    products = [event.input_shapes for event in profile.events() if event.name in ("aten::bmm", "aten::addmm")]
    assert products
    assert not [shapes for shapes in products if [16, 32, 64] in shapes]  # tokens, width, keys and values


def test_a_region_pools_the_tokens_that_it_touches(backbone):
    pixels = torch.randint(256, (2, 256, 256, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    pictures = Pictures.on("cpu", pixels)
    extractor = Backbone.fit(backbone, lambda side, count: iter([pictures]), True, "cpu", 0)
    tokens = extractor._see(pictures)[1].float()
    pooled = extractor._pooled(pictures, Regions(torch.tensor([[60, 0, 130, 64]]), torch.tensor([1])))
    torch.testing.assert_close(pooled[0], torch.nn.functional.normalize(tokens[1, :1, :3].mean((0, 1)), dim=0))


def test_a_score_does_not_depend_on_the_other_words(backbone, photos, tmp_path):
    def scores(*concepts):
        model = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=words(tmp_path, *concepts))
        assert (model.info()["calibrated"], model.info()["refine"]) == (False, "none")
        return model.scores(photos)[1]

    both = scores("sea", "zorb", "dog")
    assert ((both > 0) & (both < 0.9)).all()
    np.testing.assert_allclose(scores("sea"), both[:, :1], rtol=1e-3)
    np.testing.assert_allclose(scores("zorb", "other")[:, 0], both[:, 1], rtol=0.05)


def test_without_tag_lists_the_ground_distance_is_the_angle_between_texts(backbone, tmp_path):
    concepts = ["sea", "zorb", "dog", "a red boat"]
    model = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=words(tmp_path, *concepts))
    texts = model.embed_text([f"a photo of {concept}." for concept in concepts]).astype(float)
    angles = np.arccos((texts @ texts.T).clip(-1, 1)) * (1 - np.eye(4))
    np.testing.assert_allclose(model.ground_distance, angles / (angles.sum() / 12), atol=0.05)


def test_zero_shot_takes_context_from_tag_lists_and_needs_no_photo(backbone, scenes, tmp_path):
    labels = shutil.copy(scenes / "train.csv", tmp_path)
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("".join(line.partition(",")[2] for line in open(labels).readlines()[1:]).replace(";", ","))  # noqa: SIM115
    from_labels = gpu_hcp.train(labels, method="zero-shot", features=backbone)
    vocabulary = words(tmp_path, *from_labels.concepts)
    from_corpus = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=vocabulary, tag_corpus=corpus)
    assert from_labels.info()["refine"] == from_corpus.info()["refine"] == "walk"
    np.testing.assert_array_equal(from_labels.ground_distance, from_corpus.ground_distance)
    assert not from_labels.info()["calibrated"]
    assert gpu_hcp.train(labels, images=scenes / "images", method="zero-shot", features=backbone).info()["calibrated"]


def test_the_everyday_words_are_distinct_concept_names():
    assert 900 < len(set(EVERYDAY)) == len(EVERYDAY)
    assert list(map(concept_name, EVERYDAY)) == list(EVERYDAY)


def test_a_damaged_text_cache_is_made_again(backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = gpu_hcp.train(method="zero-shot", features=backbone)
    (cached,) = (tmp_path / "gpu-hcp").iterdir()
    cached.write_bytes(cached.read_bytes()[:-2] + b"\xff\xff")
    assert gpu_hcp.train(method="zero-shot", features=backbone).fingerprint == first.fingerprint


def test_changed_or_missing_weights_are_refused(photos, tmp_path):
    folder = tiny_backbones.write_siglip(tmp_path / "net")
    gpu_hcp.train(method="zero-shot", features=f"hf:{folder}", vocabulary=words(tmp_path, "a")).save(tmp_path / "m")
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
        _ = Backbone.fit(f"hf:{folder}", None, False, "cpu", 0).network
    assert not (tmp_path / "ran").exists()


def test_zero_shot_needs_a_backbone_that_reads(tmp_path):
    with pytest.raises(UsageError, match="reads text"):
        gpu_hcp.train(method="zero-shot", features=f"hf:{tiny_backbones.write_dinov2(tmp_path)}")


def test_offline_with_an_empty_cache_says_what_to_do(photos, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "gpu_hcp", "index", photos, "--out", tmp_path / "i"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot load the backbone google/siglip" in done.stderr
    assert "To work offline" in done.stderr
    assert not (tmp_path / "i").exists()


def downloaded(name):
    try:
        extractor = Backbone.fit(name, None, False, "cpu", 0)
        _ = extractor.network
    except InputError as error:
        lacking(str(error))
    return extractor


def test_the_real_siglip_reads_and_sees_and_works_offline_once_cached(tmp_path):
    siglip = downloaded("siglip")
    photos = [Image.open(files("skimage") / "data" / name) for name in ("chelsea.png", "coffee.png", "rocket.jpg")]
    texts = ["a photo of cat.", "a photo of coffee.", "a photo of rocket."]
    pixels = np.stack([photo.resize((224, 224), Image.Resampling.BILINEAR) for photo in photos])
    ours = siglip.extract(Pictures.on("cpu", pixels))[0].whole
    assert (ours @ siglip.embed_text(texts).T).argmax(1).tolist() == [0, 1, 2]

    name, revision = BUILT_IN["siglip"]
    inputs = transformers.AutoProcessor.from_pretrained(name, revision=revision)(
        text=texts, images=photos, padding="max_length", return_tensors="pt"
    )
    with torch.no_grad():
        stock = transformers.AutoModel.from_pretrained(name, revision=revision)(**inputs)
    assert (ours * stock.image_embeds).sum(1).min() > 0.97
    assert (siglip.embed_text(texts) * stock.text_embeds).sum(1).min() > 0.995

    script = (
        "from gpu_hcp.methods.embedding.backbone import Backbone; "
        "Backbone.fit('siglip', 0, 0, 'cpu', 0).embed_text(['a'])"
    )
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | {"HF_HUB_OFFLINE": "1"}).returncode == 0


def test_the_real_dinov2_learns_the_scenes(scenes):
    downloaded("dinov2")
    model = gpu_hcp.train(scenes / "train.csv", features="dinov2", device="cpu")
    assert model.embedding_space == "@".join(BUILT_IN["dinov2"])
    assert gpu_hcp.evaluate(scenes / "test.csv", model).metrics["map"] > 0.9
