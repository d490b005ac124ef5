"""Computes the text embeddings by which the package recognises screenshots, documents and drawings."""

import os

import numpy as np

from gpu_hcp.analyzers.non_photos import PROMPTS, SHIPPED
from gpu_hcp.backbones.spec import BUILT_IN, PRESETS
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.text_embeddings import name_embeddings


def main() -> None:
    os.environ["GPU_HCP_RUNTIME"] = "torch"  # This runs once, so prefer precision to the 8-bit runtime's speed.
    prompts = [prompt for group in PROMPTS.values() for prompt in group]
    backbone = Backbone(BUILT_IN["siglip2"], "cpu")
    embeddings = name_embeddings(backbone, [(prompt,) for prompt in prompts], progress=True, prompts=("{}",))
    np.savez(SHIPPED, embeddings=embeddings, prompts=prompts, spaces=[spec.space for spec in PRESETS.values()])
    print(f"wrote {len(prompts)} embeddings to {SHIPPED}")


if __name__ == "__main__":
    main()
