"""Halves a batch until it fits a device's memory."""

import re
import sys
from collections.abc import Callable
from typing import TypeVar

from gpu_hcp.core.errors import DeviceError

_Result = TypeVar("_Result")
_NO_MEMORY = re.compile("out of memory|OUT_OF_MEMORY|ALLOC_FAILED|ALLOCATION_FAILED|can't allocate memory")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an allocation failed. CUDA's driver and libraries say so only in their messages."""
    torch_error = getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
    return isinstance(error, MemoryError | torch_error) or bool(_NO_MEMORY.search(str(error)))


class AdaptiveBatchSize:
    """Splits work into smaller batches when memory runs out. ``most`` is the batch size that fits, once known."""

    def __init__(self, device: str, most: int | None = None) -> None:
        self._device, self.most = device, most

    def __call__(self, compute: Callable[[slice], _Result], count: int) -> list[_Result]:
        """Return the results of ``compute`` on consecutive slices that cover ``count`` rows."""
        parts, start = [], 0
        while start < count:
            step = min(self.most or count, count - start)
            try:
                parts.append(compute(slice(start, start + step)))
                start += step
                continue
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if step == 1:
                    raise DeviceError(
                        f"{self._device} has too little free memory for one photo. "
                        "Stop other jobs on it, or choose another --device"
                    ) from error
            # Only outside the except block has the traceback released the failed attempt's memory.
            self.most = step // 2
            if self._device != "cpu":
                sys.modules["torch"].cuda.empty_cache()
        return parts
