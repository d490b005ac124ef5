"""The papers' own settings, their scorers on a backbone's regions, and context from an index's own tags."""

import numpy as np
import pytest
import torch

import gpu_hcp
from gpu_hcp import Index, Model
from gpu_hcp.labels import Vocabulary, read_labels
from gpu_hcp.tagging.patch_codes import Patches
from gpu_hcp.tagging.regional import ROUNDS, clustered
from gpu_hcp.tagging.self_training import SelfTraining
from gpu_hcp.training.from_words import WordChanges, with_words


@pytest.fixture(scope="module")
def folder(scenes, backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("held") / "index"
    model = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["sea", "sky", "zorb"], device="cpu")
    Index.create(folder, model).update(scenes / "images")
    return folder


def test_the_papers_settings_are_kept_and_the_network_is_that_of_the_labels(run, scenes, folder, tmp_path):
    command = "train", scenes / "train.csv", "--index", folder, "--out", tmp_path / "m.h5"
    said = run(*command, "--alpha", 0.5, "--eta", "1,1,2", "--ground-distance", "network").fields
    assert [said[name] for name in ("walk_alpha", "eta", "ground_distance", "refine")] == [
        0.5,
        [0.25, 0.25, 0.5],
        "network",
        "walk",
    ]
    model = Model.load(tmp_path / "m.h5")
    graph, tags = model.network(), read_labels(scenes / "train.csv").matrix(model.concepts)
    assert list(graph) == model.concepts
    for first, second in np.ndindex(len(graph), len(graph)):
        both, either = (tags[:, first] & tags[:, second]).sum(), (tags[:, first] | tags[:, second]).sum()
        expected = {"weight": pytest.approx(both / either), "photos": both} if both and first != second else None
        assert graph.get_edge_data(model.concepts[first], model.concepts[second]) == expected
    assert graph.nodes["sea"]["pattern"] == graph.nodes["boat"]["pattern"] != graph.nodes["car"]["pattern"]
    sea, boat, car = map(model.concepts.index, ("sea", "boat", "car"))
    assert model.ground_distance[sea, boat] < model.ground_distance[sea, car]
    assert (len(Index.open(folder).model.network()), Index.open(folder).model.network().size()) == (3, 0)


