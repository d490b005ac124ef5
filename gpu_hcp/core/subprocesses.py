"""Starts another Python that imports what this one does. Unlike multiprocessing's, it never runs the user's script."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any


def start_python(module: str, *words: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """Runs ``main()`` of ``module``. Raises OSError."""
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("this program has no Python of its own to start")
    paths = [*(os.path.abspath(path) for path in sys.path if path), str(Path(__file__).parents[2])]
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {module} import main; main()", *words],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
        cwd=os.sep,  # Or it would keep a drive from being unmounted.
        process_group=0,  # Ctrl-C is for the program, which ends its children itself.
        stderr=subprocess.DEVNULL,
        **streams,
    )


def cause_of_exit(code: int) -> str:
    return signal.strsignal(-code) or f"signal {-code}" if code < 0 else f"exit code {code}"
