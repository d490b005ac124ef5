"""The peer on a GPU: a tuned ``DataLoader``, and transformers' SigLIP in bfloat16.

Every core decodes at reduced size, pixels go through pinned memory, and nothing waits for the GPU until the end. It
scores only whole photos, and neither hashes nor stores anything.
"""

from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from gpu_hcp_kernels.threads import thread_count

SIDE = 224


class ResizedPhotos(Dataset):
    def __init__(self, folder: Path) -> None:
        self.files = sorted(map(str, folder.rglob("*.jpg")))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> torch.Tensor:
        with Image.open(self.files[number]) as image:
            image.draft("RGB", (SIDE, SIDE))
            return torch.from_numpy(np.array(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)))


@torch.inference_mode()
def best_words(folder: Path, checkpoint: Path, texts: np.ndarray, device: str, batch_size: int) -> np.ndarray:
    """Return int64 [n, 5]: the rows of ``texts`` [V, d] that best match each photo."""
    loader = DataLoader(
        ResizedPhotos(folder), batch_size, num_workers=thread_count(), pin_memory=device != "cpu", prefetch_factor=2
    )
    batches = iter(loader)  # The workers start while the network loads.
    network = transformers.AutoModel.from_pretrained(checkpoint, dtype=torch.bfloat16).vision_model.to(device)
    words, best = torch.tensor(texts, device=device, dtype=torch.bfloat16), []
    for pixels in batches:
        values = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2).bfloat16() / 127.5 - 1
        best.append((network(pixel_values=values).pooler_output @ words.T).topk(5).indices)
    return torch.cat(best).cpu().numpy()
