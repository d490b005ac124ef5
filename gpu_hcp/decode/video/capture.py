"""Reads a video's date and position as its frames' JPEGs would give them, without decoding a frame."""

from typing import IO

from PIL import Image

from gpu_hcp.decode.metadata import Capture, capture_of
from gpu_hcp.decode.video.container import open_video
from gpu_hcp.decode.video.metadata import exif_of


def video_capture(stream: IO[bytes]) -> Capture:
    image = Image.new("L", (1, 1))
    with open_video(stream) as video:
        image.info["exif"] = exif_of(video).tobytes()
    return capture_of(image)
