"""Worker jobs that look at files without decoding them, to tell whether their rows in an index can be kept."""

import io
from typing import NamedTuple

from gpu_hcp.metadata.description import read_capture
from gpu_hcp.readers.containers import reader_of
from gpu_hcp.readers.describing import StampedDescription, Surroundings, describe_photo, surroundings_of
from gpu_hcp.readers.hashes import FileHashes, hashes_of
from gpu_hcp.readers.sources import Source, Sources
from gpu_hcp.readers.worker_jobs import places_in, read_file
from gpu_hcp.workers import WorkerContext


class Examined(NamedTuple):
    """What a file holds, apart from its pixels."""

    hashes: FileHashes
    description: StampedDescription


def hash_files(worker: WorkerContext, sources: Sources) -> list[Examined | None]:
    """Read, hash and describe each source. The result is None for one that cannot be read."""
    results: list[Examined | None] = [None] * len(sources)
    photos = zip(places_in(sources, worker.owner), surroundings_of(sources), strict=True)
    for row, ((path, content), surroundings) in enumerate(photos):
        if path is not None and row not in worker.losses:
            worker.mark[0] = row
            try:
                data = bytes(read_file(path, content))
                results[row] = Examined(
                    hashes_of(data), describe_photo(surroundings, read_capture(io.BytesIO(data)), data)
                )
            except Exception:  # Decoding will hit the same error, and report it.
                continue
    return results


def describe_files(worker: WorkerContext, sources: Sources) -> list[StampedDescription | None]:
    """Describe local photos and shots from their files' headers alone. None stands for one that cannot be read."""
    results: list[StampedDescription | None] = [None] * len(sources)
    for row, (source, surroundings) in enumerate(zip(sources, surroundings_of(sources), strict=True)):
        if row not in worker.losses:
            worker.mark[0] = row
            try:
                results[row] = _from_header(source, surroundings)
            except Exception:  # Decoding will hit the same error, and report it.
                continue
    return results


def _from_header(source: Source, surroundings: Surroundings) -> StampedDescription:
    if source.member:
        from gpu_hcp.decode.video.capture import video_capture

        with reader_of(source.member.shard).open(source.member.shard)[0] as video:
            return describe_photo(surroundings, video_capture(video), None)
    with open(source.location, "rb") as stream:
        capture = read_capture(stream)
        stream.seek(0)
        return describe_photo(surroundings, capture, stream)
