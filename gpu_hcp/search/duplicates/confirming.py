"""Decides from their pixels whether two files show the same picture, and which is the better version."""

from dataclasses import dataclass
from itertools import zip_longest
from math import hypot

import numpy as np
from PIL import Image

from gpu_hcp.decode.frames import Frames
from gpu_hcp.search.duplicates.alignment import WHOLE, Box, align
from gpu_hcp.search.duplicates.differences import Noise, aligned_tiles, excess
from gpu_hcp.search.duplicates.margins import Margin, margin_of
from gpu_hcp.search.duplicates.quality import Encoding, earlier_generation, looks_enlarged
from gpu_hcp.search.duplicates.tones import ToneChange, tone_change

MORE_PICTURE, MORE_DETAIL, MORE_TONES = "more of the picture", "more detail", "tones that the other has clipped"
RE_ENCODED = "a re-encoded copy"
_SAME_SCALE = 0.002
_MAX_STRETCH = 0.025
_VISIBLE_RMS = 2.0
_MIN_RANGE = 32


@dataclass(frozen=True)
class Version:
    """The description of one of two matching files, relative to the other."""

    advantages: tuple[str, ...] = ()
    """What would be lost if this file were deleted."""
    alteration: str | None = None
    """How it seems to have been made from the other, as in "a smaller copy"."""


Match = tuple[Version, Version]
Pictures = tuple[Image.Image, Image.Image]


def confirm(first: Frames, second: Frames, guess: Box) -> Match | None:
    """Compare every page or frame of two files. Return None unless all of them match.

    ``guess`` is roughly where the second picture lies in the first.
    """
    encodings, matches = (Encoding.of(first), Encoding.of(second)), set()
    lead: Match | None = None
    for pictures in zip_longest(first, second):
        if None in pictures or (match := compare(pictures, encodings, guess)) is None:
            return None
        matches.add(match)
        lead = lead or match
    if lead is None or not np.allclose(first.durations, second.durations, atol=10):
        return None
    a, b = (
        Version(tuple(sorted({gain for match in matches for gain in match[side].advantages})), lead[side].alteration)
        for side in (0, 1)
    )
    return a, b


def compare(pictures: Pictures, encodings: tuple[Encoding, Encoding], guess: Box = WHOLE) -> Match | None:
    """Compare two pictures at the full resolution of the smaller one. Return None if they differ anywhere."""
    first, second = pictures
    if first.mode != second.mode or (box := align(first, second, guess)) is None:
        return None
    # Where the other picture lies in each, and the ratio of their resolutions along each axis.
    boxes = box, box.inverse()
    ratios = np.multiply(first.size, box.extent) / second.size
    scales = float(np.sqrt(ratios.prod())), float(1 / np.sqrt(ratios.prod()))
    margins = [margin_of(pictures[side], boxes[side], 1.05 * max(1.0, scales[side])) for side in (0, 1)]
    if not _is_plausible_crop(pictures, margins, ratios):
        return None
    tones = tone_change(first, second, box)
    if tones and not tones.is_moderate():
        return None
    if tones:
        pictures = (tones.apply(first), second) if tones.source == 0 else (first, tones.apply(second))
    large = int(scales[1] > scales[0])
    small, same_scale = 1 - large, bool(np.abs(ratios - 1).max() <= _SAME_SCALE)
    edges = np.array(box.in_pixels(first.size))
    noise = Noise(
        hypot(encodings[small].luma_step, encodings[large].luma_step / scales[large]),
        hypot(encodings[small].chroma_step, encodings[large].chroma_step / scales[large]),
        resampled=not same_scale or bool(np.abs(edges - edges.round()).max() > 0.01),
        toned=tones is not None,
    )
    # Lossless files need no tolerance, and in a low-contrast picture, such as a label mask, it would hide everything.
    is_exact = all(encoding.is_exact for encoding in encodings) and not (noise.resampled or noise.toned)
    if is_exact or min(map(_range_of, (first, second))) < _MIN_RANGE:
        noise = noise._replace(is_none=True)
        pictures = first, second
    if (sample := _matching_tiles(pictures[small], pictures[large], boxes[small], noise)) is None:
        return None

    findings = _Findings()
    findings.note_margins(margins)
    if same_scale:
        findings.note_tones(tones)
        findings.note_generation(*earlier_generation(sample[::-1] if small else sample, encodings))
    else:
        upsampled = noise._replace(luma_step=hypot(*(encoding.luma_step for encoding in encodings)))
        enlarged = looks_enlarged(pictures[large], pictures[small], boxes[large], encodings[large]) and bool(
            _matching_tiles(pictures[large], pictures[small], boxes[large], upsampled)
        )
        findings.note_scale(large, enlarged)
        findings.note_tones(tones)
    return findings.match()


def _range_of(picture: Image.Image) -> int:
    """Return the largest difference between two levels of one channel."""
    return int(np.ptp(picture.getextrema(), axis=1).max())


def _is_plausible_crop(pictures: Pictures, margins: list[Margin], ratios: np.ndarray) -> bool:
    """Return whether one picture lies within the other, and the crop is not really a moved or resized figure."""
    if margins == [Margin.NONE, Margin.NONE]:
        return True
    if Margin.NONE not in margins or Margin.WRITING in margins or abs(ratios[0] / ratios[1] - 1) > _MAX_STRETCH:
        return False
    return Margin.BLANK not in margins or pictures[0].size != pictures[1].size


def _matching_tiles(grid: Image.Image, other: Image.Image, box: Box, noise: Noise) -> Pictures | None:
    """Return the pair of tiles with the most contrast, or None as soon as some pair differs."""
    best, most = None, -1.0
    for tiles in aligned_tiles(grid, other, box):
        if excess(*tiles, noise) > 1:
            return None
        if (contrast := tiles[0].entropy()) > most:
            best, most = tiles, contrast
    return best


class _Findings:
    """Evidence about two versions, added strongest first. Only the first sign of an alteration counts."""

    def __init__(self) -> None:
        self._advantages: tuple[list[str], list[str]] = [], []
        self._alterations: list[str | None] = [None, None]

    def note_margins(self, margins: list[Margin]) -> None:
        for side, margin in enumerate(margins):
            if margin is Margin.PICTURE:
                self._advantages[side].append(MORE_PICTURE)
            if margin is Margin.BORDER:
                self._note_altered(side, "a copy with a border")
            elif margin is not Margin.NONE:
                self._note_altered(1 - side, "a cropped copy")

    def note_scale(self, large: int, enlarged: bool) -> None:
        if enlarged:
            self._note_altered(large, "an enlarged copy")
        else:
            self._advantages[large].append(MORE_DETAIL)
            self._note_altered(1 - large, "a smaller copy")

    def note_tones(self, tones: ToneChange | None) -> None:
        if tones is None or tones.altered is None:
            return
        if tones.clips:
            self._advantages[tones.source].append(MORE_TONES)
        self._note_altered(tones.altered, "a copy with other brightness")

    def note_generation(self, earlier: int | None, difference: float) -> None:
        if earlier is None:
            return
        # An edited copy is often saved at a higher quality than its original, so it needs a larger difference.
        if difference > _VISIBLE_RMS * (3 if self._alterations[earlier] else 1):
            self._advantages[earlier].append(MORE_DETAIL)
        self._note_altered(1 - earlier, RE_ENCODED)

    def match(self) -> Match:
        a, b = (Version(tuple(self._advantages[side]), self._alterations[side]) for side in (0, 1))
        return a, b

    def _note_altered(self, side: int, how: str) -> None:
        if not any(self._alterations):
            self._alterations[side] = how