def test_the_default_ground_is_flat_and_gives_half_of_l1(scenes, folder, tmp_path):
    model = gpu_hcp.train(scenes / "train.csv", index=folder)
    np.testing.assert_array_equal(model.ground_distance, 1 - np.eye(9))
    index = Index.create(tmp_path / "i", model)
    index.add_signatures(map(str, range(50)), np.random.default_rng(0).random((50, 9)))
    emd, l1 = ([hit.distance for hit in index.search(signature=np.linspace(0, 1, 9), metric=m)] for m in ("emd", "l1"))
    np.testing.assert_allclose(2 * np.array(emd), l1, atol=1e-5)
    by_text = gpu_hcp.train(scenes / "train.csv", index=folder, ground_distance="text")
    np.testing.assert_array_equal(by_text.ground_distance, by_text.record.lexicon.angles().matrix())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--alpha", "1"], "below 1"),
        *((["--eta", each], "shares of NGD") for each in ("1,1", "0,0,0", "a,b,c", "1,nan,1", "1,-1,1", "1,inf,1")),
        (["--eta", "1,1,0"], "no share to a source"),
        (["--ground-distance", "text"], "needs the concepts' names"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(run, scenes, tmp_path, options, message):
    assert (
        message
        in run("train", scenes / "train.csv", "--features", "gist", *options, "--out", tmp_path / "m", code=2).err
    )


@pytest.mark.parametrize("seed", range(4))
def test_regions_are_those_of_plain_k_means(seed):
    random = np.random.default_rng(seed)
    vectors, shares = random.normal(size=(1, 5, 12)), random.normal(size=(1, 49, 5))
    patches = (shares @ vectors)[0]
    owners = np.array([row * 3 // 7 * 3 + column * 3 // 7 for row in range(7) for column in range(7)])
    for _ in range(ROUNDS):
        last, centres = owners, {k: patches[owners == k].mean(0) for k in sorted(set(owners))}
        owners = np.array([min(centres, key=lambda k: np.linalg.norm(cell - centres[k])) for cell in patches])
    found, members = clustered(Patches(torch.tensor(vectors).float(), torch.tensor(shares).float(), None))
    np.testing.assert_array_equal(members[0].numpy().argmax(0), last)
    np.testing.assert_allclose(found[0, list(centres)], list(centres.values()), atol=1e-4)


@pytest.mark.parametrize("method", ["apriori-conf", "apriori-dd", "generative", "exemplar-svm"])
def test_the_papers_scorers_work_from_an_index_as_from_photos(method, scenes, folder, decoded, tmp_path):
    gpu_hcp.train(scenes / "train.json", index=folder, method=method).save(tmp_path / "m.h5")
    model, index = Model.load(tmp_path / "m.h5"), Index.merge([folder], tmp_path / "i")
    index.rescore(model)
    assert decoded == []
    names, scores = model.scores(scenes / "images")
    best = {photo.image: photo.tags[0].score for photo in index.annotations(1, boxes=True)}
    np.testing.assert_allclose([best[name] for name in names], scores.max(1), atol=1e-4)
    assert gpu_hcp.evaluate(scenes / "test.json", model).metrics["map"] > 0.8


def test_a_tags_reasons_are_its_best_blobset(run, scenes, photos, backbone, linear_path, tmp_path):
    model = gpu_hcp.train(scenes / "train.csv", method="apriori-conf", features=backbone, refine="none")
    model.save(tmp_path / "m.h5")
    tree, calibration = model.record.scorer["on_regions"], model.context.calibrations["none"]
    records = run("annotate", photos, "--model", tmp_path / "m.h5", "--reasons", "--top", 2).records
    for tag in (tag for record in records for tag in record["tags"]):
        blobs, measure = tag["reasons"]["blobs"], tag["reasons"]["measure"]
        mined = tree["blobsets"][tree["word"] == model.concepts.index(tag["concept"])]
        assert {blob["number"] for blob in blobs} in list(map(set, mined.tolist()))
        assert calibration.apply(np.float32([(len(blobs) - 1 + measure**0.25) / 5]), np) == pytest.approx(
            tag["score"], abs=1e-4
        )
        assert all(
            blob["name"] and blob["box"][0] + blob["box"][2] <= 128 and min(blob["box"][2:]) > 0 for blob in blobs
        )
    assert len(records) == 6
    assert "reasons are blobsets" in run("annotate", photos, "--model", linear_path, "--reasons", code=2).err


def test_a_leaning_ranks_better_and_keeps_the_number_of_confident_tags():
    from gpu_hcp.core.metrics import mean_average_precision

    random = np.random.default_rng(0)
    truth = random.random((400, 4)) < [0.1, 0.3, 0, 1]
    embeddings = truth @ random.normal(size=(4, 20)) + random.normal(size=(400, 20))
    log_odds = (3 * truth - 2 + random.normal(size=truth.shape) * 1.5 + [0, 0, -9, 9]).astype(np.float32)
    leaning = SelfTraining.fit(embeddings, 1 / (1 + np.exp(-log_odds)), np.full(4, 0.5, np.float32))
    leaned = log_odds + embeddings @ leaning.weights + leaning.biases
    assert (leaned >= 0).sum(0).tolist() == (log_odds >= 0).sum(0).tolist()
    assert (
        mean_average_precision(leaned[:, :2], truth[:, :2])
        > mean_average_precision(log_odds[:, :2], truth[:, :2]) + 0.05
    )
    np.testing.assert_array_equal(leaned[:, 2], log_odds[:, 2])


def test_an_index_gives_context_with_no_labels(run, folder, photos, decoded, tmp_path, monkeypatch):
    plain = Index.open(folder).model
    # The tiny backbone is confident of nothing at the usual thresholds.
    middle = np.median(plain.scores(photos)[1], 0)
    monkeypatch.setattr(
        "gpu_hcp.training.from_words.zero_shot_thresholds", lambda scorer: np.resize(middle, len(scorer.lexicon.rows))
    )
    decoded.clear()
    assert run("train", "--method", "zero-shot", "--index", folder, "--out", tmp_path / "m.h5").fields["concepts"] == 3
    assert decoded == []
    model = Model.load(tmp_path / "m.h5")
    scores = model.scores(photos)[1]
    assert not np.allclose(scores, plain.scores(photos)[1], rtol=1e-3, atol=0)
    np.testing.assert_allclose(
        with_words(model, WordChanges(Vocabulary(["new"])), False).scores(photos)[1][:, :3], scores, rtol=1e-3
    )
    Index.create(tmp_path / "few", plain).update(photos)
    assert (
        "50 photos or more"
        in run("train", "--method", "zero-shot", "--index", tmp_path / "few", "--out", tmp_path / "m", code=1).err
    )
    assert "needs LABELS" in run("train", "--index", folder, "--out", tmp_path / "m", code=2).err
