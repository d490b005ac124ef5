"""Says how each stage runs on a device, and what to install where there is a faster way."""

import torch

from gpu_hcp.core.kernels import Toolkit, has_kernels
from gpu_hcp.runtimes.choice import cause_of, is_tuned
from gpu_hcp.runtimes.spec import PRESETS
from gpu_hcp.runtimes.torch_runtime import compute_dtype
from gpu_hcp.runtimes.tuned import float_type

_CUPY = ("mean shift", "edges", "GIST crops", "self-similarity", "SIFT", "pooling")
_NUMBA = ("support counting", "EMD", "Sinkhorn", "search")
_NUMBA_ON_CPU_ONLY = ("GIST filters", "visual words", "exemplar training")
_TORCH = ("scorers", "context")
_FLOATS = {"bf16": "bfloat16", "f32": "float32"}


def preset_runtime(device: str) -> str:
    return "openvino" if is_tuned(PRESETS["balanced"], device) and not tuned_trouble() else "torch"


def tuned_trouble() -> str | None:
    try:
        float_type()
    except Exception as error:  # A native library fails in many ways.
        return cause_of(error)
    return None


def stage_paths(device: str) -> dict[str, str]:
    """For ``cpu`` or ``cuda:N``."""
    backbone = f"torch in {str(compute_dtype(device)).removeprefix('torch.')} on {device}"
    paths = {"decoding": "Pillow on cpu", "presets": backbone, "backbones": backbone}
    if is_tuned(PRESETS["balanced"], device):
        if trouble := tuned_trouble():
            paths["presets"] += f", as OpenVINO cannot start: {trouble}"
        else:
            paths["presets"] = f"OpenVINO in int8 and {_FLOATS[float_type()]} on cpu"
    paths |= dict.fromkeys(_CUPY + _NUMBA_ON_CPU_ONLY + _NUMBA, "numba on cpu")
    paths |= dict.fromkeys(_TORCH, f"torch on {device}")
    extra = f"gpu-hcp[{'cuda12' if str(torch.version.cuda).startswith('12.') else 'cuda13'}]"
    if device == "cpu":
        if not torch.cuda.is_available():
            needed = "an NVIDIA driver" if torch.version.cuda else "a CUDA build of torch"
            paths["for a GPU"] = f"install {needed}, and {extra}"
        return paths
    paths["decoding"] = f"nvJPEG on {device}; other formats with Pillow on cpu"
    paths |= dict.fromkeys(_NUMBA_ON_CPU_ONLY, f"torch on {device}")
    slow = f"torch on {device}; for the fused kernel install {extra}"
    paths |= dict.fromkeys(_CUPY, f"CuPy on {device}" if has_kernels(Toolkit.CUPY, device) else slow)
    slow = f"numba on cpu; for the GPU install {extra}"
    return paths | dict.fromkeys(_NUMBA, f"numba on {device}" if has_kernels(Toolkit.NUMBA, device) else slow)
