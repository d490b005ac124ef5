"""Whole runs on a card, beside the CPU's."""

import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import gpu_hcp
from cuda_offline.emulator import PROGRAMS
from cuda_offline.simulated_gpu import SIMULATED_GPU, simulated_gpu
from gpu_hcp import DeviceError, Index, Model
from gpu_hcp.core import cuda_streams, self_check_results
from gpu_hcp.core.self_check_results import Verdict
from gpu_hcp.core.stages import Stage
from gpu_hcp.model import gpu_runner
from gpu_hcp.model.tags import ranked
from gpu_hcp.readers import Finder
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.zero_shot import ZeroShot

WORDS = [f"thing {letter}{other}" for letter in "abcdefgh" for other in "xyz"]


@pytest.fixture(scope="module")
def words(backbone):
    return gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=WORDS, device="cpu")


@pytest.fixture
def many(scenes, tmp_path):
    """With a failure in one batch of four, and a short last one."""
    (folder := tmp_path / "many").mkdir()
    for number, photo in enumerate(sorted((scenes / "images").iterdir())[:26]):
        shutil.copy(photo, folder / f"{number:02}.jpg")
    (folder / "17.jpg").write_text("no photo")
    return folder


@pytest.fixture(autouse=True)
def _the_same_numbers(monkeypatch):
    monkeypatch.setenv("GPU_HCP_DTYPE", "float32")


def on(device, model):
    return Model.from_bytes(model.to_bytes(), "the model", device)


def tags(model, photos, **how):
    return [dict(each.tags) for each in model.annotate(photos, 40, batch_size=4, **how)]


