"""Reduces each word's softmax probabilities over a photo's patches, without storing the logits.

``evidence_of_codes(word_logits, coefficients, background)`` takes float32 [n, r, t] and [n, C, r], whose product is the
logits [n, C, t] of C patches and t words. The softmax of a patch is normalised over the first ``background`` words. It
returns float32 [n, 3, t]: each word's highest probability, its second highest, and the sum of them all.
"""
