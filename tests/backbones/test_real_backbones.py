"""The built-in backbones, with their real weights."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import gpu_hcp
from gpu_hcp import InputError
from gpu_hcp.analyzers import non_photos
from gpu_hcp.backbones.spec import BUILT_IN, PRESETS, ModelSpec
from gpu_hcp.tagging import text_embeddings
from gpu_hcp.tagging.backbone import Backbone
from needs import lacking

SAMPLES = {"chelsea.png": "cat", "coffee.png": "coffee", "rocket.jpg": "rocket", "astronaut.png": "astronaut"}
PHOTOS = [files("skimage") / "data" / name for name in SAMPLES]
WATCHED = """
import sys, gpu_hcp.cli
seen = []
def note(event, arguments):
    to_a_worker = event == "socket.sendmsg" and arguments[0].family.name == "AF_UNIX"
    if event.startswith(("socket.", "urllib.", "os.fork")) and not to_a_worker:
        seen.append(event)
sys.addaudithook(note)
code = gpu_hcp.cli.main()
print([event for event in seen if event != "socket.__new__" and event != "socket.bind"], *sys.modules, file=sys.stderr)
sys.exit(code)
"""


def downloaded(name, file="model.safetensors"):
    spec = BUILT_IN[name]
    try:
        with spec.checkpoint.fetching():
            spec.checkpoint.file(file)
    except InputError as error:
        lacking(str(error))
    return spec


@pytest.fixture(scope="module")
def default():
    downloaded("siglip2")
    return gpu_hcp.train(method="zero-shot", device="cpu")


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_specs_are_what_their_checkpoints_state(name):
    assert ModelSpec.read(downloaded(name, "config.json").checkpoint) == BUILT_IN[name]


@pytest.mark.parametrize(("name", "runtime"), [("siglip2", "openvino"), ("siglip", "torch")])
def test_siglip_agrees_with_the_stock_script(name, runtime):
    spec, texts = downloaded(name), [f"A photo of a {word}." for word in SAMPLES.values()]
    backbone, photos = Backbone(spec, "cpu"), list(map(Image.open, PHOTOS))
    seen = backbone.runtime.encode_image(np.stack([photo.resize((224, 224), spec.resample) for photo in photos])).whole
    read = backbone.embed_text(texts)
    assert (backbone.runtime.name, (seen @ read.T).argmax(1).tolist()) == (runtime, [0, 1, 2, 3])
    inputs = transformers.AutoProcessor.from_pretrained(spec.name, revision=spec.revision)(
        text=[text.lower() for text in texts], images=photos, padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        stock = transformers.AutoModel.from_pretrained(spec.name, revision=spec.revision)(**inputs)
    assert (seen * stock.image_embeds.numpy()).sum(1).min() > 0.99
    assert (read * stock.text_embeds.numpy()).sum(1).min() > 0.998


def test_the_shipped_embeddings_are_those_of_the_words():
    backbone, names = Backbone(downloaded("siglip2"), "cpu"), text_embeddings.everyday_names()
    with np.load(text_embeddings.SHIPPED) as shipped:
        assert shipped["made_of"] == text_embeddings.everyday_digest(), "run scripts/embed_everyday_words.py"
        stored = shipped["embeddings"][::150].astype(float)
    assert (stored * text_embeddings.embedded(backbone, names[::150])).sum(1).min() > 0.999


def test_the_shipped_embeddings_are_those_of_the_prompts_for_flags():
    prompts = [prompt for group in non_photos.PROMPTS.values() for prompt in group]
    with np.load(non_photos.SHIPPED) as shipped:
        assert shipped["prompts"].tolist() == prompts, "run scripts/embed_non_photo_prompts.py"
        stored = shipped["embeddings"][::20].astype(float)
    assert (stored * Backbone(downloaded("siglip2"), "cpu").embed_text(prompts[::20])).sum(1).min() > 0.99
    assert all(non_photos.can_recognise(spec.space) for spec in PRESETS.values())


def test_a_preset_flags_what_is_no_photo(default, tmp_path):
    expected = {"page.png": ["document"], "horse.png": ["drawing"], "logo.png": ["drawing"], "coffee.png": []}
    index = gpu_hcp.Index.create(tmp_path / "index", default)
    index.update([files("skimage") / "data" / name for name in expected])
    assert {row.path: row.flags for row in index.annotations()} == expected
    assert [hit.path for hit in index.search(flag="document")] == ["page.png"]


def test_the_default_tags_what_is_in_a_photo(default):
    for annotation, word in zip(default.annotate(PHOTOS, confident=True), SAMPLES.values(), strict=True):
        assert word in dict(annotation.tags)
        assert ("person" in dict(annotation.tags)) == (word == "astronaut")
    confident, best = (dict(next(default.annotate(PHOTOS[3], confident=sure)).tags) for sure in (True, False))
    assert {"person", "astronaut", "flag"} <= set(confident)
    assert len({"person", "astronaut", "woman", "face", "portrait"} & set(best)) == 1


def test_a_small_thing_is_found_where_it_is(default):
    scene = Image.open(files("skimage") / "data/grass.png").convert("RGB").resize((900, 600))
    scene.paste(Image.open(PHOTOS[0]).resize((240, 160)), (600, 380))
    (annotation,) = default.annotate(scene, confident=True, boxes=True)
    x, y, width, height = dict(zip(dict(annotation.tags), annotation.boxes, strict=True))["cat"]
    np.testing.assert_allclose([x, y, x + width, y + height], [600, 380, 840, 540], atol=90)


def test_a_photo_with_none_of_the_words_gets_no_confident_tag(default):
    noise = np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype=np.uint8)
    photos = [*PHOTOS, noise, *(Image.new("RGB", (99, 66), colour) for colour in ("white", "black", "red"))]
    model = gpu_hcp.train(method="zero-shot", vocabulary=["heron", "tractor", "beach", "bicycle"], device="cpu")
    assert [annotation.tags for annotation in model.annotate(photos, confident=True)] == [[]] * 8


@pytest.mark.parametrize(("preset", "least_recall"), [("balanced", 0.75), ("fast", 0.65)])
def test_confident_tags_of_everyday_photos(preset, least_recall, data, default):
    """These are training photos, so this finds a broken stage. benchmarks/ measures the accuracy."""
    judged = list(map(json.loads, (data / "everyday/judged-train.jsonl").read_text().splitlines()))[:32]
    model = gpu_hcp.train(method="zero-shot", preset=preset, device="cpu")
    annotations = model.annotate([data / "everyday" / photo["image"] for photo in judged], confident=True)
    tags = [set(dict(annotation.tags)) for annotation in annotations]
    right, wrong = (
        sum(len(ours & set(photo[key])) for ours, photo in zip(tags, judged, strict=True)) for key in ("yes", "no")
    )
    assert right / (right + wrong) > 0.9
    assert right / sum(len(set(photo["yes"]) & set(model.concepts)) for photo in judged) > least_recall


def test_the_backbone_matches_translations_and_no_near_words(default):
    words = ["kočka", "cmentarz", "egret", "espresso", "red car", "Murmeltier"]
    model = gpu_hcp.train(method="zero-shot", vocabulary=words, device="cpu")
    matched = {each["concept"]: each["built_in"] for each in model.info()["matched"]}
    assert matched == {"kočka": ["cat"], "cmentarz": ["cemetery"]}
    assert [[tag.concept for tag in each.tags] for each in model.annotate(PHOTOS, confident=True)] == [
        ["kočka"],
        ["espresso"],
        [],
        [],
    ]


def test_a_first_run_embeds_no_text_opens_no_connection_and_imports_no_torch(default, tmp_path):
    command = [sys.executable, "-c", WATCHED, "annotate", PHOTOS[0], "--quiet", "--device", "cpu"]
    fresh = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    for unwanted in ("torch transformers sentencepiece openvino_telemetry", "torch numba scipy huggingface_hub"):
        done = subprocess.run(command, env=fresh, capture_output=True, text=True, check=True)
        assert "cat" in [tag["concept"] for tag in json.loads(done.stdout)["tags"]]
        assert done.stderr.startswith("[] ")
        assert not set(unwanted.split()) & set(done.stderr.split())
    assert os.listdir(tmp_path / "gpu-hcp") == ["towers"]


def test_a_search_by_text_imports_no_torch(default, tmp_path):
    gpu_hcp.Index.create(tmp_path / "i", default).update(PHOTOS)
    command = [sys.executable, "-c", WATCHED, "search", tmp_path / "i", "--text", "a kitten", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout.splitlines()[0])["path"] == "chelsea.png"
    assert not {"torch", "transformers"} & set(done.stderr.split())


def test_a_text_is_confident_only_where_it_is_shown(default, tmp_path, run):
    index = gpu_hcp.Index.create(tmp_path / "i", default)
    index.update(PHOTOS)
    texts = ["a cup of espresso on a red saucer with a spoon", "Katze", "pangolin", "two people are playing tennis"]
    hits = index.search(text=texts, confident=True)
    assert [(hit.query, hit.path) for hit in hits] == [(texts[0], "coffee.png"), ("Katze", "chelsea.png")]
    assert [hit.confident for hit in index.search(text=texts[0], metric="cosine")] == [True, False, False, False]
    (general,) = index.search(text="a pet", confident=True)
    assert (general.path, general.distance > 0.955) == ("chelsea.png", True)
    nearest = run("search", tmp_path / "i", "--text", "pangolin")
    assert [hit["confident"] for hit in nearest.records] == [False] * 4
    assert "none of the hits is likely to show 'pangolin'" in nearest.err


def test_a_taught_name_builds_on_its_concept_only_if_the_examples_show_that(default, tmp_path):
    index = gpu_hcp.Index.create(tmp_path / "i", default)
    index.update(PHOTOS)
    for name in ("Katze", "Luna"):
        assert index.teach(name, yes=PHOTOS[0]).matches == 1
    assert gpu_hcp.Index.open(tmp_path / "i").info()["model"]["matched"] == [{"concept": "katze", "built_in": ["cat"]}]
    other_cat = Image.open(PHOTOS[0]).convert("L").rotate(90, expand=True)
    other_cat.save(tmp_path / "other.png")
    index.update(tmp_path / "other.png")
    for tags in (
        next(index.model.annotate(other_cat, confident=True)).tags,
        list(index.annotations(confident=True))[-1].tags,
    ):
        assert dict(tags)["katze"] >= dict(tags)["cat"]


def test_the_walkthrough(default, tmp_path):
    def shell(script):
        path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True, capture_output=True)

    cat, others = Image.open(PHOTOS[0]), ("brick", "camera", "coins", "grass", "moon", "motorcycle_left")
    for folder in ("photos", "examples/yes", "examples/no"):
        (tmp_path / folder).mkdir(parents=True)
    for photo in (*PHOTOS, *(files("skimage") / f"data/{name}.png" for name in others)):
        shutil.copy(photo, tmp_path / "photos")
    for turn in (-8, 8, 15):
        cat.rotate(turn).save(tmp_path / f"examples/yes/{turn}.jpg")
    shutil.copy(PHOTOS[3], tmp_path / "examples/no")
    page = (Path(__file__).parents[2] / "docs/walkthrough.md").read_text()
    said = shell("\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))).stdout.decode()
    assert f"\n{tmp_path}/photos/chelsea.png\n" in said
    generation = (tmp_path / "generation").read_text().strip()
    cat.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "photos/new.jpg")
    shell("./nightly.sh")
    change = json.loads((tmp_path / f"changes-since-{generation}.jsonl").read_text())
    assert (change["path"], "our cat" in [tag["concept"] for tag in change["tags"]]) == ("new.jpg", True)
    tagged = [path.name for path in sorted((tmp_path / "photos").glob("*.xmp")) if "our cat" in path.read_text()]
    assert tagged == ["chelsea.png.xmp", "new.jpg.xmp"]


def test_the_real_dinov2_learns_the_scenes(scenes):
    spec = downloaded("dinov2")
    model = gpu_hcp.train(scenes / "train.csv", features="dinov2", device="cpu")
    assert model.embedding_space == f"{spec.name}@{spec.revision}/bicubic"
    assert gpu_hcp.evaluate(scenes / "test.csv", model).metrics["map"] > 0.9
