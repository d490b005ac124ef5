"""Finds the main image among a TIFF's pages, and chooses its decoder: Pillow, tifffile or LibRaw."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from PIL import ImageFile
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from gpu_hcp.decode.formats import tags_of
from gpu_hcp.decode.raw import RawFile, is_raw
from gpu_hcp.decode.raw_ending import is_cut_short
from gpu_hcp.decode.tiff_page import TiffPageFile

_THUMBNAIL_SIDE, _PAGES_SEARCHED = 512, 16
_REDUCED_OR_MASK, _OLD_REDUCED = 0b101, 2
_SENSOR_DATA = (32803, 34892)
_CAMERA_COMPRESSIONS = (32767, 32769, 32770, 32772, 34713, 65000, 65535)
# None, fax, LZW, JPEG, Deflate, PackBits and ThunderScan.
_PILLOW_COMPRESSIONS = (*range(1, 9), 32771, 32773, 32809, 32946)
_RGB, _PALETTE, _YCBCR = 2, 3, 6
_JPEG, _IMAGE_DEPTH = (6, 7), 32997


def open_tiff(stream: IO[bytes]) -> ImageFile.ImageFile:
    """Open a file that has a TIFF header, as most camera RAW files also do."""
    tags = tags_of(stream)
    stream.seek(8)
    # Canon's and Phase One's signatures.
    if Base.DNGVersion in tags or stream.read(4) in (b"CR\2\0", b"IIII", b"MMMM"):
        return RawFile(stream)
    pillow_image = _open_with_pillow(stream, tags)
    if pillow_image and not _may_be_thumbnail(pillow_image, tags):
        return pillow_image
    try:
        pages = list(_pages(stream))
    except Exception:  # Pillow and LibRaw tolerate some directories on which tifffile fails, in many ways.
        if Base.Make in tags and is_raw(stream):
            return RawFile(stream)
        if pillow_image and not _is_marked_reduced(tags):
            return pillow_image
        raise
    if any(page.photometric in _SENSOR_DATA or page.compression in _CAMERA_COMPRESSIONS for page in pages):
        return RawFile(stream)
    page = _main_page(pages)
    doubtful = _is_reduced(page) or Base.PhotometricInterpretation not in page.tags
    # Sony's smaller RAW files look like YCbCr images, but have Sony's private data.
    if Base.Make in tags and (doubtful or (Base.DNGPrivateData in tags and page is not pages[0])) and is_raw(stream):
        return RawFile(stream)
    # If the directory of a RAW file's sensor data is lost, only its thumbnail is left.
    if Base.Make in tags and doubtful and is_cut_short(stream):
        return RawFile(stream)
    return pillow_image if pillow_image and page is pages[0] else TiffPageFile(stream, page)


def _open_with_pillow(stream: IO[bytes], tags: ImageFileDirectory_v2) -> TiffImageFile | None:
    """Open the first page with Pillow, or return None if Pillow would not decode it correctly."""
    with suppress(Exception):  # tifffile then reads it, or says what is wrong.
        photometric, compression = tags[Base.PhotometricInterpretation], tags.get(Base.Compression, 1)
        separate = tags.get(Base.PlanarConfiguration, 1) != 1 and tags.get(Base.SamplesPerPixel, 1) > 1
        if (
            max(tags.get(Base.BitsPerSample, (1,))) <= 8
            and set(tags.get(Base.SampleFormat, (1,))) == {1}
            and compression in _PILLOW_COMPRESSIONS
            and not (separate and compression not in _JPEG and (photometric != _RGB or tags[Base.SamplesPerPixel] != 3))
            and not (photometric == _YCBCR and compression == 1)
            and not (photometric == _PALETTE and max(tags[Base.ColorMap]) < 256)
            and _IMAGE_DEPTH not in tags
        ):
            stream.seek(0)
            return TiffImageFile(stream)
    return None


def _may_be_thumbnail(image: TiffImageFile, tags: ImageFileDirectory_v2) -> bool:
    return _is_marked_reduced(tags) or Base.SubIFDs in tags or bool(tags.next and max(image.size) <= _THUMBNAIL_SIDE)


def _is_marked_reduced(tags: ImageFileDirectory_v2) -> bool:
    return bool(tags.get(Base.NewSubfileType, 0) & _REDUCED_OR_MASK or tags.get(Base.SubfileType) == _OLD_REDUCED)


def _pages(stream: IO[bytes]) -> Iterator[Any]:
    """Yield the first few pages, each followed by its SubIFDs. Damage after the first page is ignored."""
    import tifffile

    stream.seek(0)
    # In a ScanImage stack, tifffile would first locate every page.
    file = tifffile.TiffFile(stream, is_scanimage=False)
    yield (first := file.pages.first)
    with suppress(Exception):
        yield from islice(first.pages or (), _PAGES_SEARCHED)
    with suppress(Exception):
        for number in range(1, _PAGES_SEARCHED):
            yield (page := file.pages.get(number))
            yield from islice(page.pages or (), _PAGES_SEARCHED)


def _main_page(pages: list[Any]) -> Any:
    """Return the first page that is not a thumbnail, by its tags or by its size. If all are, return the largest."""
    pages = [page for page in pages if page.imagewidth and page.imagelength] or pages
    full = [page for page in pages if not _is_reduced(page)]
    if not full:
        return max(pages, key=lambda page: page.imagewidth * page.imagelength)
    return full[1] if len(full) > 1 and _is_thumbnail_of(*full[:2]) else full[0]


def _is_reduced(page: Any) -> bool:
    return bool(page.subfiletype & _REDUCED_OR_MASK)


def _is_thumbnail_of(small: Any, large: Any) -> bool:
    scale = large.imagewidth / max(small.imagewidth, 1)
    alike = abs(large.imagelength / scale - small.imagelength) <= 2
    return bool(scale > 2 and alike and max(small.imagewidth, small.imagelength) <= _THUMBNAIL_SIDE)
