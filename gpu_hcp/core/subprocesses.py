"""Starts child Python processes with this one's import path. Unlike multiprocessing, it never reruns a script."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any


def start_python(module: str, *arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """Start a child that runs ``main()`` of ``module``, with these command-line arguments. Raises OSError."""
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("this program has no Python of its own to start")
    paths = [*(os.path.abspath(path) for path in sys.path if path), str(Path(__file__).parents[2])]
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {module} import main; main()", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
        cwd=os.sep,  # Otherwise it could keep a drive from being unmounted.
        process_group=0,  # Ctrl-C reaches only the parent, which ends its children itself.
        stderr=subprocess.DEVNULL,
        **streams,
    )


def cause_of_exit(code: int) -> str:
    """Describe a ``Popen`` return code, which is negative for a signal."""
    if code < 0:
        return signal.strsignal(-code) or f"signal {-code}"
    return f"exit code {code}"
