"""The ``Model`` class, its file format, and the pipeline that runs it."""
