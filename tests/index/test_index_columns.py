"""Files of columns, beside the plain reader of the format."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.index import column_file
from gpu_hcp.index.column_file import ColumnFile, write_columns
from gpu_hcp.index.columns import Ragged, Rows, Stacked
from reference.index import read_columns


def as_lists(column):
    if isinstance(column, Ragged):
        return [column.values[start:end].tolist() for start, end in zip(column.starts, column.starts[1:], strict=False)]
    return column.tolist()


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([1, 4, 256]), st.sampled_from([0, 4]))
def test_any_rows_come_back_as_they_were_written(seed, count, block_rows, longest):
    random = np.random.default_rng(seed)
    lengths = random.integers(longest + 1, size=count).astype(np.uint32)
    columns = {
        "plain": random.integers(9, size=count),
        "wide": random.random((count, 6)).astype(np.float16)[:, ::2],
        "text": np.array([b"x" * length for length in lengths], "S5"),
        "ragged": Ragged(lengths, random.random(lengths.sum(), np.float32)),
    }
    expected = {name: as_lists(column) for name, column in columns.items()}
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(column_file, "BLOCK_ROWS", block_rows):
        with open(path := Path(folder, "file"), "wb") as stream:
            checksum = write_columns(stream, columns, {})
        assert {name: [row.tolist() for row in rows] for name, rows in read_columns(path).items()} == expected
        file = ColumnFile(path, checksum)
        for rows in (random.integers(count, size=9), np.arange(count // 2, count), np.arange(count)):
            assert not list(file.damage(file.names, rows))
            found = {name: as_lists(column) for name, column in file.read(file.names, rows).items()}
            assert found == {name: [values[row] for row in rows] for name, values in expected.items()}


def test_joined_rows_keep_their_roots():
    first, second = Rows.at(["/a", "/b", None], ["1", "é\n", "3"]), Rows.at(["/c", "/b"], ["", "5"])
    joined = Rows.joined([first[np.array([2, 1])], second])
    assert (joined.images(), joined.roots) == (["3", "/b/é\n", "/c/", "/b/5"], ("/b", None, "/c"))


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 8))
def test_stacked_arrays_are_cut_as_their_concatenation_is(sizes, step):
    whole = np.arange(2 * sum(sizes)).reshape(-1, 2)
    stacked = Stacked(np.split(whole, np.cumsum(sizes)[:-1]))
    assert (stacked.shape, stacked.nbytes) == (whole.shape, whole.nbytes)
    assert all(np.array_equal(stacked[at : at + step], whole[at : at + step]) for at in range(0, len(whole), step))
