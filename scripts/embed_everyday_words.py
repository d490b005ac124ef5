"""Makes the built-in words' text embeddings that the package ships. Run it after changing the words or the prompts."""

import os

import numpy as np

from gpu_hcp.methods.embedding import prompts
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.runtimes.spec import BUILT_IN


def main() -> None:
    os.environ["GPU_HCP_RUNTIME"] = "torch"  # They are made once, so they need not be in 8 bits.
    spec = BUILT_IN["siglip2"]
    embeddings = prompts.name_embeddings(Backbone(spec, "cpu"), prompts.everyday_names(), progress=True)
    np.savez(prompts.SHIPPED, embeddings=embeddings, made_of=prompts.everyday_digest(spec))
    print(f"wrote {len(embeddings)} embeddings to {prompts.SHIPPED}")


if __name__ == "__main__":
    main()
