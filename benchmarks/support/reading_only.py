"""A stand-in for the data loader's job that reads each photo's bytes and does nothing with them."""

from gpu_hcp.readers.worker_jobs import Report, places_in, read_file


def read_piece(worker, layout, first, sources, options, for_gpu, redirects) -> Report:
    """Report the number of bytes in place of the seconds, so that the caller's ``LoaderSeconds`` sums them."""
    places = places_in(sources, worker.owner, redirects)
    return Report(len(sources), seconds=sum(len(read_file(path, content)) for path, content in places))
