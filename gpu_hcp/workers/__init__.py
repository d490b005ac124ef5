"""Child processes that list, read and decode. Each has Python's lock to itself, and dies alone."""

from gpu_hcp.workers.pool import Job, WorkerPool
from gpu_hcp.workers.worker import Loss, WorkerContext

__all__ = ["Job", "Loss", "WorkerContext", "WorkerPool"]
