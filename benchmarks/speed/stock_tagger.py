"""The peer on a CPU: a batched script that follows transformers' documentation, and scores only whole photos.

``stock_tagger.py FOLDER DTYPE NAME REVISION TEXTS.npy`` prints, for each photo, the five best rows of the given text
embeddings.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

BATCH = 16


@torch.inference_mode()
def main(folder: str, dtype: str, name: str, revision: str, texts: str) -> None:
    processor = AutoImageProcessor.from_pretrained(name, revision=revision, local_files_only=True)
    network = AutoModel.from_pretrained(name, revision=revision, local_files_only=True, dtype=getattr(torch, dtype))
    paths, words = sorted(Path(folder).rglob("*.jpg")), torch.from_numpy(np.load(texts)).float()
    for start in range(0, len(paths), BATCH):
        photos = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        embeddings = network.get_image_features(**processor(photos, return_tensors="pt").to(network.dtype))
        print(*(embeddings.pooler_output.float() @ words.T).topk(5).indices.tolist(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
