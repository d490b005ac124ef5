"""The HTML pages that commands write, and the local server of ``gpu-hcp serve``."""
