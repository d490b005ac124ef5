"""Finds labels that are likely missing or wrong. docs/audit.md describes the method."""
