"""Tag and search image collections.

The names in ``__all__`` are the public API; every submodule is private. They load on first use,
so that importing the package does not wait for torch or numba.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Annotation": "model.annotation",
    "Tag": "model.annotation",
    "Model": "model.model",
    "train": "model.training",
    "Index": "collection",
    "Hit": "search.request",
    "evaluate": "evaluation",
    "emd": "core.transport",
    "sinkhorn": "core.transport",
    "frequent_itemsets": "core.itemsets",
    "GpuHcpError": "core.errors",
    "InputError": "core.errors",
    "UsageError": "core.errors",
    "StorageError": "core.errors",
    "DeviceError": "core.errors",
    "IndexLockedError": "core.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
