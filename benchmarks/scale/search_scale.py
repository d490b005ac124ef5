"""Exact top 10 by EMD of 100,000 and 1,000,000 rows, beside brute force, a POT loop and Faiss's flat scan.

Rows are generated from real scores, those of the default model on Corel5k's training photos: each is a
random photo's, mixed with up to half of another's, with noise. Queries are the test photos' own scores.
"""

import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import ot

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.generated_signatures import on_support
from benchmarks.support.harness import at_least, at_most, check, finish, race, run_python
from gpu_hcp.core.transport import Signatures, signatures_of
from gpu_hcp.core.transport.exact import solve_exactly
from gpu_hcp_kernels.threads import thread_count

SIZES, STEP, QUERIES, CHECKED, POT_PAIRS = (100_000, 1_000_000), 100_000, 100, 3, 3000
IMPORTS = (
    "import sys, numpy, gpu_hcp, gpu_hcp.index, gpu_hcp.methods.feng_bhanu.context; "
    "gpu_hcp.emd([[1]], [[1]], [[0]], device='cpu')"
)
ONE_SEARCH = f"{IMPORTS}; gpu_hcp.Index.open(sys.argv[1], 'cpu').search(signature=numpy.load(sys.argv[2]))"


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


def measure(folder: Path, rows: Signatures, queries: np.ndarray) -> dict:
    index = gpu_hcp.Index.open(folder, "cpu")
    ground, asked = index.model.ground_distance.astype(float), signatures_of(queries)
    for number in range(CHECKED):
        hits, distances = index.search(signature=queries[number]), brute_force(asked[number], rows, ground)
        check(
            [int(hit.image) for hit in hits] == np.argsort(distances, kind="stable")[:10].tolist(),
            "brute force's top 10",
        )
    pairs = list(zip(*on_support(asked[[number] * POT_PAIRS], rows[:POT_PAIRS], ground), strict=True))
    start = time.perf_counter()
    by_pot = [ot.emd2(*pair) for pair in pairs]
    pot = 1e3 * (time.perf_counter() - start) * len(rows) / POT_PAIRS
    check(np.allclose(by_pot, distances[:POT_PAIRS], atol=1e-5), "POT's distances")

    flat, vectors = faiss.IndexFlatIP(768), np.random.default_rng(0).standard_normal((STEP, 768), np.float32)
    for _ in range(len(rows) // STEP):
        flat.add(vectors)
    np.save(query := folder.with_suffix(".npy"), queries[0])
    run_python("-c", ONE_SEARCH, folder, query)  # fills numba's cache
    opened, imported = run_python("-c", ONE_SEARCH, folder, query), run_python("-c", IMPORTS)
    stored = sum(file.stat().st_size for file in folder.iterdir() if not file.name.startswith("model"))
    return {
        "ours_ms": milliseconds(lambda scores: index.search(signature=scores), queries),
        "filtered_ms": milliseconds(lambda scores: index.search(signature=scores, with_concepts="sky"), queries[:20]),
        "faiss_ms": milliseconds(lambda asked: flat.search(np.atleast_2d(asked), 10), vectors[:QUERIES]),
        "pot_loop_ms": pot,
        "open_and_search": {"seconds": opened.seconds, "bytes_beyond_imports": opened.peak_bytes - imported.peak_bytes},
        "bytes_a_row": stored / len(rows) - 7,  # less the name
    }


def main() -> None:
    faiss.omp_set_num_threads(thread_count())
    model = corpus.trained("corel5k", "linear", "siglip2")
    real, queries = (corpus.scores(model, part) for part in corpus.examples("corel5k", "siglip2"))
    queries, parts, figures = queries[:: len(queries) // QUERIES][:QUERIES], [], {}
    with tempfile.TemporaryDirectory() as folder:
        index = gpu_hcp.Index.create(Path(folder, "rows"), model)
        for start in range(0, max(SIZES), STEP):
            scores = generated(real, STEP, start)
            index.add_signatures([f"{number:07}" for number in range(start, start + STEP)], scores)
            parts.append(signatures_of(scores))
            if len(index) in SIZES:
                index.add_signatures([], scores[:0])  # sweeps replaced shards
                rows = Signatures(np.concatenate([p.ids for p in parts]), np.concatenate([p.mass for p in parts]))
                figures[len(index)] = measure(Path(folder, "rows"), rows, queries)
    most = figures[max(SIZES)]
    targets = [
        at_least("speed over a POT loop", most["pot_loop_ms"] / most["ours_ms"]["median"], 1000),
        at_least("speed over Faiss's flat scan", most["faiss_ms"]["median"] / most["ours_ms"]["median"], 1),
        at_most("GB to open and search", most["open_and_search"]["bytes_beyond_imports"] / 1e9, 1),
        at_most("bytes a row", most["bytes_a_row"], 200),
    ]
    finish("search_scale", figures, targets, peers=("POT", "faiss-cpu"))


if __name__ == "__main__":
    main()
