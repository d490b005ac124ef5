"""Which concepts occur together, and what that says about an image's scores. See docs/context.md.

Importing this package and loading a context need neither torch nor numba.
"""

from gpu_hcp.papers.feng_bhanu.context.context import REFINEMENTS, Context, check_refinement
from gpu_hcp.papers.feng_bhanu.context.network import Eta
from gpu_hcp.papers.feng_bhanu.context.walk import WalkSettings

__all__ = ["REFINEMENTS", "Context", "Eta", "WalkSettings", "check_refinement"]
