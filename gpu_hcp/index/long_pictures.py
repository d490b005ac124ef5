"""Tags very long pictures from their files during a rescore, as a row keeps only the average of their windows."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from gpu_hcp.analyzers.metadata import METADATA
from gpu_hcp.index.batches import batch_for_rows
from gpu_hcp.index.columns import PLACE, Rows, joined
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.tags import KEPT_SCORES, TAG_COLUMNS, tags_of
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import Ranked
from gpu_hcp.readers.container_listings import Listings

_COLUMNS = *PLACE, "dimensions", "content_hash"


class LongPictures:
    """Reads the long pictures of each segment again. ``unread`` counts those whose file is gone or has changed."""

    def __init__(self, model: Model, listings: Listings) -> None:
        self._model, self._listings = model, listings
        self.unread = 0

    def retagged(self, segment: Segment, tags: Rows) -> Rows:
        """Return ``tags``, which has all of the segment's rows, with new ones for the long pictures that were read."""
        if not len(long_rows := self._long_rows(segment)):
            return tags
        parts, order = [tags], np.arange(len(tags))
        for rows, new in self._read_tags(segment, long_rows):
            order[rows] = sum(map(len, parts)) + np.arange(len(rows))
            parts.append(new)
        self.unread += len(long_rows) - sum(map(len, parts[1:]))
        return Rows({name: joined([part.columns[name] for part in parts])[order] for name in TAG_COLUMNS})

    def _long_rows(self, segment: Segment) -> np.ndarray:
        """Return the positions of the live rows that the model would cut into windows."""
        rows = segment.intact_rows(_COLUMNS)
        if not (len(rows) and segment.column_names().issuperset(_COLUMNS)):
            return rows[:0]
        sizes, options = segment.read(["dimensions"], rows).dimensions.tolist(), self._model.record.decode_options
        return rows[[options.windows_of(size) is not None for size in sizes]]

    def _read_tags(self, segment: Segment, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Rows]]:
        """Yield batches of those ``rows`` whose file is as it was indexed, and their tags."""
        stored = segment.read(_COLUMNS, rows)
        with_file = np.flatnonzero([root is not None for root in stored.row_roots()])
        files = batch_for_rows(stored[with_file], self._listings, with_file)
        if not len(files := files[files.stamp[:, 0] > 0]):
            return
        with closing(self._model.score_batches([files], analyzers=(METADATA,), best=KEPT_SCORES)) as batches:
            for batch in batches:
                if len(batch):
                    same = (batch.content_hash == stored.content_hash[batch.old_row]).all(1)
                    yield rows[batch.old_row[same]], tags_of(Ranked.of(batch.columns), self._model.thresholds)[same]
