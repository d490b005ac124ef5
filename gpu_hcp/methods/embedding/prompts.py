"""Concepts as text embeddings. A list takes half a minute on a small CPU, so each is kept in a cache."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core.errors import StorageError
from gpu_hcp.io.files import replacing
from gpu_hcp.methods.extractor import Embedder

PROMPT = "a photo of {}."
_CHECKSUM_BYTES = 32


def concept_embeddings(embedder: Embedder, concepts: Sequence[str]) -> Tensor:
    """float16 [V, d] on the CPU."""
    prompts = [PROMPT.format(concept) for concept in concepts]
    name = hashlib.sha256(json.dumps([embedder.space, prompts]).encode()).hexdigest()
    path = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpu-hcp", name).expanduser()
    with suppress(OSError):
        content = path.read_bytes()
        values = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(values).digest() == content[:_CHECKSUM_BYTES]:
            return torch.tensor(np.frombuffer(values, "<f2")).view(len(concepts), -1)
    embeddings = embedder.embed_text(prompts).half().cpu()
    values = embeddings.numpy().tobytes()
    with suppress(OSError, StorageError):  # A read-only home only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as stream:
            stream.write(hashlib.sha256(values).digest() + values)
    return embeddings
