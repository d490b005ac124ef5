"""Duplicate detection among the photos of an index.

``finding`` is the entry point, ``options`` holds its options, and ``pipeline`` runs these steps:

1. Propose candidates from the index (``candidates``). ``forest`` finds the nearest neighbours among the sketches, which
   are small DCT signatures, and ``comparing`` measures their distances. ``similar`` adds bursts and mirrored or rotated
   photos.

2. Check that each file is unchanged (``files``, ``inspection``), and list what it holds besides pixels (``metadata``,
   ``attachments``, ``companions``, ``table_rows``).

3. Compare candidates pixel by pixel (``matches``, ``confirming``), using ``alignment``, ``margins``, ``tones``,
   ``differences`` and ``quality``.

4. Group the confirmed copies (``grouping``), and decide which files to keep (``keeping``).

Steps 2 and 3 read the files in worker processes (``workers``). ``videos`` does steps 1 and 2 for video files, which
match only by equal bytes.

``leaks`` compares two indexes instead. ``crossing`` proposes its pairs, with ``views`` for padded and cropped photos,
and ``likeness`` confirms those that are no exact copies.
"""