def assert_alike(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert one == pytest.approx(other, rel=0.02, abs=1e-3)


@pytest.mark.parametrize("kind", ["words", "linear", "classic"])
def test_a_long_run_is_replayed_and_tags_as_the_cpu_does(
    kind, words, linear_path, model, many, gpu, caplog, monkeypatch
):
    model = {"words": words, "linear": Model.load(linear_path, "cpu"), "classic": model}[kind]
    captures, capture = [], cuda_streams.captured
    monkeypatch.setattr(cuda_streams, "captured", lambda *how: captures.append(1) or capture(*how))
    assert_alike(tags(on(gpu, model), many), tags(on("cpu", model), many))
    assert (captures, caplog.messages) == ([1], [])


def test_an_index_made_on_a_card_has_the_cpus_rows(words, many, gpu, tmp_path, monkeypatch):
    """Its thresholds are such that photos have more confident tags than are fetched at first."""
    monkeypatch.setattr(gpu_runner, "FIRST_WIDTH", 17)
    record = replace(words.record, thresholds=np.where(np.arange(len(WORDS)) % 8, 1e-37, 2).astype(np.float32))
    found = []
    for device in (gpu, "cpu"):
        index = Index.create(tmp_path / device, Model(record, device))
        update = index.update(many, batch_size=4)
        assert (update.indexed, update.failed, update.device) == (25, 1, device)
        found.append([dict(each.tags) for each in index.annotations(confident=True, boxes=True)])
    assert min(map(len, found[1])) > 17
    assert_alike(*found)
    index = Index.open(tmp_path / gpu, gpu)
    assert index.search(like=many / "21.jpg", metric="cosine", top=1)[0].distance < 1e-3
    index.rescore(on(gpu, gpu_hcp.train(method="zero-shot", features=words.record.features, vocabulary=WORDS[:3])))
    assert [len(each.tags) for each in index.annotations()] == [3] * 25


def test_only_what_is_kept_comes_back(words, photos, gpu):
    (batch,) = on(gpu, words).score_batches(Finder(photos), best=2)
    assert batch.columns.keys().isdisjoint({"scores", "code", "pixels"})
    assert batch.ranked_scores.shape == (6, batch.ranked_counts.max())
    assert batch.ranked_counts.max() < len(WORDS)


def test_the_wanted_concepts_come_first_and_in_order(device):
    random = np.random.default_rng(0)
    scores, thresholds = random.integers(9, size=(50, 30)).astype(np.float32), random.integers(3, 12, 30)
    found = ranked(torch.tensor(scores, device=device), 4, torch.tensor(thresholds, device=device))
    for row, concepts, count in zip(scores, found.concepts.tolist(), found.counts.tolist(), strict=True):
        order = sorted(range(30), key=lambda concept: -row[concept])
        assert concepts[:count] == [c for place, c in enumerate(order) if place < 4 or row[c] >= thresholds[c]]


@pytest.mark.parametrize("fault", ["waits", "stale"])
def test_a_model_that_no_graph_can_hold_is_named_and_still_right(fault, words, many, monkeypatch, caplog):
    expected, score = tags(words, many), ZeroShot.score

    def faulty(self, features):
        scores = score(self, features)
        return scores + 0 * scores.max().item() if fault == "waits" else torch.from_numpy(scores.numpy().copy())

    monkeypatch.setattr(ZeroShot, "score", faulty)
    with simulated_gpu(), caplog.at_level(logging.WARNING):
        assert_alike(tags(on(SIMULATED_GPU, words), many), expected)
    (message,) = caplog.messages
    assert ("not permitted" if fault == "waits" else "its results differ") in message


def test_scores_that_are_no_numbers_are_never_stored(words, photos, gpu, tmp_path, monkeypatch):
    score = ZeroShot.score
    monkeypatch.setattr(ZeroShot, "score", lambda *how: score(*how).index_fill(1, how[1].used[0].long(), torch.nan))
    index = Index.create(tmp_path / "i", on(gpu, words))
    with pytest.raises(DeviceError, match="no numbers"):
        index.update(photos)
    assert len(index) == 0


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")])
def test_running_out_of_memory_halves_the_batch(error, words, scenes, backbone, many, gpu, monkeypatch):
    expected, encode, sizes = tags(words, many, boxes=True), Backbone.encode, set()

    def cramped(self, cells, *how):
        if len(cells) > 2:
            raise error
        sizes.add(len(cells))
        return encode(self, cells, *how)

    monkeypatch.setattr(Backbone, "encode", cramped)
    assert_alike(tags(on(gpu, words), many, boxes=True), expected)
    assert max(sizes) == 2
    assert gpu_hcp.train(scenes / "train.json", features=backbone, device=gpu).record.training_images == 60


@pytest.mark.parametrize("stage", [Stage.EDGES, Stage.DECODING])
def test_a_stage_that_failed_its_check_runs_on_the_cpu_and_the_others_do_not(stage, model, photos, monkeypatch, caplog):
    expected = model.scores(photos)[1]
    with simulated_gpu() as did:
        self_check_results.known[SIMULATED_GPU, stage] = Verdict("it is broken")
        assert np.abs(on("auto", model).scores(photos)[1] - expected).mean() < 0.02
        with pytest.raises(DeviceError, match=f"{stage} cannot run on {SIMULATED_GPU}: it is broken"):
            on("cuda", model).scores(photos)
    ran = {name for name, program in PROGRAMS.items() if set(program.kernels) & set(did.launches)}
    assert ran == {"meanshift", "gist", "pooling", *(("jpeg", "resize") if stage is Stage.EDGES else ["canny"])}
    assert [f"{stage} cannot run on {SIMULATED_GPU}, so it runs on the CPU" in each for each in caplog.messages] == [
        True
    ]


def test_bench_tells_which_share_the_card_decoded(linear_path, photos, gpu, run, monkeypatch):
    assert run("bench", photos, "--model", linear_path).fields["decoded_on_device"] == 1
    monkeypatch.setenv("GPU_HCP_DECODE", "cores")
    assert run("bench", photos, "--model", linear_path).fields["decoded_on_device"] == 0
    monkeypatch.setenv("GPU_HCP_DECODE", "both")
    assert "use auto, cores, card" in run("bench", photos, "--model", linear_path, code=2).err
