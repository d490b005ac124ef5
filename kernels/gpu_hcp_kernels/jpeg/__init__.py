"""Decodes a batch of sequential JPEG files on a GPU, to the same pixels as libjpeg-turbo, which Pillow uses.

``decode(data, spans, headers, reductions)`` takes:

- ``data``, a uint8 tensor that holds the files;
- ``spans``, int [n, 2]: where each file's scan starts in ``data``, after the scan's header, and where the file ends;
- ``headers``, an array [n] of ``HEADER``;
- ``reductions``, int [n]: 1, 2, 4 or 8, by which the inverse DCT divides each picture's width and height.

It returns the ``Pictures``, and an int32 tensor [n] that is 1 for each file that it refuses. A file is accepted only if
its scan holds exactly its blocks, with valid codes and markers. The pixels of a refused file are undefined.

Four kernels do the work. ``unstuff`` removes the markers and stuffed bytes from the scan, ``synchronise`` finds where
each thread's blocks start, ``decode_blocks`` writes a plane of samples for each component, and ``to_rgb`` upsamples
and converts those.
"""

import numpy as np

COMPONENTS = 3
HUFFMAN_BYTES = 16 + 256
MAX_SCAN_BYTES = 1 << 27
"""The position of a bit in a scan must fit an int32."""
HEADER = np.dtype(
    [
        ("size", "<i4", 2),  # Width and height, as stored.
        ("components", "<i4"),  # 1 for grey, or 3 for YCbCr.
        ("restart_interval", "<i4"),  # In minimum coded units (MCUs), or 0 for none.
        ("sampling", "<i4", (COMPONENTS, 2)),  # Blocks across and down in an MCU. Zeros for a missing component.
        ("quantisation", "<u2", (COMPONENTS, 64)),  # In zigzag order.
        ("huffman", "u1", (2, 2, HUFFMAN_BYTES)),  # For luma and chroma, DC and AC: 16 counts, and then the symbols.
    ]
)
"""What a file's headers say. Its Huffman tables must be valid, and each sampling factor must divide the largest."""
