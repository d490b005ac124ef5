"""A tree of arrays and JSON values as the bytes of an HDF5 file. Nothing is pickled."""

import io
import json
from typing import Any

import h5py
import numpy as np

Tree = dict[str, Any]
"""Values are NumPy arrays (datasets), trees (groups), or anything else that JSON holds (attributes)."""


def encode(tree: Tree, userblock: int = 0) -> bytes:
    """Built in memory, because h5py can crash when a write to disk fails. Equal trees give equal bytes.

    ``userblock`` leading bytes are left for the caller; HDF5 readers skip them.
    """
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=userblock) as file:
        _write(file, tree)
    return buffer.getvalue()


def decode(content: bytes) -> Tree:
    """Check the bytes against their checksum first: HDF5 itself notices almost no damage."""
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
