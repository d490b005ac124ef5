"""Scores photos with Ray Data. Each actor holds a model and writes its jobs' segments, and only the driver commits.

Jobs wait as files in the index's folder, which every node can reach, so the driver's memory does not grow with them.
"""

import json
import logging
import os
import platform
import signal
import sys
import threading
import uuid
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np

from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import DeviceError, GpuHcpError, StorageError, UsageError
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.thread_budget import limit_library_threads
from gpu_hcp.core.urls import is_url
from gpu_hcp.index import compaction
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.copies import SeenContent
from gpu_hcp.index.executor import Done, LocalExecutor
from gpu_hcp.index.manifest import Manifest, SegmentEntry
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import write_rows
from gpu_hcp.model.model import Model
from gpu_hcp.readers import Batch, Files, LoaderOptions, Problem, Run, Source, Sources
from gpu_hcp.readers.batch import Rebatcher
from gpu_hcp.readers.containers import Member, Members
from gpu_hcp.readers.describing import keyword_column
from gpu_hcp.readers.reader import Item
from gpu_hcp.readers.worker_jobs import FACTS

ACTOR_CPUS = 4
"""The CPU count of an actor without a GPU. Each actor holds a model, so one per CPU would take too much memory."""
JOB_PHOTOS = {"gpu": 65_536, "cpu": 2048, "cpu backbone": 96}
"""The most photos in a job. That is some seconds of one actor's work, which is what a crash loses."""
MIN_JOB_PHOTOS = 8
_COPY = np.dtype([("input_position", "<i8"), *FACTS.descr])
"""What an actor reports about each file that it set aside as a copy."""


def check_ray(device: str) -> None:
    """Raise UsageError if Ray is not installed, or cannot be used with this device."""
    if not find_spec("ray"):
        raise UsageError("--executor ray needs Ray: install gpu-hcp[ray]")
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError("with Ray the device is auto, cpu or cuda. Choose GPUs with CUDA_VISIBLE_DEVICES")


