"""Times exact EMD and Sinkhorn on 16 concepts a side, against POT and the ``wasserstein`` package.

The peers are given each pair's 16 x 16 costs, whereas we start from dense rows of 260 concepts. ``wasserstein`` needs
NumPy 1, so it runs in its own environment, which is created on first use.
"""

import os
import subprocess
import tempfile
import venv
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import ot
import torch

import gpu_hcp
from benchmarks.support.generated_signatures import dense, generate_ground, generate_signatures, on_support
from benchmarks.support.harness import CACHE, at_least, at_most, check, finish, race
from gpu_hcp.core.transport import SinkhornResult

PAIRS, POT_PAIRS, SINKHORN_PAIRS = 100_000, 5_000, 1_000
EPSILON = 0.005
WASSERSTEIN = """
import sys, time, numpy, wasserstein
a, b, costs, exact = numpy.load(sys.argv[1]).values()
solve, times = wasserstein.EMD(), []
for _ in range(5):
    start = time.perf_counter()
    distances = [solve(*pair) for pair in zip(a, b, costs)]
    times.append(time.perf_counter() - start)
print(numpy.median(times), abs(distances - exact).max())
"""


def wasserstein(arrays: tuple[np.ndarray, ...]) -> float:
    """Return the seconds that the ``wasserstein`` package takes on one thread, after checking its answers."""
    python = CACHE / "wasserstein/bin/python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", "wasserstein==1.1.0"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "pairs.npz"), *arrays)
        seconds, error = map(float, subprocess.check_output([python, "-I", "-c", WASSERSTEIN, path]).split())
    check(error < 1e-5, "wasserstein's distances to be ours")
    return seconds


def exact(a: np.ndarray, b: np.ndarray, ground: np.ndarray, small: tuple) -> tuple[dict, list]:
    """Return the figures and targets of exact EMD. ``small`` is the same pairs as ``on_support`` gives them."""

    def ours() -> np.ndarray:
        return gpu_hcp.emd(a, b, ground, device="cpu")

    def pot() -> list[float]:
        return [ot.emd2(*pair) for pair in zip(*(part[:POT_PAIRS] for part in small), strict=True)]

    distances = ours()
    # Also check degenerate problems: ties in the masses and the costs, zeros, and equal signatures.
    tied, coarse = np.random.default_rng(0).integers(0, 3, (2, 2000, 16)) + np.eye(16)[0], ground[:16, :16].round()
    tied[1, ::4] = tied[0, ::4]
    expected = [ot.emd2(x / x.sum(), y / y.sum(), coarse) for x, y in zip(*tied, strict=True)]
    error = max(np.abs(distances[:POT_PAIRS] - pot()).max(), np.abs(gpu_hcp.emd(*tied, coarse) - expected).max())
    seconds = race({"ours": ours, "pot": pot})
    with mock.patch.dict(os.environ, GPU_HCP_THREADS="1"):
        alone = race({"ours": ours})["ours"]["median"]
    rates = {
        "ours": PAIRS / seconds["ours"]["median"],
        "pot": POT_PAIRS / seconds["pot"]["median"],
        "ours_on_one_thread": PAIRS / alone,
        "wasserstein_on_one_thread": PAIRS / wasserstein((*small, distances)),
    }
    return {"pairs_per_second": rates, "largest_error": error}, [
        at_most("EMD's error against POT", error, 1e-5),
        at_least("EMD's speed over a loop of ot.emd2", rates["ours"] / rates["pot"], 10),
        at_least(
            "over wasserstein, on one thread", rates["ours_on_one_thread"] / rates["wasserstein_on_one_thread"], 1
        ),
    ]


def entropic(a: np.ndarray, b: np.ndarray, ground: np.ndarray, small: tuple) -> tuple[dict, list]:
    """Return Sinkhorn's figures and targets. POT's iterations are doubled until it meets the same tolerance."""
    truth = gpu_hcp.emd(a, b, ground, device="cpu")
    mass_a, mass_b, costs = map(torch.from_numpy, small)

    def ours() -> SinkhornResult:
        return gpu_hcp.sinkhorn(a, b, ground, epsilon=EPSILON, device="cpu")

    def pot() -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            plans = ot.solve_batch(costs, EPSILON, mass_a, mass_b, max_iter=iterations, tol=1e-5, grad="detach").plan
        return (plans * costs).sum((1, 2)).numpy()

    def share_of_allowance(distances: np.ndarray) -> float:
        return float((np.abs(distances - truth) / np.maximum(0.02 * truth, 0.002)).max())

    check(ours().converged.all(), "every pair to converge")
    iterations = 125
    while (pot_error := share_of_allowance(pot())) > 1 and iterations < 16_000:
        iterations *= 2
    seconds, error = race({"ours": ours, "pot": pot}, rounds=3), share_of_allowance(ours().cost)
    rates = {name: len(a) / times["median"] for name, times in seconds.items()}
    errors = {"ours": error, "pot": pot_error}
    return {"pairs_per_second": rates, "worst_share_of_allowance": errors, "pot_iterations": iterations}, [
        at_most("Sinkhorn's worst error, as a share of 2% or 0.002", error, 1),
        at_least("Sinkhorn's speed over ot.solve_batch", rates["ours"] / rates["pot"], 3),
    ]


def main() -> None:
    ground, first, second = generate_ground(), generate_signatures(PAIRS, 1), generate_signatures(PAIRS, 2)
    emd, targets = exact(dense(first), dense(second), ground, on_support(first, second, ground))
    first, second = first[:SINKHORN_PAIRS], second[:SINKHORN_PAIRS]
    sinkhorn, more = entropic(dense(first), dense(second), ground, on_support(first, second, ground))
    finish("transport", {"emd": emd, "sinkhorn": sinkhorn}, targets + more, peers=("POT",))


if __name__ == "__main__":
    main()
