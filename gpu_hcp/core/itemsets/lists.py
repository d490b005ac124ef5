"""The public Apriori miner, ``gpu_hcp.frequent_itemsets``, which takes any lists of integers."""

from array import array
from collections.abc import Iterable, Mapping
from numbers import Integral

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.itemsets.lattice import Lattice, Level
from gpu_hcp.core.kernels import kernel_device, load_kernel
from gpu_hcp.core.stages import Stage
from gpu_hcp_kernels.support import WORD_BITS
from gpu_hcp_kernels.support.transactions import frequent_pairs, set_bits

MAX_ITEMSETS = 2_000_000
MAX_BITSET_BYTES = 1 << 31
WORDS_PER_STEP = 4
"""About how many bitset words can be intersected in the time that counting one pair in a transaction takes."""


def frequent_itemsets(
    transactions: Iterable[Iterable[int]],
    min_count: int,
    *,
    max_size: int | None = None,
    max_itemsets: int = MAX_ITEMSETS,
    device: str = "auto",
) -> dict[tuple[int, ...], int]:
    """Find every non-empty set of items that occurs in at least ``min_count`` transactions, with Apriori.

    Args:
        transactions: One iterable of 64-bit integers for each transaction. A repeated item counts once.
        min_count: The minimum number of transactions that must contain a set.
        max_size: The largest number of items in a set, or None for no limit.
        max_itemsets: The largest number of sets that may be found.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.

    Returns:
        A dict from each set, as a sorted tuple, to the number of transactions that contain it. Smaller sets come first.

    Raises:
        InputError: An argument is invalid, there are more than ``max_itemsets`` sets or too many candidates, or the
            bitsets would take over 2 GiB.
        DeviceError: The requested GPU cannot be used.

    Example:
        >>> gpu_hcp.frequent_itemsets([[1, 2, 3], [1, 2], [2, 4]], min_count=2)
        {(1,): 2, (2,): 3, (1, 2): 2}
    """
    numbers = {"min_count": min_count, "max_itemsets": max_itemsets}
    for name, value in (numbers if max_size is None else numbers | {"max_size": max_size}).items():
        if not (isinstance(value, Integral) and 0 < value < 2**63):
            raise InputError(f"{name} must be a whole number above zero, not {value!r}")
    min_count, max_itemsets = int(min_count), int(max_itemsets)
    counter = load_kernel("support", "counter", kernel_device(device, Stage.SUPPORT_COUNTING))
    starts, items = _flat(transactions)
    names, bits, rows = _bitsets(starts, items, min_count)

    advice = "Raise min_count, set max_size, or raise max_itemsets if there is memory for them"
    lattice = Lattice(counter(bits), np.array([min_count]), max_itemsets, advice)
    lattice.start(range(1, len(bits)))
    singles, lengths = lattice.levels[0].sets[:, 1], np.diff(starts)
    # In sparse data, counting the pairs within each transaction is faster than intersecting bitsets.
    if max_size != 1 and WORDS_PER_STEP * int(lengths @ lengths) < len(singles) ** 2 // 2 * bits.shape[1]:
        capacity = min(max_itemsets + 1, len(singles) ** 2)
        first, second, counts = frequent_pairs(starts, rows, bits[1:], min_count, capacity).T
        sets = np.stack([np.zeros_like(first), first + 1, second + 1], 1).astype(np.int32)
        family, tail = (singles.searchsorted(sets[:, column]).astype(np.int32) for column in (1, 2))
        lattice.add([Level(sets, family, tail, counts)])
    lattice.grow(max_size)

    # As Python objects, an item is shared by all the tuples that hold it.
    objects, itemsets = np.append(0, names).astype(object), {}  # type: ignore[var-annotated]
    for level in lattice.levels:
        columns = objects.take(level.sets.T[1:]).tolist()
        itemsets.update(zip(zip(*columns, strict=True), level.counts.tolist(), strict=True))
    return itemsets


def _flat(transactions: Iterable[Iterable[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the transactions, int64 [n + 1], and all their items concatenated."""
    items, starts = array("q"), array("q", [0])
    try:
        if isinstance(transactions, Mapping) or hasattr(transactions, "columns"):
            raise TypeError(f"got a {type(transactions).__name__}")  # Iterating it would give its keys.
        for transaction in transactions:
            items.fromlist(transaction if type(transaction) is list else list(transaction))
            starts.append(len(items))
    except (TypeError, OverflowError) as error:
        raise InputError(
            f"transaction {len(starts) - 1} is not a list of 64-bit integers ({error}). "
            "Give one list for each transaction, and number the items"
        ) from error
    return np.asarray(starts), np.asarray(items)


def _bitsets(starts: np.ndarray, items: np.ndarray, min_count: int) -> tuple[np.ndarray, ...]:
    """Return the sorted candidate items, their bitsets after a root of all ones, and the result of ``set_bits``."""
    if not len(items) or (items.min() >= 0 and items.max() < len(items)):
        counts = np.bincount(items)
        names = np.arange(len(counts))
    else:
        names, items, counts = np.unique(items, return_inverse=True, return_counts=True)
    common = counts >= min_count
    shape = 1 + int(common.sum()), -(-(len(starts) - 1) // WORD_BITS)
    if 8 * shape[0] * shape[1] > MAX_BITSET_BYTES:
        raise InputError(
            f"{shape[0] - 1:,} frequent items in {len(starts) - 1:,} transactions need over "
            f"{MAX_BITSET_BYTES >> 30} GiB of bitsets. Raise min_count, or mine a sample"
        )
    bits = np.zeros(shape, np.uint64)
    bits[0] = ~bits[0]
    return names[common], bits, set_bits(starts, items, np.where(common, common.cumsum() - 1, -1), bits[1:])
