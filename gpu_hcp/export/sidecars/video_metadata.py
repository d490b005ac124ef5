"""Converts a video's own metadata to the XMP that a sidecar must repeat in order not to hide any of it."""

import io
from pathlib import Path

from gpu_hcp.decode.video.container import open_video
from gpu_hcp.decode.video.metadata import exif_of
from gpu_hcp.export.sidecars.exif_iptc import properties_of_exif, properties_of_texts
from gpu_hcp.export.sidecars.photo_metadata import Metadata, read_metadata
from gpu_hcp.export.sidecars.properties import overlaid
from gpu_hcp.metadata.keywords import Keywords

_TEXTS = {
    "dc:title": ("title", "displayname"),
    "dc:description": ("description", "comment"),
    "dc:creator": ("author", "artist"),
    "dc:rights": ("copyright",),
}
"""FFmpeg's names of the container's tags for each XMP property. The first one that is not blank is used."""


def read_video_metadata(path: Path) -> Metadata:
    """Read a video's XMP, and the date, position, texts and keywords of its container. The XMP takes precedence."""
    with path.open("rb") as stream, open_video(stream) as video:
        exif = exif_of(video).tobytes().removeprefix(b"Exif\0\0")
        tags = {
            name.lower().removeprefix("com.apple.quicktime."): text.strip()
            for name, text in video.container.metadata.items()
        }
    texts = {name: [tags[tag] for tag in sources if tags.get(tag)][:1] for name, sources in _TEXTS.items()}
    native = properties_of_exif(io.BytesIO(exif)) | properties_of_texts(texts)
    keywords = Keywords.of_fields([word.strip() for word in tags.get("keywords", "").split(",")], [], [])
    xmp = read_metadata(path)
    return Metadata(xmp.keywords.joined(keywords), overlaid(native, xmp.properties))
