"""Computes the built-in words' text embeddings that the package ships. Run it after changing the words or prompts."""

import os

import numpy as np

from gpu_hcp.backbones.spec import BUILT_IN
from gpu_hcp.tagging import lexicon
from gpu_hcp.tagging.backbone import Backbone


def main() -> None:
    os.environ["GPU_HCP_RUNTIME"] = "torch"  # This runs once, so prefer precision to the 8-bit runtime's speed.
    spec = BUILT_IN["siglip2"]
    embeddings = lexicon.name_embeddings(Backbone(spec, "cpu"), lexicon.everyday_names(), progress=True)
    np.savez(lexicon.SHIPPED, embeddings=embeddings, made_of=lexicon.everyday_digest(spec))
    print(f"wrote {len(embeddings)} embeddings to {lexicon.SHIPPED}")


if __name__ == "__main__":
    main()
