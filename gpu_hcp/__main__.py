"""``python -m gpu_hcp`` is the ``gpu-hcp`` command."""

import sys

from gpu_hcp.cli import main

if __name__ == "__main__":
    sys.exit(main())
