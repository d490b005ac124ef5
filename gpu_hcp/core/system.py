"""Features that only Linux has, each with a portable fallback.

The kernels package may not import this one, so ``gpu_hcp_kernels.threads`` reads CPU affinity and quotas itself.
"""

import fcntl
import os
import platform
import re
import select
import sys
import tempfile
import threading
from pathlib import Path


def cpu_identity() -> str:
    """Return a text that differs between CPUs with different instruction sets.

    It is the kernel's list of CPU flags. Where there is none, the host's name stands in for it.
    """
    if flags := re.search(r"(?m)^(flags|Features).*", _read_text("/proc/cpuinfo")):
        return flags[0]
    return f"{platform.machine()} {platform.node()}"


def nvidia_driver_version() -> str:
    """Return the line in which NVIDIA's driver states its version, or an empty string if that is unknown."""
    return _read_text("/proc/driver/nvidia/version").partition("\n")[0]


def has_rocm_device() -> bool:
    """Return whether the driver of AMD's GPUs is loaded."""
    return os.path.exists("/dev/kfd")


def anonymous_file() -> int:
    """Return the descriptor of a new file with no name: in memory if possible, else in the temporary folder."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("gpu-hcp")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def exit_when_closed(pipe: int) -> None:
    """End this process as soon as the reading end of ``pipe`` is closed, as it is when its holder dies."""
    if sys.platform == "linux":
        # The kernel sends SIGIO, which is fatal by default, so this works even if a thread hangs with the GIL held.
        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    else:
        threading.Thread(target=_exit_after_hangup, args=(pipe,), daemon=True).start()


def _exit_after_hangup(pipe: int) -> None:
    poll = select.poll()
    poll.register(pipe, select.POLLHUP)
    if any(events & (select.POLLHUP | select.POLLERR) for _, events in poll.poll()):
        os._exit(1)


def _read_text(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def path_of_descriptor(process: int, descriptor: int | str) -> str:
    """Return a path at which another process can open a process's open file. Without Linux, it does not exist."""
    return f"/proc/{process}/fd/{descriptor}"
