"""Describes what an index holds, what is wrong with it, and how it differs from another. See docs/report.md."""
