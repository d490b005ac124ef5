"""Sets the feed up for a device: the batch size, the workers, and what the card decodes itself."""

from collections.abc import Generator, Iterable

import numpy as np

from gpu_hcp.core.kernels import place_of
from gpu_hcp.core.stages import CARD_DECODING
from gpu_hcp.io.images import Batch, Card, DecodeOptions, Reading, Run, read_batches
from gpu_hcp.io.images.pixels import BILINEAR
from gpu_hcp.io.images.routing import fixed_share
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.extractor import Extractor
from gpu_hcp_kernels.resize import FILTERS
from gpu_hcp_kernels.threads import thread_count

CPU_BATCH = 32
CPU_PHOTOS_A_THREAD = 4
GPU_BATCHES = (16, 512)
GPU_BYTES_PER_PHOTO = 64 << 20
"""A generous guess at a photo's working memory. If it is too low, the batch is halved."""


def batch_size_on(device: str) -> int:
    if device == "cpu":
        return max(CPU_BATCH, CPU_PHOTOS_A_THREAD * thread_count())
    import torch

    fitting = torch.cuda.mem_get_info(device)[0] // GPU_BYTES_PER_PHOTO
    return int(np.clip(fitting // 16 * 16, *GPU_BATCHES))


def photo_batches(
    inputs: Iterable[Run | Batch], options: DecodeOptions, device: str, reading: Reading
) -> Generator[Batch, None, None]:
    """``read_batches``, with what ``reading`` leaves open chosen to suit ``device``."""
    size = batch_size_on(device) if reading.batch_size is None else reading.batch_size
    workers, card = thread_count() if reading.workers is None else reading.workers, None
    if device != "cpu":
        decodes = options.resample in FILTERS and all(place_of(stage, device) != "cpu" for stage in CARD_DECODING)
        card = Card(device, fixed_share() if decodes else 0.0, reading.wary)
    return read_batches(inputs, options, size, workers, card)


def filter_of(extractor: Extractor) -> int:
    return extractor.spec.resample if isinstance(extractor, Backbone) else BILINEAR
