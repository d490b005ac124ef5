"""Times queries of an open index for the exact top 10 by EMD, at 100,000 and 1,000,000 rows.

The answers are checked against brute force, and the peers are a loop of POT calls and Faiss's flat scan. The rows are
generated from the default model's scores for Corel5k's training photos: each is a random photo's, mixed with up to half
of another's, with noise. The queries are the test photos' scores.
"""

import json
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import ot

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.generated_signatures import on_support
from benchmarks.support.harness import at_least, check, data_folder, finish, race, run_python
from gpu_hcp.core.transport import Signatures, signatures_of
from gpu_hcp.core.transport.exact import solve_exactly
from gpu_hcp_kernels.threads import thread_count

SIZES, STEP, QUERIES, CHECKED, POT_PAIRS, TURNS = (100_000, 1_000_000), 100_000, 100, 3, 3000, 3
TIME_QUERIES = """import gpu_hcp, json, numpy, sys, time
index, seconds = gpu_hcp.Index.open(sys.argv[1], "cpu"), []
for query in numpy.load(sys.argv[2]):
    start = time.perf_counter()
    index.search(signature=query)
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds[1:]))"""


def generated(real: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return scores [count, V], each mixed from two rows of ``real`` with noise."""
    random = np.random.default_rng(seed)
    base, other = real[random.integers(len(real), size=(2, count))]
    weight = random.random((count, 1), np.float32) / 2
    mixed = ((1 - weight) * base + weight * other).clip(max=0.999)
    odds = mixed / (1 - mixed) * np.exp(0.5 * random.standard_normal(mixed.shape, np.float32))
    return odds / (1 + odds)


def brute_force(query: Signatures, rows: Signatures, ground: np.ndarray) -> np.ndarray:
    repeated = query[np.zeros(len(rows), int)]
    return solve_exactly((repeated.ids, repeated.mass.astype(float), rows.ids, rows.mass.astype(float), ground), "cpu")


def milliseconds(search, queries: np.ndarray) -> dict[str, float]:
    """Time the queries one by one and as one batch, and return the milliseconds per query."""
    times = [race({"one": lambda query=query: search(query)}, rounds=1)["one"]["median"] for query in queries]
    batched = race({"all": lambda: search(queries)}, rounds=1)["all"]["median"]
    return {
        "median": 1e3 * np.median(times),
        "p95": 1e3 * np.percentile(times, 95),
        "batched": 1e3 * batched / len(times),
    }


def in_new_processes(folder: Path, queries: Path) -> dict[str, float]:
    """Return the milliseconds of a query in a process that has just opened the index, apart from its first query."""
    runs = [run_python("-c", TIME_QUERIES, folder, queries) for _ in range(TURNS)]
    seconds = np.concatenate([json.loads(run.out) for run in runs])
    return {"median": 1e3 * np.median(seconds), "p95": 1e3 * np.percentile(seconds, 95)}


def empty_index(folder: Path) -> gpu_hcp.Index:
    """Create an index whose model has Corel5k's 374 words and the ``network`` ground distance."""
    labels, words = (data_folder() / "corel5k" / name for name in ("blobs-train.arff", "blobs-labels.xml"))
    model = gpu_hcp.train(labels, vocabulary=words, ground_distance="network", device="cpu")
    return gpu_hcp.Index.create(folder, model)


def measure(folder: Path, rows: Signatures, queries: np.ndarray) -> dict:
    index = gpu_hcp.Index.open(folder, "cpu")
    ground, signatures = index.model.ground_distance.astype(float), signatures_of(queries)
    for number in range(CHECKED):
        hits, distances = index.search(signature=queries[number]), brute_force(signatures[number], rows, ground)
        best = np.argsort(distances, kind="stable")[:10].tolist()
        check([int(hit.image) for hit in hits] == best, "brute force's top 10")
    pairs = list(zip(*on_support(signatures[[number] * POT_PAIRS], rows[:POT_PAIRS], ground), strict=True))
    start = time.perf_counter()
    by_pot = [ot.emd2(*pair) for pair in pairs]
    pot = 1e3 * (time.perf_counter() - start) * len(rows) / POT_PAIRS
    check(np.allclose(by_pot, distances[:POT_PAIRS], atol=1e-5), "POT's distances")

    flat, vectors = faiss.IndexFlatIP(768), np.random.default_rng(0).standard_normal((STEP, 768), np.float32)
    for _ in range(len(rows) // STEP):
        flat.add(vectors)
    np.save(file := folder.with_name("queries.npy"), queries)
    return {
        "query_ms": in_new_processes(folder, file),
        "ours_ms": milliseconds(lambda scores: index.search(signature=scores), queries),
        "filtered_ms": milliseconds(lambda scores: index.search(signature=scores, with_concepts="sky"), queries[:20]),
        "faiss_ms": milliseconds(lambda vector: flat.search(np.atleast_2d(vector), 10), vectors[:QUERIES]),
        "pot_loop_ms": pot,
    }


def main() -> None:
    faiss.omp_set_num_threads(thread_count())
    scorer, parts, figures = corpus.trained("corel5k", "linear", "siglip2"), [], {}
    real, queries = (corpus.scores(scorer, part) for part in corpus.examples("corel5k", "siglip2"))
    with tempfile.TemporaryDirectory() as name:
        index = empty_index(folder := Path(name, "index"))
        model = index.model
        queries = model.check_scores(queries[:: len(queries) // QUERIES][:QUERIES], scorer.concepts)
        for start in range(0, max(SIZES), STEP):
            scores = model.check_scores(generated(real, STEP, start), scorer.concepts)
            index.add_signatures([f"{number:07}" for number in range(start, start + STEP)], scores)
            parts.append(signatures_of(scores))
            if start + STEP in SIZES:
                rows = Signatures(np.concatenate([p.ids for p in parts]), np.concatenate([p.mass for p in parts]))
                figures[len(rows)] = measure(folder, rows, queries)
    most = figures[max(SIZES)]
    ours = most["query_ms"]["median"]
    targets = [
        at_least("speed over a POT loop", most["pot_loop_ms"] / ours, 1000),
        at_least("speed over Faiss's flat scan", most["faiss_ms"]["median"] / ours, 1),
    ]
    finish("search_scale", figures, targets, peers=("POT", "faiss-cpu"))


if __name__ == "__main__":
    main()
