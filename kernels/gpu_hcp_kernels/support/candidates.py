"""Generates Apriori's candidate itemsets for the next level."""

import numpy as np

from gpu_hcp_kernels.simd import kernel


@kernel
def join(
    start: int, sets: np.ndarray, family: np.ndarray, tail: np.ndarray, children: np.ndarray, capacity: int
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Extend the sorted ``sets`` [m, k] by one item, from ``start`` on, while ``capacity`` candidates hold the result.

    The sets that extend set ``p`` of the level below are ``children[p]`` up to ``children[p + 1]``. In that level,
    ``family[i]`` is set ``i`` without its last item, and ``tail[i]`` is set ``i`` without its first. Set ``i`` is
    extended by each item that ends both a later sibling and a child of its tail, so three subsets of a candidate are
    known to be frequent. Looking up the other subsets would cost more than counting the candidate.

    Return the index to resume from, the candidates [c, k + 1], and their ``family`` and ``tail``.
    """
    last = sets.shape[1] - 1
    candidates = np.empty((capacity, last + 2), np.int32)
    families, tails = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    count = 0
    while start < len(sets):
        sibling, siblings_end = start + 1, children[family[start] + 1]
        cousin, cousins_end = children[tail[start]], children[tail[start] + 1]
        if count + siblings_end - sibling > capacity:
            break
        while sibling < siblings_end and cousin < cousins_end:
            item, other = sets[sibling, last], sets[cousin, last]
            if item == other:
                for column in range(last + 1):
                    candidates[count, column] = sets[start, column]
                candidates[count, last + 1], families[count], tails[count] = item, start, cousin
                count += 1
            sibling += item <= other
            cousin += other <= item
        start += 1
    return start, candidates[:count], families[:count], tails[:count]
