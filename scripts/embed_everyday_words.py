"""Computes the built-in words' text embeddings that the package ships. Run it after changing the words or prompts."""

import os

import numpy as np

from gpu_hcp.backbones.spec import BUILT_IN
from gpu_hcp.tagging import text_embeddings
from gpu_hcp.tagging.backbone import Backbone


def main() -> None:
    os.environ["GPU_HCP_RUNTIME"] = "torch"  # This runs once, so prefer precision to the 8-bit runtime's speed.
    backbone = Backbone(BUILT_IN["siglip2"], "cpu")
    embeddings = text_embeddings.name_embeddings(backbone, text_embeddings.everyday_names(), progress=True)
    np.savez(text_embeddings.SHIPPED, embeddings=embeddings, made_of=text_embeddings.everyday_digest())
    print(f"wrote {len(embeddings)} embeddings to {text_embeddings.SHIPPED}")


if __name__ == "__main__":
    main()
