"""Writes Parquet tables of photos."""

import os

import pyarrow as pa
import pyarrow.parquet as pq


def write_table(path, rows_per_group=None, options=None, /, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=rows_per_group, **options or {})
    return path


def hugging_face():
    """The ``datasets`` library, kept off the network."""
    os.environ.update(HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
    import datasets

    return datasets
