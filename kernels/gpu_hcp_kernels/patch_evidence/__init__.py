"""Reduces each word's softmax probabilities over a photo's patches.

The logits [n, C, t] are those of C patches and t words, and a patch's softmax is normalised over the first
``background`` words. Both functions return float32 [n, 3, t]: each word's highest probability, its second highest, and
the sum of them all.

- On the CPU, ``evidence_of_codes(word_logits, coefficients, background)`` takes float32 [n, r, t] and [n, C, r], whose
  product is the logits. It never stores those.
- On a GPU, ``evidence_of_patches(texts, patches, background)`` takes bfloat16 [t, d] and [n, C, d].
"""
