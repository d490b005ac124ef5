import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from gpu_hcp.core import hdf5
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.metrics import annotation_metrics, f05_gain
from gpu_hcp.papers.feng_bhanu.context import Context, Eta, WalkSettings, tuning
from gpu_hcp.papers.feng_bhanu.context.calibration import Calibration
from gpu_hcp.papers.feng_bhanu.context.walk import WEIGHTS, transitions
from reference import context as reference

NAMES = [f"c{number}" for number in range(25)]
NOTHING = np.zeros((0, 25), bool)


def scenes(count, seed):
    """Four scenes of six concepts, and noisy scores blind to them. The last concept never occurs."""
    random = np.random.default_rng(seed)
    in_scene = np.arange(25) // 6 == random.integers(4, size=(count, 1))
    tags = random.random((count, 25)) < np.where(in_scene, 0.7, 0.02)
    tags[:, -1] = False
    return tags, expit(1.5 * tags + random.normal(size=tags.shape) - 3).astype(np.float32)


@pytest.fixture(scope="module")
def context():
    tags, scores = scenes(600, 0)
    return Context.fit(NAMES, tags, scores[:300], tags[:300], tuning_tags=tags[300:])


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize(("alpha", "exponent"), [(0.05, 0), (0.5, 1), (0.85, 3)])
def test_folded_and_tuning_walks_match_plain_iteration(context, alpha, weight, exponent):
    scores = scenes(20, 1)[1]
    weights = getattr(context.network, weight).toarray()
    expected = reference.walk(scores, weights, context.hierarchy.levels, alpha, exponent)
    other = context.with_walk(WalkSettings(alpha, weight, exponent))
    np.testing.assert_allclose(scores @ other.matrix, expected, rtol=1e-5)
    np.testing.assert_allclose((scores @ other.matrix)[:, -1], scores[:, -1], rtol=1e-5)
    assert (other.refine(scores, "walk").argsort() == expected.argsort()).all()
    assert not other.calibrated
    series = dict(tuning._walks(scores, transitions(context.network, context.hierarchy, weight, exponent)))
    np.testing.assert_allclose(series[alpha], expected, rtol=0.02)


@pytest.mark.parametrize("alpha", [0.05, 0.85])
def test_many_concepts_walk_and_measure_alike_with_no_matrix(alpha, monkeypatch):
    tags, scores = scenes(300, 0)
    dense = Context.fit(NAMES, tags, NOTHING, NOTHING).with_fixed_walk(alpha)
    for module in ("core.transport.ground", "papers.feng_bhanu.context.context"):
        monkeypatch.setattr(f"gpu_hcp.{module}.DENSE_CONCEPTS", 10)
    state = Context.fit(NAMES, tags, NOTHING, NOTHING).with_fixed_walk(alpha).state()
    assert ("ground_distance" in state, "matrix" in state["walk"]) == (False, False)
    sparse = Context.from_state(NAMES, hdf5.decode(hdf5.encode(state)))
    np.testing.assert_allclose(sparse.walk(scores), dense.walk(scores), rtol=1e-3)
    np.testing.assert_allclose(sparse.ground.rows(np.array([7, 2])), dense.ground.matrix()[[7, 2]], rtol=0.02)


def test_a_hub_stays_within_one_and_keeps_its_order_across_images():
    star = np.eye(25, dtype=bool)
    star[:, 0] = True
    context = Context.fit(NAMES, star, NOTHING, NOTHING)
    scores = np.linspace(0, 1, 50)[:, None] * np.ones(25)
    assert (scores @ context.matrix).max() > 5
    walked = context.walk(scores)
    assert (np.diff(walked, axis=0) > 0).all()
    assert (walked.min(), walked.max()) == pytest.approx((0, 1))


def test_a_useful_walk_is_chosen_and_helps_new_photos(context):
    truth, scores = scenes(2000, 2)
    refined = {how: context.refine(scores, how) for how in ("none", "walk")}
    assert f05_gain(refined["walk"], refined["none"], truth)[1] > 0.03
    assert context.calibrated
    for probabilities in refined.values():
        for low, high in (0, 0.1), (0.1, 0.4), (0.4, 1):
            inside = (probabilities > low) & (probabilities <= high)
            assert probabilities[inside].mean() == pytest.approx(truth[inside].mean(), abs=0.03)


