"""Child processes that list, read and decode. Each has its own GIL, and a crash in one does not affect the rest."""

from gpu_hcp.workers.pool import Job, WorkerPool
from gpu_hcp.workers.worker import Loss, WorkerContext

__all__ = ["Job", "Loss", "WorkerContext", "WorkerPool"]
