"""Times the training of OSR's exemplar SVMs against liblinear, with the same features, costs, negatives and bias.

liblinear uses the plain hinge loss, its default tolerance and a thread on each core, on a sample of the exemplars.
Building its problems is not timed.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from liblinear import liblinearutil
from scipy.sparse import csr_matrix

from benchmarks.support import corpus
from benchmarks.support.harness import at_least, at_most, finish
from gpu_hcp.papers.feng_bhanu.exemplar import COSTS, exemplar_problem
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars
from gpu_hcp_kernels.threads import thread_count

SAMPLE = 40


def main() -> None:
    train = corpus.examples("osr", "classic", regional=True)[0]
    rows, exemplars, concepts, negatives, _ = exemplar_problem(train, torch.Generator().manual_seed(0))
    train_exemplars(rows, exemplars[:8], concepts[:8], negatives, COSTS, fused=True)  # Compile the kernel.
    start = time.perf_counter()
    weights = train_exemplars(rows, exemplars, concepts, negatives, COSTS, fused=True).numpy()
    ours = (time.perf_counter() - start) / len(exemplars)

    def fit(problem: liblinearutil.problem) -> np.ndarray:
        fitted = liblinearutil.train(problem, liblinearutil.parameter(f"-s 3 -c 1 -w1 {COSTS[0]} -w-1 {COSTS[1]} -q"))
        return np.array(fitted.get_decfun(fitted.get_labels().index(1))[0])

    padded, theirs, excess = np.pad(rows.double().numpy(), ((0, 0), (0, 1)), constant_values=1), 0.0, []
    sample = np.random.default_rng(0).choice(len(exemplars), SAMPLE, replace=False)
    with ThreadPoolExecutor(thread_count()) as pool:
        for group in np.array_split(sample, max(1, SAMPLE // (4 * thread_count()))):
            inputs = [np.vstack([padded[exemplars[row]], padded[negatives[concepts[row]]]]) for row in group]
            signs = [np.where(np.arange(len(x)) == 0, 1.0, -1.0) for x in inputs]
            problems = [liblinearutil.problem(y, csr_matrix(x)) for x, y in zip(inputs, signs, strict=True)]
            start = time.perf_counter()
            their_weights = list(pool.map(fit, problems))
            theirs += (time.perf_counter() - start) / SAMPLE
            for x, y, *pair in zip(inputs, signs, weights[group], their_weights, strict=True):
                loss, their_loss = (w @ w / 2 + np.where(y > 0, *COSTS) @ np.maximum(0, 1 - y * (x @ w)) for w in pair)
                excess.append(loss / their_loss - 1)
    figures = {
        "exemplars": len(exemplars),
        "rows": list(rows.shape),
        "seconds_per_exemplar": {"ours": ours, "liblinear": theirs},
        "objective_over_liblinears": {"mean": np.mean(excess), "worst": max(excess)},
    }
    targets = [
        at_most("worst objective above liblinear's", max(excess), 0.01),
        at_least("speed over liblinear", theirs / ours, 20),
    ]
    finish("exemplars", figures, targets, peers=("liblinear-official",))


if __name__ == "__main__":
    main()
