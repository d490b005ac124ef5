"""Checks that the Huffman-coded data of a sequential JPEG holds exactly its image, without decoding any pixel.

``lookup_tables(tables)`` takes uint8 [8, 272]: the four DC and then the four AC Huffman tables, each as 16 counts and
then its symbols. Their codes must fit in 16 bits. It returns the ``codes`` and ``skips`` for
``end_of_scan(data, codes, skips, blocks, units, interval)``, which also takes:

- ``data``, uint8: the file from the scan's first coded byte on;
- ``blocks``, int64 [b, 2]: the rows of ``tables`` for each block of a minimum coded unit (MCU), DC first;
- ``units``, the number of MCUs, and ``interval``, the number of them between restart markers.

That returns the position after the end marker, or 0 if the data is too short or long, or has a wrong code or marker.
"""
