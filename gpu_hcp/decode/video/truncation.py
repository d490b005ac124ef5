"""Notices that a file was cut short, which FFmpeg takes for a shorter video.

MPEG streams and FLV do not state their length, and neither does a Matroska file that was written as a live stream.
"""

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video.container import GuardedFile, Video

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_HEADER_BYTES, _MOST_CHUNKS = 1 << 16, 4096


def check_complete(video: Video) -> None:
    """Raise ``InputError`` if the file is shorter than its header or its index says."""
    if video.format == "mov":
        stated = _end_of_samples(video)
    else:
        read = {"matroska": _matroska_size, "avi": _avi_size, "asf": _asf_size}.get(video.format)
        stated = read(video.file) if read else 0
    if stated > video.file.size:
        raise InputError(f"the video is cut short: the file has {video.file.size:,} of at least {stated:,} bytes")


def _end_of_samples(video: Video) -> int:
    """Return where the last sample of any track ends. FFmpeg's index includes those of a fragmented file."""
    lasts = [track.index_entries[-1] for track in video.container.streams if len(track.index_entries)]
    return max((entry.pos + entry.size for entry in lasts), default=0)


def _matroska_size(file: GuardedFile) -> int:
    """Return the end of the segment. The leading zero bits of its size give that number's width."""
    header = file.read_at(0, 256)
    before, _, rest = header.partition(_MATROSKA_SEGMENT)
    if not rest or not rest[0]:
        return 0
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(rest[:width], "big") & unknown
    return 0 if size == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + size


def _avi_size(file: GuardedFile) -> int:
    """Return the end of the last RIFF chunk. A large file has several."""
    end = 0
    for _ in range(_MOST_CHUNKS):
        header = file.read_at(end + end % 2, 8)
        size = int.from_bytes(header[4:], "little")
        if header[:4] != b"RIFF" or size == 0xFFFFFFFF:
            break
        end += end % 2 + 8 + size
    return end


def _asf_size(file: GuardedFile) -> int:
    """Return the size in the File Properties Object, which is void if the object's broadcast flag is set."""
    fields = file.read_at(0, _HEADER_BYTES).partition(_ASF_FILE_PROPERTIES)[2]
    return int.from_bytes(fields[24:32], "little") if len(fields) > 72 and not fields[72] & 1 else 0
