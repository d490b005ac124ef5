"""The measurements of ``gpu.py``, each run in its own process as ``gpu_parts.py PART DEVICE FOLDER``.

Each part checks its answers against the CPU's, and prints its figures and targets as JSON. With the device ``cpu``, it
is a rehearsal at a size that takes seconds.
"""

import json
from functools import partial

import numpy as np
import torch

import gpu_hcp
from benchmarks.speed import gpu_decoding, gpu_indexing
from benchmarks.speed.gpu_setting import DEVICE, PART, seconds, size
from benchmarks.support.generated_signatures import dense, generate_ground, generate_signatures
from benchmarks.support.harness import at_least, at_most, check, race, rounded
from gpu_hcp.core.transport import nearest
from gpu_hcp.core.transport.exact import solve_exactly
from gpu_hcp.papers.feng_bhanu.exemplar import COSTS
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars


def exemplars() -> tuple[dict, list]:
    """Time exemplar SVMs on unit vectors of 320 values with falling variances, like the classic features."""
    count, others = size(10_000, 8), size(100_000, 2000)
    noise = torch.randn(count + others, 5, 64, generator=torch.Generator().manual_seed(0))
    rows = torch.nn.functional.normalize((noise * torch.arange(1, 65) ** -0.5).flatten(1))
    problem = rows, torch.arange(count), torch.zeros(count, dtype=int), torch.arange(len(rows))[None] >= count
    placed = [part.to(DEVICE) for part in problem]

    def objectives(weights: torch.Tensor) -> torch.Tensor:
        margins = weights[:, :-1] @ rows.T + weights[:, -1:]
        hinges = (1 - margins.diagonal()).relu(), (1 + margins[:, count:]).relu().sum(1)
        return weights.square().sum(1) / 2 + COSTS[0] * hinges[0] + COSTS[1] * hinges[1]

    few = [
        train_exemplars(x, e[:4], g[:4], n, COSTS, fused).cpu()
        for (x, e, g, n), fused in ((placed, False), (problem, True))
    ]
    check(torch.allclose(*map(objectives, few), rtol=0.01), "the objectives of the CPU's kernel")
    taken = race({"all": lambda: train_exemplars(*placed, COSTS, fused=False).cpu()}, rounds=1)["all"]["median"]
    return {"exemplars": count, "negatives": others, "seconds": taken}, [at_most("exemplar SVMs: seconds", taken, 10)]


def kernels() -> tuple[dict, list]:
    """Time EMD, Sinkhorn and itemset mining, including the copies to and from the GPU."""
    ground, count, few = generate_ground(), size(1_000_000, 2000), size(50_000, 200)
    a, b = (generate_signatures(count, seed) for seed in (1, 2))
    problems = a.ids, a.mass.astype(float), b.ids, b.mass.astype(float), ground
    rows = dense(a[:few]), dense(b[:few]), ground
    exact = gpu_hcp.emd(*rows, device="cpu")
    check(np.allclose(solve_exactly(problems, DEVICE)[:few], exact, atol=1e-6), "the CPU's distances")
    check(np.allclose(gpu_hcp.sinkhorn(*rows, device=DEVICE).cost, exact, 0.02, 0.002), "Sinkhorn near them")
    baskets = [np.flatnonzero(row).tolist() for row in np.random.default_rng(0).random((few, 40)) < 0.4]
    mine = {on: partial(gpu_hcp.frequent_itemsets, baskets, few // 50, max_size=4, device=on) for on in (DEVICE, "cpu")}
    check(mine[DEVICE]() == mine["cpu"](), "the CPU's itemsets")
    rates = {
        "emd": count / seconds(partial(solve_exactly, problems, DEVICE)),
        "emd_of_dense_rows": few / seconds(partial(gpu_hcp.emd, *rows, device=DEVICE)),
        "sinkhorn": few / seconds(partial(gpu_hcp.sinkhorn, *rows, device=DEVICE), rounds=1),
    }
    figures = {"pairs_per_second": rates, "itemsets_seconds": {on: seconds(run) for on, run in mine.items()}}
    return figures, [at_least("exact EMD: pairs a second", rates["emd"], 1e7)]


def search() -> tuple[dict, list]:
    rows, queries = generate_signatures(size(10_000_000, 5000), 1), generate_signatures(size(100, 5), 2)
    top_ten = partial(nearest, rows=rows, ground=generate_ground(), top=10)
    check(np.array_equal(*(top_ten(queries[:2], device=on)[0] for on in (DEVICE, "cpu"))), "the CPU's top 10")
    each = race({n: partial(top_ten, queries[n], device=DEVICE) for n in range(len(queries))}, rounds=1)
    median, p95 = np.percentile([1e3 * times["median"] for times in each.values()], (50, 95))
    return {"rows": len(rows), "median_ms": median, "p95_ms": p95}, [at_most("search: median ms", median, 10)]


PARTS = {
    "photos": gpu_indexing.photos,
    "first": gpu_indexing.first_run,
    "balanced": partial(gpu_indexing.preset, "balanced", "small", 8000),
    "fast": partial(gpu_indexing.preset, "fast", "small", 16_700),
    "large": partial(gpu_indexing.preset, "balanced", "large", 1200),
    "profile": gpu_indexing.profile,
    "decoding": gpu_decoding.decoding,
    "peer": gpu_indexing.peer,
    "products": gpu_indexing.products,
    "classic": gpu_indexing.classic,
    "exemplars": exemplars,
    "kernels": kernels,
    "search": search,
}

if __name__ == "__main__":
    print(json.dumps(rounded(dict(zip(("figures", "targets"), PARTS[PART](), strict=True)))))
