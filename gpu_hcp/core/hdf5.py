"""Converts a tree of arrays and JSON values to and from the bytes of an HDF5 file. Nothing is pickled."""

import io
import json
from typing import Any

import h5py
import numpy as np

Tree = dict[str, Any]
"""Values are NumPy arrays (datasets), trees (groups), or anything else that JSON holds (attributes)."""


def encode(tree: Tree, userblock: int = 0) -> bytes:
    """Return the tree as an HDF5 file. Equal trees give equal bytes.

    The file is built in memory, because h5py can crash when a write to disk fails. Its first ``userblock`` bytes are
    left for the caller, and HDF5 readers skip them.
    """
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=userblock) as file:
        _write(file, tree)
    return buffer.getvalue()


def decode(content: bytes) -> Tree:
    """Return the tree in an HDF5 file. Verify a checksum first, as HDF5 itself detects almost no damage."""
    with h5py.File(io.BytesIO(content), "r") as file:
        return _read(file)


def _write(group: h5py.Group, tree: Tree) -> None:
    for name, value in sorted(tree.items()):
        if isinstance(value, np.ndarray):
            group.create_dataset(name, data=value, track_times=False)
        elif isinstance(value, dict):
            _write(group.create_group(name), value)
        else:
            group.attrs[name] = json.dumps(value, sort_keys=True)


def _read(group: h5py.Group) -> Tree:
    tree = {name: json.loads(value) for name, value in group.attrs.items()}
    for name, member in group.items():
        tree[name] = _read(member) if isinstance(member, h5py.Group) else member[...]
    return tree
