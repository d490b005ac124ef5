"""Measures how fast a model tags photos, from files to scores."""

import resource
import sys
import time
from itertools import chain
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.evaluation.bottleneck import bottleneck
from gpu_hcp.model.model import Model
from gpu_hcp.readers import DEFAULT_LOADER, Failure, Finder, LoaderOptions
from gpu_hcp.readers.batch import Rebatcher
from gpu_hcp.readers.loader import LoaderSeconds
from gpu_hcp_kernels.threads import thread_count

WARM_UP_PHOTOS, TAGS = 8, 16
STAGED_PHOTOS = 2048
"""On a GPU, timing the stages prevents their overlap, so they are timed in a second pass over this many photos."""


def measure_speed(
    model: Model, finder: Finder, limit: int | None, started: float, reading: LoaderOptions = DEFAULT_LOADER
) -> tuple[dict[str, Any], list[Failure]]:
    """Return the fields that ``gpu-hcp bench`` prints, and the photos that failed.

    ``started`` is the value of ``time.perf_counter`` before the model was loaded.
    """
    sources, limit = Rebatcher(finder.runs()), limit or sys.maxsize
    first = list(sources.take(min(limit, STAGED_PHOTOS)).sources)
    pipeline, on_cpu = model.pipeline, model.device == "cpu"
    quiet = reading._replace(progress=False)
    list(model.score_batches(first[: WARM_UP_PHOTOS if on_cpu else None], quiet, best=TAGS))
    startup = time.perf_counter() - started

    pipeline.stage_seconds = {} if on_cpu else None
    count, pixels, decoded_on_gpu, failures = 0, 0, 0, []
    loading, cpu_started = LoaderSeconds(), time.process_time()
    reading = reading._replace(seconds=loading)
    for batch in model.score_batches(chain(first, sources.parts(limit - len(first))), reading, best=TAGS):
        count += len(batch)
        pixels += int(batch.dimensions.prod(1, dtype=int).sum())
        decoded_on_gpu += int((batch.file_span[:, 1] > 0).sum())
        failures += batch.failures()
    seconds, cpu_seconds = time.perf_counter() - started - startup, time.process_time() - cpu_started
    if not count:
        cause = f"{failures[0][0]}: {failures[0][1]}" if failures else "there is none"
        raise InputError(f"no photo could be read ({cause}). Give photos to measure with")
    staged = count
    if not on_cpu:
        pipeline.stage_seconds = {}
        staged = sum(len(batch) for batch in model.score_batches(first, quiet, best=TAGS))
    stages, pipeline.stage_seconds = pipeline.stage_seconds or {}, None
    stages = {name: value * count / max(staged, 1) for name, value in stages.items()}
    model_seconds = sum(value for name, value in stages.items() if name != "decode")
    # On a CPU, the workers may have taken some of the model's cores. On a GPU, the second pass waits after each stage.
    model_seconds = min(model_seconds, cpu_seconds / thread_count() if on_cpu else seconds)

    runtime = getattr(pipeline.extractor, "runtime", None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "images": count,
        "failed": len(failures),
        "images_per_second": count / seconds,
        "seconds": seconds,
        "startup_seconds": startup,
        "stage_seconds": stages,
        "peak_memory_bytes": peak,
        "peak_device_memory_bytes": None if on_cpu else sys.modules["torch"].cuda.max_memory_allocated(model.device),
        "device": model.device,
        "decoded_on_device": None if on_cpu else decoded_on_gpu / count,
        "threads": thread_count(),
        "runtime": runtime.name if runtime else None,
        "dtype": runtime.dtype if runtime else "float32",
        "megapixels": pixels / count / 1e6,
        **bottleneck(count, loading, model_seconds, reading.workers or thread_count(), model),
    }, failures
