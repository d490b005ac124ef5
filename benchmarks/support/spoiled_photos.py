"""Gives a good photo a wrong exposure or a soft background, as a camera would."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

GAMMA = 2.2


def exposed(photo: Image.Image, stops: float, random: np.random.Generator) -> Image.Image:
    """Return the photo with its light changed by that many stops, and with a sensor's noise."""
    levels = np.asarray(photo.convert("RGB"), np.float32) * 2 ** (stops / GAMMA)
    return Image.fromarray((levels + random.normal(0, 2, levels.shape)).round().clip(0, 255).astype(np.uint8))


def with_soft_background(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """Return the photo with all but an upright oval out of focus. The oval covers a seventh to a quarter of it."""
    photo, (width, height) = photo.convert("RGB"), photo.size
    across, half_width = width * random.uniform(0.3, 0.7), width * random.uniform(0.13, 0.22)
    subject = Image.new("L", photo.size)
    ImageDraw.Draw(subject).ellipse((across - half_width, 0.25 * height, across + half_width, height), 255)
    background = photo.filter(ImageFilter.GaussianBlur(width * random.uniform(0.01, 0.03)))
    return Image.composite(photo, background, subject.filter(ImageFilter.GaussianBlur(width / 100)))
