"""Makes the next parts of an export while the last one is being written."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Part = TypeVar("_Part")


def prefetched(parts: Iterator[_Part], ahead: int = 1) -> Iterator[_Part]:
    """Yield the parts, while a second thread makes up to ``ahead`` more. No part may be None.

    NumPy and Arrow release the GIL, so the two threads can use two cores.
    """
    with ThreadPoolExecutor(1) as pool:
        upcoming = deque(pool.submit(next, parts, None) for _ in range(ahead))
        while (part := upcoming.popleft().result()) is not None:
            upcoming.append(pool.submit(next, parts, None))
            yield part
