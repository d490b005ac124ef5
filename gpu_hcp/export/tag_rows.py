"""Lays out blocks of photos as the rows of a CSV or Parquet table, which has a row for each tag."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_hcp.search.photo_columns import PhotoBlock


class TagRows(NamedTuple):
    """Some rows of the table. A photo with no tags has one row, whose rank, concept and score are null."""

    photo: pa.Array
    """The position of each row's photo in its block."""
    rank: pa.Array
    concept: pa.Array
    """Positions in the model's list."""
    score: pa.Array


def tag_rows(block: PhotoBlock, at_once: int) -> Iterator[TagRows]:
    """Yield the block's rows, up to ``at_once`` at a time, which bounds the memory that their repeated fields take."""
    concepts, scores, offsets = block.tags_or_empty()
    counts = np.diff(offsets)
    lengths = counts.clip(min=1)
    photos = np.repeat(np.arange(len(counts), dtype=np.int32), lengths)
    places = np.arange(len(photos), dtype=np.int32) - np.repeat(lengths.cumsum(dtype=np.int32) - lengths, lengths)
    if counts.all():
        columns = [pa.array(column) for column in (photos, places + 1, concepts, scores)]
    else:
        untagged = counts[photos] == 0
        tags = pa.array(offsets[photos] + places, mask=untagged)
        columns = [pa.array(photos), pa.array(places + 1, mask=untagged)]
        columns += [pa.array(concepts).take(tags), pa.array(scores).take(tags)]
    for start in range(0, len(photos), at_once):
        yield TagRows(*(column.slice(start, at_once) for column in columns))
