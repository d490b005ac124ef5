"""One budget of threads, from the real limit."""

import os
import subprocess
import sys

import numpy as np
import pytest

from gpu_hcp.core import thread_budget
from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp_kernels import threads


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, (2,)),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, (1,)),
        ("0::/not/mounted", {"cpu.max": "400000 100000"}, (4,)),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "3", "cpu,cpuacct/cpu.cfs_period_us": "1"},
            (3,),
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, ()),
        ("", {}, ()),
    ],
)
def test_a_containers_limit_is_found(groups, files, quotas, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n" * bool(text))
    assert threads.cpu_quotas(str(tmp_path)) == quotas


def test_every_pool_of_a_command_keeps_to_it():
    script = """
import sys, gpu_hcp_kernels.threads as threads
threads.cpu_quotas, sys.argv = lambda: (1,), ["gpu-hcp", "info", "--device", "cpu"]
from gpu_hcp.cli import main
main()
import threadpoolctl, torch
print({threads.thread_count(), torch.get_num_threads(), *(p["num_threads"] for p in threadpoolctl.threadpool_info())})
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).splitlines()[-1] == b"{1}"


@pytest.mark.parametrize(("quotas", "expected"), [((), 6), ((8,), 6), ((8, 3), 3)])
def test_inside_a_program_torch_is_only_held_to_a_quota(quotas, expected, monkeypatch):
    threads = [6]
    monkeypatch.setattr(thread_budget, "cpu_quotas", lambda: quotas)
    monkeypatch.setattr("torch.get_num_threads", lambda: threads[-1])
    monkeypatch.setattr("torch.set_num_threads", threads.append)
    Pictures.on("cpu", np.zeros((1, 8, 8, 3), np.uint8))
    assert threads[-1] == expected


@pytest.mark.parametrize("budget", [1, 2, 5])
def test_slices_cover_the_work_once_and_an_error_comes_back(budget, monkeypatch):
    monkeypatch.setenv("GPU_HCP_THREADS", str(budget))
    done = []
    threads.run_sliced(lambda start, stop: done.extend(range(start, stop)), 103)
    assert sorted(done) == list(range(103))
    with pytest.raises(IndexError):
        threads.run_sliced(lambda start, stop: done[stop], 103)
