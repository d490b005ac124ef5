"""Reads one photo's bytes, and says in a user's words why that, or decoding them, failed."""

import os
import re
import signal
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from operator import itemgetter

from gpu_hcp.core.children import cause_of_exit
from gpu_hcp.core.errors import InputError, PassingError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.urls import is_url
from gpu_hcp.io.images.decoder import open_header
from gpu_hcp.io.images.hashes import FileHashes, hashes_of
from gpu_hcp.io.images.photo import Problem
from gpu_hcp.io.images.quiet import quietly
from gpu_hcp.io.images.remote_files import UNKNOWN_SIZE, Fetch, Place, fetched_ahead
from gpu_hcp.io.images.shards import Member
from gpu_hcp.io.images.sources import Files, Run, Sources
from gpu_hcp.io.store import Entry, Store
from gpu_hcp.io.workers import Loss, Seat

MAX_FILE_BYTES = 1 << 30
# A larger file shows its header before it is read whole.
_LARGE_FILE_BYTES = 1 << 25
_NO_ROOM = memoryview(b"")
_OWN_DESCRIPTORS = re.compile(r"^/(?:dev|proc/self)/fd/|^/dev/stdin$")
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def places_in(sources: Sources, owner: int) -> Iterator[Place]:
    """Each one's path, or None if it has no file to read. Objects are fetched meanwhile."""
    places = chain.from_iterable(_places(run, owner) for run in sources.runs)
    if any(is_url(run.root) for run in sources.runs):
        return fetched_ahead(places, MAX_FILE_BYTES)
    return map(itemgetter(0, 1), places)


def _places(run: Run, owner: int) -> Iterable[tuple[str | None, Member | Fetch | None, int]]:
    """With their sizes. Paths that mean ``owner``'s descriptors go on doing so."""
    if isinstance(run, Files):
        paths = map((os.path.join(run.root, "") + run.folder).__add__, run.names)
        if run.members:
            return zip(
                paths, map(run.members.one, range(len(run)), run.names), run.members.places[:, 1].tolist(), strict=True
            )
        return zip(
            paths, repeat(None), repeat(UNKNOWN_SIZE) if run.stamps is None else run.stamps[:, 0].tolist(), strict=False
        )
    if run.root is None or run.error is not None:
        return [(None, None, 0)]
    if run.content is not None:
        return [(run.location, Fetch(len(run.content), run.content), 0)]
    own = _OWN_DESCRIPTORS.sub(lambda met: f"/proc/{owner}/fd/" + "0" * ("stdin" in met[0]), run.location)
    return [(own, run.member, run.member.size if run.member else UNKNOWN_SIZE)]


def read_file(path: str, member: Member | Fetch | None, room: memoryview = _NO_ROOM) -> bytes | memoryview:
    """If the file fits, the result is the start of ``room``."""
    if member or is_url(path):
        _check_size(member.size if member else 1)
        _check_size(len(data := member.read() if member else remote_of(path).read(path)))
        if len(data) >= len(room):
            return data
        room[: len(data)] = data
        return room[: len(data)]
    if room and (fitted := Store.read_into(path, room)):
        return room[:fitted]
    if "\0" in path:
        raise InputError("no such file")
    if (size := Store.size(path)) is None:
        raise InputError("not a regular file")
    _check_size(size)
    if size > _LARGE_FILE_BYTES:
        with open(path, "rb") as stream, quietly:
            open_header(stream)
    return Store.read(path, size)


def hash_files(seat: Seat, sources: Sources) -> list[FileHashes | None]:
    """A worker's job. None for a file that cannot be read."""
    found: list[FileHashes | None] = [None] * len(sources)
    for row, (path, member) in enumerate(places_in(sources, seat.owner)):
        if path is not None and row not in seat.losses:
            seat.mark[0] = row
            try:
                found[row] = hashes_of(read_file(path, member))
            except Exception:  # Decoding will meet it again, and name it.
                continue
    return found


def problem_of(error: Exception, path: str = "") -> Problem:
    """Of all OSErrors, only the system's have a number, and those may pass."""
    passing = isinstance(error, PassingError | MemoryError) or (isinstance(error, OSError) and error.errno is not None)
    if isinstance(error, FileNotFoundError):
        dangling = not is_url(path) and Store.entry(path) is Entry.DANGLING
        return Problem("a link to a file that does not exist" if dangling else "no such file", passing)
    return Problem(_reason(error), passing)


def problem_of_loss(loss: Loss, decoding: bool) -> Problem:
    """The file is to blame only if it was being decoded, and nobody ended the worker, as when memory runs out."""
    if loss.seconds is not None:
        return Problem(
            f"{'the decoder' if decoding else 'reading'} did not finish within {loss.seconds:g} seconds", not decoding
        )
    if decoding and -loss.code not in _FROM_OUTSIDE:
        return Problem(f"the decoder crashed on it ({cause_of_exit(loss.code)})")
    return Problem(f"the worker that read it was ended ({cause_of_exit(loss.code)})", True)


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot read the file: {error.strerror}"
    if isinstance(error, MemoryError):
        return "not enough memory to decode it"
    detail = " ".join(str(error).split()) or type(error).__name__
    if re.search("truncated|unexpected end of file", detail, re.IGNORECASE):
        return "the file is truncated"
    return f"damaged or unsupported image: {detail}"


def _check_size(size: int) -> None:
    if size == 0:
        raise InputError("the file is empty")
    if size > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB; save a smaller copy")
