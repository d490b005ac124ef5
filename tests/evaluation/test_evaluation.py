import json

import numpy as np
import ot
import pytest

import gpu_hcp
from gpu_hcp import InputError, UsageError
from gpu_hcp.labels import read_labels


def write_scores(path, rows):
    lines = (
        {"image": image, "tags": [{"concept": c, "score": s} for c, s in tags.items()]} for image, tags in rows.items()
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_figures_worked_out_by_hand(tmp_path):
    (tmp_path / "truth.csv").write_text("image,tags\na.jpg,sea;sky\nb.jpg,sky;owl\nc.jpg,sky\n")
    rows = {"x/a.jpg": {"sky": 0.9, "Sea": 0.8, "car": 0.1}, "x/b.jpg": {"sea": 0.9, "sky": 0.2}}
    found = gpu_hcp.evaluate(tmp_path / "truth.csv", scores=write_scores(tmp_path / "s.jsonl", rows), top=2)
    expected = {"images": 2, "precision": 0.75, "recall": 0.75, "f05": 0.75, "map": 0.5, "unknown_concepts": 1}
    assert {name: found.metrics[name] for name in expected} == pytest.approx(expected)
    assert [item for item, _ in found.skipped] == ["c.jpg"]
    assert [(row["concept"], row["precision"]) for row in found.by_concept] == [("sky", 1), ("owl", 0), ("sea", 0.5)]
    assert [(mistake["image"], mistake["truth"]) for mistake in found.mistakes] == [("b.jpg", ["sky", "owl"])]
    with pytest.raises(InputError, match="no scores for it"):
        gpu_hcp.evaluate(tmp_path / "truth.csv", scores=tmp_path / "s.jsonl", strict=True)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_models_saved_scores_measure_as_the_model_does(suffix, run, scenes, model_path, tmp_path):
    run("annotate", scenes / "images", "--model", model_path, "--top", 99, "--out", tmp_path / f"s.{suffix}")
    direct = run("evaluate", scenes / "test.json", "--model", model_path).fields
    saved = run("evaluate", scenes / "test.csv", "--scores", tmp_path / f"s.{suffix}").fields
    assert saved == pytest.approx(direct | {"refine": "none"})


def test_a_models_walk_helps_anyones_scores(scenes, model, tmp_path):
    """The classifier sees each photo's rarest concept, and guesses the rest."""
    random, images = np.random.default_rng(0), read_labels(scenes / "test.csv").images
    noise = (dict(zip(model.concepts, random.random(9) / 100, strict=True)) for _ in images)
    rows = {image.path.name: guess | {image.concepts[-1]: 0.9} for image, guess in zip(images, noise, strict=True)}
    scores = write_scores(tmp_path / "s.jsonl", rows)
    plain, walked = (
        gpu_hcp.evaluate(scenes / "test.csv", model, scores=scores, top=3, refine=r) for r in ("none", None)
    )
    assert walked.metrics["f05"] > plain.metrics["f05"] + 0.2


def test_retrieval_equals_ranking_by_pot(scenes, model):
    images = read_labels(scenes / "test.json").images
    _, scores = model.scores([image.path for image in images])
    mass, kinds = scores / scores.sum(1, keepdims=True, dtype=float), np.array([i.path.name[:3] for i in images])
    precisions = []
    for query, own in enumerate(mass):
        distances = [ot.emd2(own, other, model.ground_distance.astype(float)) for other in mass]
        hits = kinds[[row for row in np.argsort(distances) if row != query][:10]] == kinds[query]
        precisions.append((hits * hits.cumsum() / np.arange(1, 11)).sum() / 7)
    found = gpu_hcp.evaluate(scenes / "test.json", model, task="retrieval").metrics
    assert (found["queries"], found["relevance"]) == (24, "category")
    assert found["map_at_10"] == pytest.approx(np.mean(precisions))


@pytest.mark.parametrize("metric", ["sinkhorn", "cosine", "fused"])
def test_retrieval_by_shared_tags(metric, run, scenes, linear_path):
    options = ("--task", "retrieval", "--metric", metric, "--relevance", "tags")
    assert run("evaluate", scenes / "test.csv", "--model", linear_path, *options).fields["ndcg_at_10"] > 0.8


def test_partial_labels_are_called_a_lower_bound(scenes, model, tmp_path):
    (tmp_path / "t.csv").write_text("image,tags\ncoast_060.jpg,sea\ncity_062.jpg,\n")
    found = gpu_hcp.evaluate(tmp_path / "t.csv", model, images=scenes / "images", unlisted="unknown").metrics
    assert (found["images"], found["left_out"], found["precision_is_lower_bound"]) == (1, 1, True)


def test_what_cannot_be_measured(scenes, model, tmp_path):
    for options in ({"model": None}, {"task": "other"}, {"top": 0}, {"metric": "cosine"}, {"refine": "other"}):
        with pytest.raises(UsageError):
            gpu_hcp.evaluate(scenes / "test.csv", **{"model": model} | options)
    (tmp_path / "t.csv").write_text("image,tags\ncoast_060.jpg,meer\n")
    with pytest.raises(InputError, match="no concept in"):
        gpu_hcp.evaluate(tmp_path / "t.csv", model, images=scenes / "images")
