"""Tells which part of tagging limits its speed, and what would help."""

from typing import Any

from gpu_hcp.core.kernels import has_cupy
from gpu_hcp.model.model import Model
from gpu_hcp.readers.loader import LoaderSeconds
from gpu_hcp_kernels.threads import thread_count

_MORE_READERS = 4
"""A worker that waits for a disk or a server leaves its core idle, so the advice is this many times the workers."""


def bottleneck(count: int, loading: LoaderSeconds, model_seconds: float, workers: int, model: Model) -> dict[str, Any]:
    """Return the fields ``alone_per_second``, ``limited_by`` and ``advice``, for a run over ``count`` photos.

    ``model_seconds`` is the time that the model would have taken with the device to itself.
    """
    seconds = {
        "reading": loading.reading / workers,
        "decoding": max(loading.decoding / min(workers, thread_count()), loading.gpu_decoding),
        "model": model_seconds,
    }
    slowest = max(seconds, key=seconds.__getitem__)
    if slowest == "reading":
        advice = f"Read more files at once with --workers {_MORE_READERS * workers}, or put the photos on a faster disk"
    else:
        advice = _for_decoding(workers, model) if slowest == "decoding" else _for_the_model(model)
    rates = {name: count / each if each else None for name, each in seconds.items()}
    return {"alone_per_second": rates, "limited_by": slowest, "advice": advice}


def _for_decoding(workers: int, model: Model) -> str:
    if workers < thread_count():
        return f"Decode on every core with --workers {thread_count()}"
    if model.device != "cpu" and not has_cupy():
        return "Let the GPU decode JPEG files too: gpu-hcp info says what to install"
    return "Tag smaller JPEG copies, which decode fastest, or add machines with index --executor ray"


def _for_the_model(model: Model) -> str:
    hardware = "a GPU, or more machines" if model.device == "cpu" else "more GPUs"
    scaling = f"{hardware} with index --executor ray"
    if model.spec and model.spec.preset not in (None, "fast"):
        faster = "balanced" if model.spec.preset == "accurate" else "fast"
        return f"Use --preset {faster}, which is quicker and less accurate, or use {scaling}"
    return f"Use {scaling}"
