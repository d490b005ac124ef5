"""The ``gpu-hcp`` command. Commands import the library only when they run, so that ``--help`` is instant."""

from gpu_hcp.cli.entry import main

__all__ = ["main"]