@pytest.mark.parametrize("seed", range(8))
def test_a_useless_walk_stays_off(seed):
    """Concepts are independent, so some setting wins on the held-out photos by luck alone."""
    random = np.random.default_rng(seed)
    tags = random.random((400, 25)) < 0.2
    scores = expit(tags[:100] + random.normal(size=(100, 25)))
    context = Context.fit(NAMES, tags, scores, tags[:100], tuning_tags=tags[100:])
    assert context.settings.alpha == 0
    np.testing.assert_array_equal(context.refine(scores, "walk"), context.refine(scores, "none"))


def test_a_few_photos_cannot_switch_the_walk_on():
    tags, scores = scenes(300, 0)
    assert Context.fit(NAMES, tags, scores[:6], tags[:6]).settings.alpha == 0


def test_settings_are_chosen_on_the_tuning_tags_and_the_network_is_built_from_all():
    tags, scores = scenes(300, 0)
    context = Context.fit(NAMES, tags, scores, tags, tuning_tags=NOTHING)
    assert context.settings.alpha == 0
    assert context.network.counts[0, 1] == (tags[:, 0] & tags[:, 1]).sum()


def test_f05_is_not_bought_with_map(monkeypatch):
    """The commonest concepts' scores are sharp but tiny: a walk lifts them, and drowns them in noise."""
    random = np.random.default_rng(0)
    tags = random.random((400, 25)) < np.where(np.arange(25) < 5, 0.7, 0.05)
    scores = np.where(np.arange(25) < 5, 1e-6 * tags, random.random(tags.shape))
    assert Context.fit(NAMES, tags, scores, tags).settings.alpha == 0
    monkeypatch.setattr(tuning, "MAX_MAP_LOSS", 1)
    before, after = (annotation_metrics(s, tags) for s in (scores, Context.fit(NAMES, tags, scores, tags).walk(scores)))
    assert after["f05"] > before["f05"] + 0.1
    assert after["map"] < before["map"] - 0.02


def test_validation_drops_a_misleading_corpus_unless_eta_is_fixed():
    tags, scores = scenes(600, 0)
    corpus = [tuple(NAMES[start::6]) for start in range(6)] * 5

    def fit(**options):
        return Context.fit(NAMES, tags, scores[:300], tags[:300], tag_corpus=iter(corpus), **options)

    shares = fit().eta
    assert shares.ntd < shares.ala
    assert fit(eta=(0, 1, 0)).eta == Eta(0, 1, 0)
    assert fit(eta=(0, 1, 0)).network.similarity[0, 1] == 0


def test_a_corpus_alone_gives_a_walk():
    context = Context.fit(NAMES, NOTHING, NOTHING, NOTHING, text_corpus=iter(["c0 and c1", "c2"]))
    assert np.flatnonzero(context.walk(np.eye(25)[:1])).tolist() == [0, 1]


@given(st.floats(0.05, 8), st.floats(-15, 15))
def test_calibration_keeps_extreme_scores_apart(slope, offset):
    scores = np.float32([0, 1e-40, 1e-30, 1e-20, 1e-9, 1e-3, 0.5, 0.501, 0.99, 1 - 1e-4, 1 - 1e-6, 1])
    calibrated = Calibration(slope, offset).apply(scores, np)
    assert calibrated.dtype == np.float32
    assert (np.diff(np.r_[0, calibrated, 1]) > 0).all()


@pytest.mark.parametrize("how", ["none", "walk"])
def test_tensors_and_devices_give_the_same_scores(context, how, device):
    scores = scenes(30, 3)[1]
    expected = context.refine(scores.astype(float), how)
    tensor = context.refine(torch.tensor(scores, device=device, requires_grad=True), how)
    assert (expected.dtype, tensor.dtype, str(tensor.device)) == (np.float32, torch.float32, device)
    np.testing.assert_allclose(tensor.cpu().numpy(), expected, rtol=1e-4)
    np.testing.assert_allclose(context.refine(scores[::-1], how, device), expected[::-1], rtol=1e-4)
    assert context.refine(torch.empty(3, 25, device="meta"), how).is_meta


