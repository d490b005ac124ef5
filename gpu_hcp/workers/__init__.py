"""Child processes that list, read and decode. Each has Python's lock to itself, and dies alone."""

from gpu_hcp.workers.pool import Crew, Job
from gpu_hcp.workers.worker import Loss, Seat

__all__ = ["Crew", "Job", "Loss", "Seat"]
