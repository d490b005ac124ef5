"""Decides which files and folders a walk skips, and gives the reason."""

import fnmatch
import os
import re
from collections.abc import Sequence

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.urls import absolute
from gpu_hcp.decode.extensions import PHOTO_EXTENSIONS
from gpu_hcp.decode.extensions import RAW_EXTENSIONS as RAW_EXTENSIONS
from gpu_hcp.readers.containers import CONTAINER_EXTENSIONS

PICKED_EXTENSIONS = (*PHOTO_EXTENSIONS, *CONTAINER_EXTENSIONS)
# Where file servers and operating systems keep thumbnails and deleted files.
SYSTEM_FOLDERS = frozenset(
    {"@eadir", "@recycle", "#recycle", "#snapshot", "$recycle.bin", "__macosx", "lost+found"}
    | {"system volume information"}
)
HIDDEN, NO_PHOTO, OWN_FOLDER = "hidden, or a system folder", "not a photo's extension", "the index's own folder"
VIDEO = "a video, which --videos reads"


def is_hidden(name: str) -> bool:
    """Return whether a file or folder name is hidden, or is that of a system folder."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in SYSTEM_FOLDERS


class Globs:
    """The globs of ``--exclude``.

    Each is matched against the path below the root, starting at any of its folders, and against the full path as a
    shell would match it.
    """

    def __init__(self, globs: Sequence[str]) -> None:
        if not all(isinstance(glob, str) and glob.strip("/") for glob in globs):
            raise UsageError("a pattern to exclude is empty. Give one such as '*.png' or 'thumbnails'")
        self._globs = [(glob, _below_root(glob), _as_path(glob)) for glob in globs]

    def __bool__(self) -> bool:
        return bool(self._globs)

    def reason(self, root: str, path: str) -> str | None:
        """Return why ``path``, relative to ``root``, is excluded, or None.

        A match of its folder or shard counts too.
        """
        for glob, below, whole in self._globs:
            if (below and below.match(path)) or (whole and whole.match(os.path.join(root, path))):
                return f"excluded by {glob}"
        return None


def _below_root(glob: str) -> re.Pattern[str] | None:
    """Compile a relative glob to match from any folder below the root. Return None for an absolute glob."""
    if os.path.isabs(glob):
        return None
    return _compiled(re.sub(r"^(\./|\*+/)+", "", glob), lead="(?s:.*/|.*::)?")


def _as_path(glob: str) -> re.Pattern[str] | None:
    """Compile a glob to match absolute paths, or return None if it is a bare name or starts with a wildcard.

    A leading wildcard could otherwise match the folders above the root.
    """
    if "/" not in glob.rstrip("/") or glob[0] in "*?[":
        return None
    return _compiled(absolute(os.path.expanduser(glob)))


def _compiled(glob: str, lead: str = "") -> re.Pattern[str]:
    glob = glob.rstrip("/")
    forms = {glob, glob.replace("/**/", "/"), glob.removeprefix("./")}
    # A name that holds brackets, as in "Trip [2019]", also matches literally.
    patterns = [
        fnmatch.translate(form + end) for form in forms | {glob.replace("[", "[[]")} for end in ("", "/*", "::*")
    ]
    return re.compile(f"{lead}(?:{'|'.join(patterns)})")
