"""Decodes in child processes, where a file that kills or hangs the decoder fails alone."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress

from gpu_hcp.core.errors import GpuHcpError, InputError, PassingError
from gpu_hcp.io.images.decoder import decode, failure_reason, is_passing
from gpu_hcp.io.images.pixels import BILINEAR, Decoded

TIME_LIMIT_SECONDS = 120.0
_READY = b"\0decoder ready\n"


class Children:
    """Starts a child when none is idle, and keeps it for the next file. Any thread may call it."""

    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []
        self._all: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def decode(self, data: bytes, side: int, resample: int = BILINEAR, described: bool = False) -> Decoded:
        """As ``decoder.decode``, but every fault of the file is an InputError."""
        try:
            child = self._idle.pop()
        except IndexError:
            child = self._start()
        assert child.stdin
        assert child.stdout
        try:
            pickle.dump(((data, side, resample, described), TIME_LIMIT_SECONDS), child.stdin)
            child.stdin.flush()
            outcome = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            code = _end(child)
            # That signal comes from outside, as when memory runs out.
            raise (PassingError if code == -signal.SIGKILL else InputError)(_cause_of_death(code)) from None
        self._idle.append(child)
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def interrupt(self) -> None:
        """Makes every ``decode`` that is under way return."""
        self._closed = True
        for child in self._all:
            child.kill()

    def close(self) -> None:
        self.interrupt()
        for child in self._all:
            _end(child)

    def _start(self) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        try:
            # A session of its own, or Ctrl-C would kill it and the photo would get the blame.
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=environment | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        except OSError as error:
            raise GpuHcpError(f"cannot start {sys.executable} to decode a photo: {error}") from error
        self._all.append(child)
        if self._closed:
            child.kill()
        if not any(line.endswith(_READY) for line in child.stdout or ()):
            raise GpuHcpError(f"{sys.executable} stopped before it could decode a photo. Reinstall gpu-hcp")
        return child


def _end(child: "subprocess.Popen[bytes]") -> int:
    for pipe in filter(None, (child.stdin, child.stdout)):
        with suppress(OSError):
            pipe.close()
    return child.wait()


def _cause_of_death(code: int) -> str:
    if code == -signal.SIGALRM:
        return f"the decoder did not finish within {TIME_LIMIT_SECONDS:g} seconds"
    return f"the decoder crashed on it ({signal.strsignal(-code) if code < 0 else f'exit code {code}'})"


def serve() -> None:
    """The child's loop. The alarm needs no Python to kill it, so it also ends a child left by its parent."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    replies.write(_READY)
    replies.flush()
    with suppress(EOFError):
        while True:
            job, seconds = pickle.load(sys.stdin.buffer)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            outcome: Decoded | InputError
            try:
                outcome = decode(*job)
            except Exception as error:
                outcome = (PassingError if is_passing(error) else InputError)(failure_reason(error))
            signal.setitimer(signal.ITIMER_REAL, 0)
            pickle.dump(outcome, replies)
            replies.flush()
