"""Checks that the Huffman-coded data of a sequential JPEG holds exactly its image, without decoding any pixel.

``end_of_scan(data, tables, blocks, units, interval)`` takes:

- ``data``, uint8: the file from the scan's first coded byte on;
- ``tables``, uint8 [8, 272]: the four DC and then the four AC Huffman tables, each as 16 counts and then its symbols;
- ``blocks``, int64 [b, 2]: the rows of ``tables`` for each block of a minimum coded unit (MCU), DC first;
- ``units``, the number of MCUs, and ``interval``, the number of them between restart markers.

It returns the position after the end marker, or 0 if the data is cut short, too long, or has an invalid code or marker.
"""
