"""Tag and search image collections.

The names in ``__init__.pyi`` are the public API; every submodule is private. They load on first use,
so that importing the package does not wait for torch or numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
