"""Walks the objects below a URL as a folder is walked, a page of the listing at a time."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.remote import Object, remote_of
from gpu_hcp.io.images.exclusion import HIDDEN, NO_PHOTO, PHOTO_EXTENSIONS, Globs, is_hidden
from gpu_hcp.io.images.shards import is_shard
from gpu_hcp.io.images.source import Source, is_in_memory
from gpu_hcp.io.images.sources import Files, Run


class Page(NamedTuple):
    """In the listing's order. A shard is an ``Object``."""

    runs: list[Run | Object]

    @property
    def shards(self) -> dict[str, Object]:
        return {run.url: run for run in self.runs if isinstance(run, Object)}


def why_passed_over(root: str, path: str, globs: Globs) -> str | None:
    if any(map(is_hidden, path.split("/"))):
        return HIDDEN
    return globs.reason(root, path) if path.lower().endswith((*PHOTO_EXTENSIONS, ".tar")) else NO_PHOTO


def pages_below(
    root: str, globs: Globs, ignore: Callable[[str, str], None], is_taken: Callable[[str], bool]
) -> Iterator[Page]:
    """Raises OSError, perhaps after some pages."""
    prefix = root + "/"
    for listed in remote_of(root).pages(root):
        kept = []
        for each in listed:
            if reason := why_passed_over(root, each.url[len(prefix) :], globs):
                ignore(each.url, reason)
            elif not is_taken(each.url):
                kept.append(each)
        runs: list[Run | Object] = []
        for are_shards, group in groupby(kept, lambda each: is_shard(each.url)):
            objects = list(group)
            paths = [each.url[len(prefix) :] for each in objects]
            if are_shards:
                runs += objects
            elif is_in_memory(root):
                runs += [Source.of_file(prefix + path).below(root) for path in paths]
            else:
                runs.append(Files(prefix, root, "", paths, stamps=np.array([each[1:] for each in objects], np.int64)))
        yield Page(runs)
