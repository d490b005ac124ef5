"""Tagging with a pretrained backbone's embeddings: zero-shot scores, linear models and taught concepts.

A SigLIP backbone gives one embedding for the whole photo and one for each patch, both comparable with text embeddings.
A word's log-probability in an embedding is the log-softmax of its scaled cosine, normalised over the built-in words. An
index stores a photo's patch embeddings in a compressed form, the patch code (see ``patch_codes``).

Shapes use n for photos, d for the embedding width, C for a photo's patches, t for texts and V for concepts.
"""
