"""Makes photos and their metadata for the tests of duplicates, and puts the answers in a form that is easy to read."""

import io
from functools import cache
from itertools import groupby
from pathlib import Path

from PIL import ExifTags, Image

from gpu_hcp import Index
from gpu_hcp.self_check.comparison import picture

_picture = cache(picture)


def photo(seed, size=(320, 240)):
    return Image.fromarray(_picture(seed, *size))


def encoded(image, kind="JPEG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def camera(taken="2021:05:04 10:11:12", **fields):
    """Return EXIF with a make, a date, and further fields by their names."""
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Example"
    named = {"DateTimeOriginal": taken} | fields
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in named.items()})
    return exif.tobytes()


def xmp(body):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:own="urn:gpu-hcp:xmp:1" '
        'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/" '
        f'xmlns:tiff="http://ns.adobe.com/tiff/1.0/">{body}</rdf:Description></rdf:RDF></x:xmpmeta>'
    ).encode()


def write(folder, files):
    """Write bytes as they are, and pictures in the format that their names give."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else content.save(path)


def indexed(model, folder, files):
    """Write the files into ``folder``/photos, and return an index of them."""
    write(folder / "photos", files)
    index = Index.create(folder / "i", model)
    index.update(folder / "photos")
    return index


def name_of(row):
    return row.image.rpartition("/photos/")[2] if "/photos/" in row.image else Path(row.image).name


def groups(found):
    return [sorted(map(name_of, rows)) for _, rows in groupby(found, lambda row: row.group)]


def verdicts(found):
    return {name_of(row): (row.keep, row.reason) for row in found}


def offered(found):
    return sorted(name_of(row) for row in found if row.keep is False)
