"""Reports how each stage runs on a device, and what to install to make it faster."""

import torch

from gpu_hcp.backbones.openvino_runtime import float_type
from gpu_hcp.backbones.runtime_choice import uses_openvino
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.backbones.torch_runtime import compute_dtype
from gpu_hcp.core.errors import cause_of
from gpu_hcp.core.kernels import has_cupy, has_gpu_toolkit
from gpu_hcp.core.stages import FUSED_KERNELS, IMAGE_KERNELS, NUMBA_KERNELS, Stage

_CUPY, _NUMBA = tuple(IMAGE_KERNELS.values()), tuple(NUMBA_KERNELS.values())
_NUMBA_ON_CPU_ONLY = Stage.GIST_FILTERS, Stage.VISUAL_WORDS, Stage.EXEMPLAR_TRAINING
_TORCH = Stage.SCORERS, Stage.CONTEXT
_GPU_ONLY = Stage.COPYING, Stage.RESIZING, *FUSED_KERNELS, Stage.SKETCHES, Stage.GRAPHS
_FLOATS = {"bf16": "bfloat16", "f32": "float32"}


def preset_runtime(device: str) -> str:
    """Return the runtime that the presets use on a device: ``openvino`` or ``torch``."""
    return "openvino" if uses_openvino(PRESETS["balanced"], device) and not openvino_problem() else "torch"


def openvino_problem() -> str | None:
    """Return why OpenVINO cannot start, or None if it can."""
    try:
        float_type()
    except Exception as error:  # A native library fails in many ways.
        return cause_of(error)
    return None


def stages_on(device: str) -> list[Stage]:
    """Return the stages that would run on a device with the packages that are installed."""
    if device != "cpu":
        return list(filter(has_gpu_toolkit, Stage))
    tuned = uses_openvino(PRESETS["balanced"], device)
    return [stage for stage in Stage if stage not in _GPU_ONLY and (tuned or stage is not Stage.PRESETS)]


def stage_paths(device: str) -> dict[str, str]:
    """Describe the implementation that each stage uses on ``device``, which is ``cpu`` or ``cuda:N``."""
    backbone = f"torch in {str(compute_dtype(device)).removeprefix('torch.')} on {device}"
    paths = {"decoding": "Pillow on cpu", "presets": backbone, "backbones": backbone}
    if uses_openvino(PRESETS["balanced"], device):
        if problem := openvino_problem():
            paths["presets"] += f", as OpenVINO cannot start: {problem}"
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
    split = f"plain JPEGs with CuPy on {device}; others with Pillow on cpu"
    paths["decoding"] = split if has_cupy() else f"Pillow on cpu; for the GPU install {extra}"
    paths |= dict.fromkeys(_NUMBA_ON_CPU_ONLY, f"torch on {device}")
    slow = f"torch on {device}; for the fused kernel install {extra}"
    paths |= dict.fromkeys((*_CUPY, *FUSED_KERNELS), f"CuPy on {device}" if has_cupy() else slow)
    slow = f"numba on cpu; for the GPU install {extra}"
    return paths | dict.fromkeys(_NUMBA, f"numba on {device}" if has_gpu_toolkit(Stage.EMD) else slow)
