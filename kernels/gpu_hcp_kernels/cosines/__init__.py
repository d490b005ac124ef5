"""The dot products of one direction with stored float16 embeddings, at the speed of memory.

``dot_products(embeddings, rows, direction)`` takes float16 [n, d] with values from -1 to 1, int64 [m] and float32 [d],
where d is a multiple of 16. It returns float32 [m]. Each subnormal value is read with an error of up to 2⁻¹⁵.
"""
