"""Names photos for people to read."""

import re

from gpu_hcp.export.terminal import printable
from gpu_hcp.readers.containers import SEPARATOR, split_member_path
from gpu_hcp.readers.video import is_video

_SHOT = re.compile(r"t=(\d{1,9})\.\d+")


def caption_of(image: str, end: float | None = None, whole_path: bool = True) -> str:
    """Return a photo's path, or only its folder and name. A shot is named by its video, its start and its ``end``."""
    file, member = split_member_path(image) or (image, "")
    suffix = member and SEPARATOR + member
    if is_video(file) and (shot := _SHOT.fullmatch(member)):
        suffix = f" {_clock(int(shot[1]))}" + (f"\N{EN DASH}{_clock(int(end))}" if end else "")
    return printable((file if whole_path else "/".join(file.split("/")[-2:])) + suffix)


def _clock(seconds: int) -> str:
    """Format a time as a player does: 0:07, 12:07 or 1:02:07."""
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours}:{minutes:02}:{seconds % 60:02}" if hours else f"{minutes}:{seconds % 60:02}"