@dataclass
class RayExecutor:
    """Runs the model on the Ray cluster at ``address``, or on a local one if that is None."""

    folder: Path
    model: Model
    device: str
    """The requested device, until a worker has reported the one that it ran on."""
    reading: LoaderOptions
    address: str | None
    total: int
    """The approximate number of files, so that even a small run is spread over all actors."""

    def run(self, tasks: Iterator[Batch], seen: SeenContent | None) -> Generator[Done, None, None]:
        """Write all tasks as jobs, run them, and yield each job's result as it arrives.

        Each actor adds to its own copy of ``seen``, so new content can be scored once on each actor.
        """
        with _connected(self.address) as ray:
            actors, cpus, gpus = self._actors([node["Resources"] for node in ray.nodes() if node["Alive"]])
            device = self.device if gpus else "cpu"
            reported: set[str] = set()
            kind = "gpu" if gpus else "cpu backbone" if self.model.record.has_backbone else "cpu"
            size = min(JOB_PHOTOS[kind], max(MIN_JOB_PHOTOS, -(-self.total // actors)))
            jobs = set(self._write_jobs(tasks, size))
            results = ray.data.from_items([{"job": job} for job in jobs], override_num_blocks=len(jobs)).map_batches(
                _Worker,
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(size=min(actors, len(jobs)), max_tasks_in_flight_per_actor=1),
                fn_constructor_args=(str(self.folder), device, cpus, self.reading, seen),
                num_cpus=cpus,
                num_gpus=gpus,
            )
            for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
                for job, text in zip(batch["job"], batch["result"], strict=True):
                    if job in jobs:  # Ray may run a job twice.
                        jobs.remove(job)
                        yield self._finished(self.folder / job, json.loads(text), reported)

    def _actors(self, nodes: list[dict[str, float]]) -> tuple[int, int, int]:
        """Return the number of actors, and the CPUs and the GPUs of each, from the nodes' resources."""
        gpu_nodes = [(int(node["GPU"]), int(node.get("CPU", 0))) for node in nodes if node.get("GPU")]
        if gpu_nodes and self.device != "cpu":
            return sum(gpus for gpus, _ in gpu_nodes), min(cpus // gpus for gpus, cpus in gpu_nodes), 1
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        if self.device == "cuda" or not cores:
            lacking = "GPU" if cores else "CPU"
            raise DeviceError(f"the Ray cluster has no {lacking}. Start a node that has one, or change --device")
        actor_cpus = min(ACTOR_CPUS, *cores)
        return sum(count // actor_cpus for count in cores), actor_cpus, 0

    def _write_jobs(self, tasks: Iterator[Batch], size: int) -> Iterator[str]:
        """Write the tasks to files of ``size`` photos each, and yield the files' names."""
        rebatcher = Rebatcher(tasks)
        while len(batch := rebatcher.take(size)):
            path = self.folder / f"work-{uuid.uuid4().hex}.json"
            try:
                path.write_text(_job_text(batch))
            except OSError as error:
                raise StorageError(f"cannot write {path}: {error.strerror}") from error
            yield path.name

    def _finished(self, job: Path, result: dict[str, Any], reported: set[str]) -> Done:
        """Turn a worker's result into a ``Done``, log warnings that are not yet ``reported``, and delete the job."""
        for note in sorted(set(result["notes"]) - reported):
            reported.add(note)
            logging.getLogger("gpu_hcp").warning("%s", note)
        if "error" in result:
            raise GpuHcpError(f"a Ray worker stopped: {result['error']}")
        self.device, tasks = result["device"], _read_job(job)
        job.unlink()
        job.with_suffix(".begun").unlink(missing_ok=True)
        problems = {position: Problem(*problem) for position, problem in result["problems"]}
        batch, copies = tasks.with_failures(problems), np.frombuffer(bytes.fromhex(result["copies"]), _COPY)
        batch = batch.with_copies(np.isin(np.flatnonzero(batch.succeeded), copies["input_position"]))
        if batch.copies:
            facts = {name: copies[name].copy() for name in FACTS.names or ()}
            facts["keywords"] = keyword_column(len(copies), dict(enumerate(map(tuple, result["keywords_of_copies"]))))
            batch = replace(batch, copies=batch.copies.with_columns(facts))
        return Done(batch, list(map(SegmentEntry.from_fields, result["entries"])))


class _Worker:
    """A Ray actor, which takes the names of jobs and returns their results as JSON."""

    def __init__(self, folder: str, device: str, cpus: int, reading: LoaderOptions, seen: SeenContent | None) -> None:
        os.environ["GPU_HCP_THREADS"] = str(max(1, cpus))
        limit_library_threads()
        self._folder, self._device, self._reading = Path(folder), device, reading
        self._seen = deepcopy(seen)  # Ray hands over arrays that cannot be written to.
        self._name = platform.node()
        if device != "cpu":
            self._name += f", GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}"
        self._log = BufferingHandler(sys.maxsize)
        logging.getLogger("gpu_hcp").addHandler(self._log)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            "job": batch["job"],
            "result": np.array([json.dumps(self._attempt(job)) for job in batch["job"]]),
        }

    def _attempt(self, job: str) -> dict[str, Any]:
        """Run a job, and return its result or error with the worker's warnings, as nobody reads a worker's log."""
        try:
            result = self._run_job(self._folder / job)
        except DeviceError as error:
            result = {"error": f"{self._name}: {error}"}
        except (GpuHcpError, OSError) as error:
            result = {
                "error": f"{error}. Every node needs the index, and any photos on disks, under the driver's paths"
            }
        messages = (record.getMessage().removeprefix("gpu-hcp: ") for record in self._log.buffer)
        return result | {"notes": [f"gpu-hcp: {self._name}: {message}" for message in messages]}

    def _run_job(self, job: Path) -> dict[str, Any]:
        """Score a job's photos and write their segments. Return the segments' entries, and what else was found."""
        executor, manifest = self._loaded
        tasks, begun = _read_job(job), job.with_suffix(".begun")
        # A node that lacks the mount would record every photo as failed.
        on_disks = np.repeat([not is_url(run.root) for run in tasks.sources.runs], np.diff(tasks.sources.starts))
        present = tasks.sources.where((tasks.stamp[:, 0] > 0) & on_disks)
        if len(present) and all(
            Store.entry(s.member.shard if s.member else s.location) is not Entry.FILE for s in present
        ):
            raise StorageError(f"this node has no {present[0].location}")
        # Ray gives a dead actor's job to another, which one of its files might kill too.
        suspects = len(tasks) if begun.exists() else 0
        begun.touch()
        problems, copies, count = list[tuple[int, Problem]](), bytearray(), 0
        keywords: list[tuple[str, ...]] = []

        def new_rows() -> Iterator[Rows]:
            nonlocal count
            for done in executor.score([tasks], suspects, self._seen):
                problems.extend((count + position, problem) for position, problem in done.batch.problems.items())
                if aside := done.batch.copies:
                    facts = (aside.columns[name] for name in FACTS.names or ())
                    copies.extend(np.rec.fromarrays([count + aside.input_position, *facts], _COPY).tobytes())
                    keywords.extend(aside.keywords)
                count += done.batch.input_count
                yield from (rows for rows in done.new if isinstance(rows, Rows))

        with ThreadPoolExecutor(1) as disk:
            groups = compaction.segment_sized_groups(new_rows(), len)
            written = [disk.submit(write_rows, self._folder, group, manifest) for group in groups]
        entries = [entry.fields() for future in written for entry in future.result()]
        device = executor.device.partition(":")[0]
        about_copies = {"copies": copies.hex(), "keywords_of_copies": keywords}
        return {"entries": entries, "problems": problems, "device": device, **about_copies}

    @cached_property
    def _loaded(self) -> tuple[LocalExecutor, Manifest]:
        """The executor and the index's manifest, which are loaded for the first job."""
        snapshot = Snapshot.latest(self._folder)
        model = Model.from_bytes(snapshot.model_bytes(), snapshot.manifest.model.name, self._device)
        if self._device != "cpu" and resolve_device(self._device) == "cpu":
            logging.getLogger("gpu_hcp").warning("torch sees no GPU, so it runs on the CPU")
        return LocalExecutor(self._folder, model, snapshot.manifest.regions, self._reading), snapshot.manifest


def _job_text(batch: Batch) -> str:
    """Return a batch of integer columns as JSON, which unlike a pickle is safe to read from a shared folder."""
    columns = {name: column.tolist() for name, column in batch.columns.items()}
    return json.dumps({"runs": list(map(_run_fields, batch.sources.runs)), "columns": columns})


def _read_job(job: Path) -> Batch:
    fields = json.loads(job.read_text())
    columns = {name: np.array(values, np.int64) for name, values in fields["columns"].items()}
    return Batch(Sources(map(_run_from, fields["runs"])), columns)


def _run_fields(run: Run) -> list[Any]:
    """Return a run of sources as a JSON list. For a single ``Source``, the first item is None."""
    if isinstance(run, Source):
        return [None, run.name, run.root, run.path, run.error, run.member, run.sidecars]
    members = [run.members.shard, run.members.shard_version, run.members.places.tolist()] if run.members else None
    stamps = None if run.stamps is None else run.stamps.tolist()
    return [run.names, run.spelled, run.root, run.folder, members, stamps, run.sidecars]


def _run_from(fields: list[Any]) -> Run:
    """Rebuild a run of sources from its ``_run_fields``."""
    names, spelled, root, path, *rest = fields
    if names is None:
        error, member, sidecars = rest
        member = Member(member[0], member[1], Item(*member[2])) if member else None
        return Source(spelled, root, path, error=error, member=member, sidecars=tuple(sidecars))
    members, stamps, sidecars = rest
    return Files(
        spelled,
        root,
        path,
        names,
        Members(members[0], members[1], np.array(members[2], np.int64)) if members else None,
        None if stamps is None else np.array(stamps, np.int64),
        {name: tuple(beside) for name, beside in sidecars.items()} if sidecars else None,
    )


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    """Yield the ``ray`` module, after joining the cluster or starting one on loopback.

    If the program is connected already, that connection is used and stays open.
    """
    # Ray would report usage, and find this machine's address by routing to an outside one.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            _start(ray, address)
        yield ray
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise GpuHcpError(f"Ray failed: {cause}. Finished work is kept, and the same command resumes") from error
    finally:
        if owns_connection:
            ray.shutdown()


def _start(ray: Any, address: str | None) -> None:
    """Initialise Ray quietly, and keep this program's handler of SIGTERM."""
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
