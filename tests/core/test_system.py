"""The portable fallbacks, run here with Linux's own features taken away."""

import os
import subprocess
import sys

import pytest

from gpu_hcp.core import system


def test_without_proc_the_cpu_is_still_identified(monkeypatch):
    monkeypatch.setattr(system, "Path", lambda path, real=system.Path: real("/no/such/folder" + path))
    assert system.cpu_identity().strip()
    assert system.nvidia_driver_version() == ""


def test_an_anonymous_file_without_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(system.anonymous_file(), "r+b", buffering=0) as file:
        assert file.write(b"abc") == 3
        assert os.fstat(file.fileno()).st_nlink == 0


@pytest.mark.parametrize("platform", [sys.platform, "other"])
def test_a_process_ends_when_its_pipe_is_closed(platform):
    script = f"""
import sys, time
from gpu_hcp.core import system
sys.platform = {platform!r}
system.exit_when_closed(1)
print("ready", file=sys.stderr, flush=True)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stderr.readline() == b"ready\n"
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.2)
        child.stdout.close()
        assert child.wait(20) != 0
