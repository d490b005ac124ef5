"""The inner loop of a matrix product, for CPU kernels that consume the products without storing them all.

Sixteen vectors are transposed into a panel, one in each SIMD lane, and multiplied with a few rows of a matrix at a
time. Each product is summed in the same order whatever its lane, so it does not depend on the rest of the batch.
"""
