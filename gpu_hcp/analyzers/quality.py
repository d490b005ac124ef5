"""A photo's sharpness, brightness and flags."""

import numpy as np

from gpu_hcp.analyzers.analyzer import Analyzer


def _measured(pixels: np.ndarray) -> dict[str, np.ndarray]:
    grey = pixels.mean(3, dtype=np.float32) / 255
    brightness, sharpness = grey.mean((1, 2)), (10 * abs(np.diff(grey)).mean((1, 2))).clip(0, 1)
    flags = (sharpness < 0.1) + 2 * (brightness < 0.1)
    return {"sharpness": sharpness, "brightness": brightness, "flags": flags.astype(np.uint8)}


QUALITY = Analyzer(
    "quality",
    inputs=("pixels",),
    outputs=("sharpness", "brightness", "flags"),
    compute=_measured,
    fields={"sharpness": float, "brightness": float},
)
