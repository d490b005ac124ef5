"""The paper's five hand-crafted features: GIST, two kinds of PHOG, self-similarity and SIFT."""
