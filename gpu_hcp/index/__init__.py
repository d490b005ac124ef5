"""The index on disk: its files and its updates. docs/index-format.md gives the format."""
