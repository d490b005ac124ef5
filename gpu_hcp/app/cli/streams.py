"""A job must not depend on anybody listening: messages may go to a closed stream, a full disk or a gone terminal."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, content: Any, /) -> int:
        with suppress(OSError):
            return super().write(content) or len(content)
        return len(content)


@contextmanager
def usable_streams() -> Iterator[None]:
    """Closed streams lead nowhere, and standard error takes whatever is written."""
    # Else a file of the index would get a closed stream's number, and with it a library's messages.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    with ExitStack() as stack:
        if sys.stdout is None:
            stack.enter_context(redirect_stdout(stack.enter_context(open(1, "w", closefd=False))))
        if sys.stderr is sys.__stderr__:
            encoding = sys.stderr and sys.stderr.encoding
            raw = _Forgiving(2, "w", closefd=False)
            stream = io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True)  # type: ignore[arg-type]
            stack.enter_context(redirect_stderr(stream))
        yield
