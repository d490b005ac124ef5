"""Makes photos with metadata, and reads and edits sidecars without the product's code."""

import io
import os
import subprocess

import numpy as np
from lxml import etree
from PIL import Image

from gpu_hcp.export.sidecars.writer import Job, write_sidecars
from needs import program

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "mwg": "http://www.metadataworkinggroup.com/schemas/regions/",
    "own": "urn:own",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}
KEYWORD_FIELDS = ("dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList")


def packet(attributes="", elements=""):
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {declarations}>
<rdf:Description rdf:about="" {attributes}>{elements}</rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def listed(name, *texts, container="Bag"):
    items = "".join(f"<rdf:li>{text}</rdf:li>" for text in texts)
    return f"<{name}><rdf:{container}>{items}</rdf:{container}></{name}>"


def write_photo(path, attributes="", elements="", picture=0, **options):
    """Write the picture of that number, with XMP of these attributes and elements."""
    colours = np.random.default_rng(picture).integers(0, 256, (4, 4, 3), np.uint8)
    if attributes or elements:
        options["xmp"] = packet(attributes, elements)
    Image.fromarray(colours).resize((64, 48)).save(path, **options)
    return path


def add_segment(jpeg, marker, data):
    content = io.BytesIO(jpeg.read_bytes())
    jpeg.write_bytes(content.read(2) + bytes([255, marker]) + (len(data) + 2).to_bytes(2) + data + content.read())


def sidecar_of(photo):
    return photo.with_name(f"{photo.name}.xmp")


def export(photo, *tags, **options):
    """Write tags such as ``sky`` or ``Tiere>Hund`` to the photo's sidecar, and return the status."""
    paths = {tag.split(">")[-1]: tuple(tag.split(">")) for tag in tags}
    (outcome,) = write_sidecars([Job(str(photo), list(paths), **options)], path_of=paths.__getitem__)
    return outcome.status


def texts(sidecar, name):
    """Return all texts within the property, whether it is an element or an attribute."""
    found = etree.parse(sidecar).xpath(f"//@{name} | //{name}//text()", namespaces=NAMESPACES)
    return [text.strip() for text in found if text.strip()]


def keyword_fields(sidecar):
    return [set(texts(sidecar, name)) for name in KEYWORD_FIELDS]


def tags(sidecar):
    return {text[8:] for text in texts(sidecar, "lr:hierarchicalSubject") if text.startswith("gpu-hcp|")}


def edit(sidecar, name, remove=None, add=None, value=None):
    """Remove or add an item of a list, or set a value. With none of these, remove the property."""
    tree = etree.parse(sidecar)
    if add and not texts(sidecar, name):
        new = etree.fromstring(packet(elements=listed(name))).find(f".//{name}", NAMESPACES)
        tree.find(".//rdf:Description", NAMESPACES).append(new)
    (element,) = tree.xpath(f"//{name}", namespaces=NAMESPACES)
    if remove:
        (item,) = (item for item in element[0] if item.text == remove)
        element[0].remove(item)
    elif add:
        etree.SubElement(element[0], f"{{{NAMESPACES['rdf']}}}li").text = add
    elif value:
        element.text = value
    else:
        element.getparent().remove(element)
    tree.write(sidecar, encoding="utf-8")


def mode_of(path):
    return os.stat(path).st_mode & 0o7777


def exiftool(*words):
    command = [program("exiftool"), "-q", *words]
    return subprocess.run(command, capture_output=True, check=True, text=True).stdout


def xmp_with(taken=None, keywords=()):
    """The text of a sidecar with that date and those keywords, in ASCII."""
    about = etree.Element(f"{{{NAMESPACES['rdf']}}}Description", nsmap=NAMESPACES)
    if taken:
        about.set(f"{{{NAMESPACES['exif']}}}DateTimeOriginal", taken)
    bag = etree.SubElement(etree.SubElement(about, f"{{{NAMESPACES['dc']}}}subject"), f"{{{NAMESPACES['rdf']}}}Bag")
    for keyword in keywords:
        etree.SubElement(bag, f"{{{NAMESPACES['rdf']}}}li").text = keyword
    rdf = f'<rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}">{etree.tostring(about).decode()}</rdf:RDF>'
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{rdf}</x:xmpmeta>'
