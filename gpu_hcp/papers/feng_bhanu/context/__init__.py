"""Models which concepts occur together, and refines a photo's scores accordingly. See docs/context.md.

V is the number of concepts. Importing this package and loading a context need neither torch nor numba.
"""

from gpu_hcp.papers.feng_bhanu.context.context import REFINEMENTS, Context, check_refinement
from gpu_hcp.papers.feng_bhanu.context.network import Eta
from gpu_hcp.papers.feng_bhanu.context.walk import WalkSettings

__all__ = ["REFINEMENTS", "Context", "Eta", "WalkSettings", "check_refinement"]