def test_patterns_name_the_scenes(context):
    records = json.loads(json.dumps(context.patterns()))
    top = [record for record in records if record["parent"] is None]
    assert sorted(map(sorted, (record["concepts"] for record in top))) == sorted(
        sorted(NAMES[start : start + 6]) for start in range(0, 25, 6)
    )
    for record in records:
        frequencies = [context.frequency[NAMES.index(name)] for name in record["concepts"]]
        assert frequencies == sorted(frequencies, reverse=True)


def test_patterns_nest_and_name_their_shared_concepts():
    tags = np.random.default_rng(0).random((60, 80)) < 0.03
    records = Context.fit([str(n) for n in range(80)], tags, np.zeros((0, 80)), tags[:0]).patterns()
    by_id = {(record["level"], record["pattern"]): record for record in records}
    assert any(record["shared"] and record["parent"] is not None for record in records)
    for record in records:
        peers = [other for other in records if other["level"] == record["level"] and other is not record]
        assert record["shared"] == [c for c in record["concepts"] if any(c in p["concepts"] for p in peers)]
        if record["parent"] is not None:
            assert set(record["concepts"]) <= set(by_id[record["level"] + 1, record["parent"]]["concepts"])


@given(
    st.integers(0, 2**31),
    st.integers(1, 6),
    st.integers(0, 8),
    st.integers(0, 3),
    st.sampled_from([0, 0.4, 1]),
)
def test_any_small_context_works_and_survives_storage(seed, concepts, photos, held_out, density):
    random = np.random.default_rng(seed)
    tags = random.random((photos, concepts)) < density
    truth = tags[:held_out]
    fitted = Context.fit(NAMES[:concepts], tags, random.random(truth.shape).round(), truth)
    assert (fitted.calibrated, fitted.settings.alpha) == ((True, 0) if truth.any() else (False, 0.6))
    content = hdf5.encode(fitted.state())
    loaded = Context.from_state(NAMES[:concepts], hdf5.decode(content))
    assert hdf5.encode(loaded.state()) == content
    assert loaded.patterns() == fitted.patterns()
    np.testing.assert_array_equal(loaded.ground.matrix(), fitted.ground.matrix())
    scores = random.choice([0, 0.3, 1], (4, concepts))
    for how in ("none", "walk"):
        refined = loaded.refine(scores, how)
        np.testing.assert_array_equal(refined, fitted.refine(scores, how))
        assert ((refined > 0) & (refined <= 1)).all()
        assert loaded.refine(scores[:0], how).shape == (0, concepts)


def test_the_same_seed_gives_the_same_bytes(context):
    tags, scores = scenes(600, 0)
    again = Context.fit(NAMES, tags, scores[:300], tags[:300], tuning_tags=tags[300:])
    assert hdf5.encode(again.state()) == hdf5.encode(context.state())


def test_a_loaded_context_imports_nothing_slow(context, tmp_path):
    (tmp_path / "context.h5").write_bytes(hdf5.encode(context.state()))
    script = f"""
import sys, numpy, pathlib
from gpu_hcp.papers.feng_bhanu import context
from gpu_hcp.core import hdf5
loaded = context.Context.from_state({NAMES}, hdf5.decode(pathlib.Path("context.h5").read_bytes()))
loaded.patterns(), loaded.ground.matrix(), loaded.refine(numpy.ones((1, 25)), "walk")
print(sorted({{"torch", "numba", "networkx"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "[]"


def test_bad_arguments_are_named(context):
    tags, scores = scenes(10, 0)
    with pytest.raises(UsageError, match="none, walk, learned"):
        context.refine(scores, "wlak")
    with pytest.raises(InputError, match="alpha"):
        WalkSettings(alpha=1)
    with pytest.raises(InputError, match="logits"):
        Context.fit(NAMES, tags, scores - 1, tags)
    with pytest.raises(InputError, match="three shares"):
        Context.fit(NAMES, tags, scores, tags, eta=(0, 0, 0))
