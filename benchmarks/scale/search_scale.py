"""Further queries of an open index: the exact top 10 by EMD of 100,000 and 1,000,000 rows.

The peers are the first release, brute force, a POT loop and Faiss's flat scan. That release makes the model and the
index, so the same rows also time format 1 as it is read today, and its migration.

Rows are generated from real scores, those of the default model on Corel5k's training photos: each is a
random photo's, mixed with up to half of another's, with noise. Queries are the test photos' own scores.
"""

import json
import shutil
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import ot

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.generated_signatures import on_support
from benchmarks.support.harness import (
    at_least,
    at_most,
    check,
    finish,
    first_index,
    first_release,
    race,
    run_python,
)
from gpu_hcp.core.transport import Signatures, signatures_of
from gpu_hcp.core.transport.exact import solve_exactly
from gpu_hcp_kernels.threads import thread_count

SIZES, STEP, QUERIES, CHECKED, POT_PAIRS, TURNS = (100_000, 1_000_000), 100_000, 100, 3, 3000, 3
ADD = """import gpu_hcp, numpy
scores, start = numpy.load(sys.argv[2]), int(sys.argv[3])
names = [f"{number:07}" for number in range(start, start + len(scores))]
gpu_hcp.Index.open(sys.argv[1], "cpu", verify=False).add_signatures(names, scores)"""
ASK = """import gpu_hcp, json, numpy, time
index, seconds, found = gpu_hcp.Index.open(sys.argv[1], "cpu"), [], []
for query in numpy.load(sys.argv[2]):
    start = time.perf_counter()
    found.append([hit.image for hit in index.search(signature=query)])
    seconds.append(time.perf_counter() - start)
print(json.dumps([seconds[1:], found]))"""


def generated(real: np.ndarray, count: int, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    own, other = real[random.integers(len(real), size=(2, count))]
    share = random.random((count, 1), np.float32) / 2
    mixed = ((1 - share) * own + share * other).clip(max=0.999)
    odds = mixed / (1 - mixed) * np.exp(0.5 * random.standard_normal(mixed.shape, np.float32))
    return odds / (1 + odds)


def brute_force(query: Signatures, rows: Signatures, ground: np.ndarray) -> np.ndarray:
    own = query[np.zeros(len(rows), int)]
    return solve_exactly((own.ids, own.mass.astype(float), rows.ids, rows.mass.astype(float), ground), "cpu")


def milliseconds(search, queries: np.ndarray) -> dict[str, float]:
    times = [race({"one": lambda query=query: search(query)}, rounds=1)["one"]["median"] for query in queries]
    batched = race({"all": lambda: search(queries)}, rounds=1)["all"]["median"]
    return {
        "median": 1e3 * np.median(times),
        "p95": 1e3 * np.percentile(times, 95),
        "batched": 1e3 * batched / len(times),
    }


def side_by_side(old: Path, new: Path, queries: Path) -> dict[str, dict[str, float]]:
    """Each in a process of its own, in turns."""
    runs = {"first_release": (first_release(), old), "format_1": ("import sys", old), "ours": ("import sys", new)}
    seconds, answers = {name: [] for name in runs}, []
    for _ in range(TURNS):
        for name, (start, folder) in runs.items():
            own, found = json.loads(run_python("-c", f"{start}\n{ASK}", folder, queries).out)
            seconds[name] += own
            answers.append(found)
    check(all(found == answers[0] for found in answers), "the first release's answers")
    return {name: {"median": 1e3 * np.median(s), "p95": 1e3 * np.percentile(s, 95)} for name, s in seconds.items()}


def measure(old: Path, rows: Signatures, queries: np.ndarray) -> dict:
    index = gpu_hcp.Index.open(new := shutil.copytree(old, old.with_name(f"migrated-{len(rows)}")), "cpu")
    migration = race({"once": lambda: index.update([])}, rounds=1)["once"]["median"]
    ground, asked = index.model.ground_distance.astype(float), signatures_of(queries)
    for number in range(CHECKED):
        hits, distances = index.search(signature=queries[number]), brute_force(asked[number], rows, ground)
        best = np.argsort(distances, kind="stable")[:10].tolist()
        check([int(hit.image) for hit in hits] == best, "brute force's top 10")
    pairs = list(zip(*on_support(asked[[number] * POT_PAIRS], rows[:POT_PAIRS], ground), strict=True))
    start = time.perf_counter()
    by_pot = [ot.emd2(*pair) for pair in pairs]
    pot = 1e3 * (time.perf_counter() - start) * len(rows) / POT_PAIRS
    check(np.allclose(by_pot, distances[:POT_PAIRS], atol=1e-5), "POT's distances")

    flat, vectors = faiss.IndexFlatIP(768), np.random.default_rng(0).standard_normal((STEP, 768), np.float32)
    for _ in range(len(rows) // STEP):
        flat.add(vectors)
    np.save(file := old.with_name("queries.npy"), queries)
    return {
        "query_ms": side_by_side(old, new, file),
        "ours_ms": milliseconds(lambda scores: index.search(signature=scores), queries),
        "filtered_ms": milliseconds(lambda scores: index.search(signature=scores, with_concepts="sky"), queries[:20]),
        "faiss_ms": milliseconds(lambda asked: flat.search(np.atleast_2d(asked), 10), vectors[:QUERIES]),
        "pot_loop_ms": pot,
        "migration_and_rerun_seconds": migration,
    }


def main() -> None:
    faiss.omp_set_num_threads(thread_count())
    scorer, parts, figures = corpus.trained("corel5k", "linear", "siglip2"), [], {}
    real, queries = (corpus.scores(scorer, part) for part in corpus.examples("corel5k", "siglip2"))
    with tempfile.TemporaryDirectory() as name:
        old, file = first_index(Path(name, "first")), Path(name, "scores.npy")
        model = gpu_hcp.Index.open(old).model
        queries = model.check_scores(queries[:: len(queries) // QUERIES][:QUERIES], scorer.concepts)
        for start in range(0, max(SIZES), STEP):
            np.save(file, scores := model.check_scores(generated(real, STEP, start), scorer.concepts))
            run_python("-c", f"{first_release()}\n{ADD}", old, file, start)
            parts.append(signatures_of(scores))
            if start + STEP in SIZES:
                rows = Signatures(np.concatenate([p.ids for p in parts]), np.concatenate([p.mass for p in parts]))
                figures[len(rows)] = measure(old, rows, queries)
    most = figures[max(SIZES)]
    ours, before = (most["query_ms"][name]["median"] for name in ("ours", "first_release"))
    targets = [
        at_most("time over the first release's", ours / before, 1),
        at_least("speed over a POT loop", most["pot_loop_ms"] / ours, 1000),
        at_least("speed over Faiss's flat scan", most["faiss_ms"]["median"] / ours, 1),
    ]
    finish("search_scale", figures, targets, peers=("POT", "faiss-cpu"))


if __name__ == "__main__":
    main()
