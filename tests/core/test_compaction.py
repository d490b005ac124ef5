import numpy as np
from numba import njit
from numpy.testing import assert_array_equal

from gpu_hcp_kernels.compaction.cpu import append_lanes
from gpu_hcp_kernels.simd import LANES, load


@njit
def list_nonzero(values, indices):
    count = 0
    for first in range(0, len(values), LANES):
        count = append_lanes(indices, count, first, load(values, first))
    return count


def test_every_pattern_of_lanes_is_listed_in_order_and_within_its_room():
    patterns = np.unpackbits(np.arange(1 << LANES, dtype=np.uint16).view(np.uint8))
    values = patterns * np.resize(np.float32([1, -2, 1e-20]), len(patterns))
    expected, indices = np.flatnonzero(values), np.zeros(len(values), np.uint32)
    assert_array_equal(indices[: list_nonzero(values, indices)], expected)
    assert not indices[len(expected) + LANES :].any()
