"""Runs each stage on a small, generated input beside its twin. ``core.verdicts`` starts it, in a process of its own."""
