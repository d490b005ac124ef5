"""What an analyzer is: a function that computes named columns for a batch of photos, and what it declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from gpu_hcp.core.arrays import Array, on_host


@dataclass(frozen=True)
class Analyzer:
    """Computes columns that an index stores for every photo. CONTRIBUTING.md has an example.

    ``gpu-hcp index`` runs every registered analyzer on new photos, and fills in the rows whose columns are missing or
    of an earlier version.

    Attributes:
        name: Names the column of versions. It is lower case, with underscores.
        inputs: The columns that ``compute`` takes, in order: ``pixels`` (uint8 [n, side, side, 3]), or stored ones,
            such as ``dimensions``, ``embedding`` or an earlier analyzer's. Old rows are filled in with no photo read
            if all inputs are stored.
        outputs: The columns that it makes.
        compute: Takes an array for each input, and returns a dict with an array of ``n`` rows for each output.
        version: From 1 to 255. Raise it when the results change, and old rows are computed again.
            Raise it too for every analyzer that takes its outputs.
        fields: The outputs that users see in exports and search results, each with the Python type of its one value
            a row: ``float``, ``int`` or ``bool``.
        uses_embedding: If true, ``compute`` also gets the keywords ``embedding``, float16 [n, d], and ``space``, the
            name of its embedding space. Both are None for a model that has no embedding.
        on_device: If true, ``compute`` takes only ``pixels``, works on NumPy arrays and torch tensors alike, and on a
            GPU becomes part of the model's CUDA graph. Otherwise it gets NumPy arrays.
    """

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    compute: Callable[..., Mapping[str, Array]]
    version: int = 1
    fields: Mapping[str, type] = field(default_factory=dict, compare=False)
    uses_embedding: bool = False
    on_device: bool = False

    @property
    def version_column(self) -> str:
        """The name of the column of versions. Rows that have the outputs without this column are of version 1."""
        return f"{self.name}_version"

    @property
    def stored_columns(self) -> tuple[str, ...]:
        """The columns that an up-to-date row has: the outputs and, from version 2 on, the column of versions."""
        return self.outputs if self.version == 1 else (*self.outputs, self.version_column)

    def run_on_host(self, columns: Mapping[str, Array], space: str | None) -> dict[str, np.ndarray]:
        """Return the outputs as NumPy arrays, or nothing if an input is lacking, as an embedding is for some models."""
        if not all(name in columns for name in self.inputs):
            return {}
        embedding = columns.get("embedding")
        keywords = {"embedding": embedding, "space": None if embedding is None else space}
        inputs = (on_host(columns[name]) for name in self.inputs)
        computed = self.compute(*inputs, **(keywords if self.uses_embedding else {}))
        outputs, count = {name: np.asarray(computed[name]) for name in self.outputs}, len(columns[self.inputs[0]])
        for name, values in outputs.items():
            if (values.shape if name in self.fields else values.shape[:1]) != (count,):
                raise ValueError(
                    f"the analyzer {self.name!r} gave {name!r} the shape {values.shape} for {count} photos. "
                    "An output needs a row for each photo, and a field just one value"
                )
        return outputs

    def version_of(self, count: int) -> dict[str, np.ndarray]:
        """Return the column of versions for ``count`` rows that have just been computed, if it needs one."""
        return {} if self.version == 1 else {self.version_column: np.full(count, self.version, np.uint8)}
