"""Scores photos on Ray Data: one model an actor, one segment a job. Only the driver commits.

Jobs wait as files in the index's folder, which every node can reach, so the driver's memory stays flat.
"""

import json
import logging
import os
import signal
import threading
import uuid
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from gpu_hcp.core.budget import hold_libraries_to_budget
from gpu_hcp.core.errors import DeviceError, GpuHcpError, StorageError, UsageError
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.executor import Done, LocalExecutor, Problem
from gpu_hcp.index.manifest import Manifest, SegmentEntry
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.survey import Had, Task
from gpu_hcp.index.writer import write_rows
from gpu_hcp.io.images import Reading, Source
from gpu_hcp.io.images.shards import Member
from gpu_hcp.io.store import Entry, Stamp, Store
from gpu_hcp.model.model import Model

ACTOR_CPUS = 4
"""Of a CPU actor. Each holds a copy of the model, so one for every core would take too much memory."""
JOB_PHOTOS = {"gpu": 16_384, "cpu": 2048, "cpu backbone": 96}
"""Some seconds of one actor's work, which is what a crash costs."""
MIN_JOB_PHOTOS = 8


def check_ray(device: str) -> None:
    if not find_spec("ray"):
        raise UsageError("--executor ray needs Ray: install gpu-hcp[ray]")
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError("with Ray the device is auto, cpu or cuda. Choose GPUs with CUDA_VISIBLE_DEVICES")


@dataclass
class RayExecutor:
    folder: Path
    model: Model
    device: str
    """As it was asked for, until the cluster's resources settle it."""
    reading: Reading
    address: str | None
    total: int
    """About how many tasks there will be, so that few are still spread over all actors."""

    def run(self, tasks: Iterator[Task]) -> Generator[Done, None, None]:
        with _connected(self.address) as ray:
            actors, cpus, gpus = self._actors([node["Resources"] for node in ray.nodes() if node["Alive"]])
            self.device = "cuda" if gpus else "cpu"
            kind = "gpu" if gpus else "cpu backbone" if self.model.record.has_backbone else "cpu"
            size = min(JOB_PHOTOS[kind], max(MIN_JOB_PHOTOS, -(-self.total // actors)))
            jobs = set(self._write_jobs(tasks, size))
            results = ray.data.from_items([{"job": job} for job in jobs], override_num_blocks=len(jobs)).map_batches(
                _Worker,
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(size=min(actors, len(jobs))),
                fn_constructor_args=(str(self.folder), self.device, cpus, self.reading),
                num_cpus=cpus,
                num_gpus=gpus,
            )
            for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
                for job, text in zip(batch["job"], batch["result"], strict=True):
                    if job in jobs:  # Ray may run a job twice.
                        jobs.remove(job)
                        yield self._finished(self.folder / job, json.loads(text))

    def _actors(self, nodes: list[dict[str, float]]) -> tuple[int, int, int]:
        """How many, and the CPUs and GPUs of each."""
        cards = [(int(node["GPU"]), int(node.get("CPU", 0))) for node in nodes if node.get("GPU")]
        if cards and self.device != "cpu":
            return sum(gpus for gpus, _ in cards), min(cpus // gpus for gpus, cpus in cards), 1
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        if self.device == "cuda" or not cores:
            lacking = "GPU" if cores else "CPU"
            raise DeviceError(f"the Ray cluster has no {lacking}. Start a node that has one, or change --device")
        each = min(ACTOR_CPUS, *cores)
        return sum(count // each for count in cores), each, 0

    def _write_jobs(self, tasks: Iterator[Task], size: int) -> Iterator[str]:
        while block := list(islice(tasks, size)):
            path = self.folder / f"work-{uuid.uuid4().hex}.json"
            sources = (task.source for task in block)
            fields = [
                ((s.name, s.root, s.path, s.error, s.member), *t[1:]) for s, t in zip(sources, block, strict=True)
            ]
            try:
                path.write_text(json.dumps(fields))
            except OSError as error:
                raise StorageError(f"cannot write {path}: {error.strerror}") from error
            yield path.name

    def _finished(self, job: Path, result: dict[str, Any]) -> Done:
        if "error" in result:
            raise GpuHcpError(f"a Ray worker stopped: {result['error']}")
        problems = (problem and Problem(*problem) for problem in result["problems"])
        outcomes = list(zip(_read_job(job), problems, strict=True))
        job.unlink()
        job.with_suffix(".begun").unlink(missing_ok=True)
        return Done(list(map(SegmentEntry.from_fields, result["entries"])), outcomes)


class _Worker:
    def __init__(self, folder: str, device: str, cpus: int, reading: Reading) -> None:
        os.environ["GPU_HCP_THREADS"] = str(max(1, cpus))
        hold_libraries_to_budget()
        self._folder, self._device, self._reading = Path(folder), device, reading

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            "job": batch["job"],
            "result": np.array([json.dumps(self._attempt(job)) for job in batch["job"]]),
        }

    def _attempt(self, job: str) -> dict[str, Any]:
        try:
            return self._do(self._folder / job)
        except (GpuHcpError, OSError) as error:
            return {"error": f"{error}. Every node needs the index and the photos under the driver's paths"}

    def _do(self, job: Path) -> dict[str, Any]:
        executor, manifest = self._loaded
        tasks, begun = _read_job(job), job.with_suffix(".begun")
        # A node that lacks the mount would record every photo as failed.
        present = [task.source for task in tasks if task.stamp.size > 0]
        if present and not any(Store.entry(s.member.shard if s.member else s.location) is Entry.FILE for s in present):
            raise StorageError(f"this node has no {present[0].location}")
        # Ray gives a dead actor's job to another, which one of its files might kill too.
        suspects = len(tasks) * begun.exists()
        begun.touch()
        done = list(executor.score(tasks, suspects))
        entries = write_rows(
            self._folder, [rows for each in done for rows in each.new if isinstance(rows, Rows)], manifest
        )
        problems = [problem for each in done for _, problem in each.outcomes]
        return {"entries": [entry.fields() for entry in entries], "problems": problems}

    @cached_property
    def _loaded(self) -> tuple[LocalExecutor, Manifest]:
        snapshot = Snapshot.latest(self._folder)
        model = Model.from_bytes(snapshot.model_bytes(), snapshot.manifest.model.name, self._device)
        return LocalExecutor(self._folder, model, snapshot.manifest.regions, self._reading), snapshot.manifest


def _read_job(job: Path) -> list[Task]:
    return [
        Task(Source(name, root, path, None, error, member and Member(*member)), Stamp(*stamp), old, Had(had))
        for (name, root, path, error, member), stamp, old, had in json.loads(job.read_text())
    ]


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    """Joins the cluster, or starts one on loopback. A connection that the program already has is used."""
    # Ray would report usage, and find this machine's address by routing to an outside one.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    own = not ray.is_initialized()
    try:
        if own:
            _start(ray, address)
        yield ray
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise GpuHcpError(f"Ray failed: {cause}. Finished work is kept, and the same command resumes") from error
    finally:
        if own:
            ray.shutdown()


def _start(ray: Any, address: str | None) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    local = {} if address else {"include_dashboard": False}
    try:
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise GpuHcpError(f"cannot {f'join Ray at {address}' if address else 'start Ray'}: {cause}") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's would exit without the last commit.
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
