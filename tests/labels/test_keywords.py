"""Keywords wherever a photo keeps them, and whose a sidecar is."""

import io
import struct
import subprocess
import zlib

import imagecodecs
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpu_hcp import InputError
from gpu_hcp.export.sidecars.writer import write_sidecars
from gpu_hcp.labels import Skipped, read_labels, read_tag_corpus, read_vocabulary, xmp
from gpu_hcp.metadata.embedded import embedded
from needs import program

WORDS = ["New York", "Brücke"]
PICTURE = Image.new("RGB", (16, 16), "teal")


def packet(flat=(), nested=(), attributes=""):
    fields = {"dc:subject": flat, "lr:hierarchicalSubject": nested}
    items = {name: "".join(f"<rdf:li>{word}</rdf:li>" for word in words) for name, words in fields.items() if words}
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/"
 xmlns:ps="http://ns.adobe.com/photoshop/1.0/" xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" {attributes}>
{"".join(f"<{name}><rdf:Bag>{bag}</rdf:Bag></{name}>" for name, bag in items.items())}
</rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def encoded(form, **options):
    PICTURE.save(stream := io.BytesIO(), form, **options)
    return stream.getvalue()


def sized(data, width=4, more=0):
    return (len(data) + more).to_bytes(width, "big") + data


def iptc(words, encoding="utf-8", stated=b"\x1b%G"):
    datasets = b"".join(b"\x1c\x02\x19" + sized(word.encode(encoding)[:64], 2) for word in words)
    return (b"\x1c\x01\x5a" + sized(stated, 2) if stated else b"") + datasets


def resource(data):
    return b"8BIM\x04\x04\x02ab\0" + sized(data) + bytes(len(data) % 2)


def jpeg(*segments, **options):
    photo = encoded("JPEG", **options)
    return photo[:2] + b"".join(bytes([255, marker]) + sized(data, 2, 2) for marker, data in segments) + photo[2:]


def jpeg_with(datasets, **options):
    return jpeg((0xED, b"Photoshop 3.0\0" + resource(datasets)), **options)


def png(name, data):
    photo = encoded("PNG")
    return photo[:-12] + sized(name + data, more=-4) + zlib.crc32(name + data).to_bytes(4, "big") + photo[-12:]


def profile(name, data):
    text = f"\n{name}\n{len(data):8}\n{data.hex(chr(10), -36)}\n"
    return png(b"zTXt", f"Raw profile type {name}\0\0".encode() + zlib.compress(text.encode()))


def box(data):
    return sized(data, more=4)


XMP, JXL = packet(WORDS), box(b"JXL \r\n\x87\n") + box(b"ftypjxl \0\0\0\0jxl ")
EXTENSION = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32 + struct.pack(">I", len(XMP))
TIFF = encoded("TIFF", tiffinfo={700: XMP})
PHOTOS = {
    "utf8.jpg": jpeg_with(iptc(WORDS)),
    "unstated.jpg": jpeg_with(iptc(WORDS, "cp1252", b"")),
    "unstated-utf8.jpg": jpeg_with(iptc(WORDS, "utf-8", b"")),
    "split.jpg": jpeg(*((0xED, b"Photoshop 3.0\0" + resource(iptc(WORDS))[cut]) for cut in (slice(30), slice(30, 99)))),
    "extended.jpg": jpeg((0xE1, EXTENSION + b"\0\0\0\x50" + XMP[80:]), (0xE1, EXTENSION + bytes(4) + XMP[:80])),
    "late.png": png(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
    "packed.png": png(b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(XMP)),
    "xmp.png": profile("xmp", XMP),
    "iptc.png": profile("iptc", iptc(WORDS)),
    "8bim.png": profile("8bim", resource(iptc(WORDS))),
    "packed.jxl": JXL + box(b"brobxml " + imagecodecs.brotli_encode(XMP)),
    "a.webp": encoded("WEBP", xmp=XMP),
    "a.avif": encoded("AVIF", xmp=XMP),
    "a.nef": TIFF,
    "a.orf": b"IIRO" + TIFF[4:],
    "big.tif": encoded("TIFF", tiffinfo={700: XMP}, big_tiff=True),
    "a.mrw": b"\0MRM" + sized(b"\0PRD" + sized(bytes(24)) + b"\0TTW" + sized(TIFF)),
    "a.cr3": box(b"ftypcrx \0\0\0\1") + box(b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + XMP),
    "a.raf": b"FUJIFILMCCD-RAW ".ljust(84, b"\0") + struct.pack(">I", 92) + sized(encoded("JPEG", xmp=XMP)),
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def labels(path, **options):
    return {image.path.name: set(image.concepts) for image in read_labels(path, strict=True, **options).images}


@pytest.mark.parametrize("name", PHOTOS)
def test_keywords_are_labels_and_reach_a_new_sidecar(name, tmp_path):
    assert labels(write(tmp_path, {name: PHOTOS[name]})) == {name: {"new york", "brücke"}}
    (outcome,) = write_sidecars([(str(tmp_path / name), ["sky"])])
    assert outcome.status == "created"
    assert all(f">{word}<" in (tmp_path / f"{name}.xmp").read_text() for word in WORDS)
    assert labels(tmp_path) == {name: {"new york", "brücke"}}


@pytest.mark.parametrize(
    ("tag", "suffixes"),
    [
        ("IPTC:Keywords", "jpg tif png psd"),
        ("XMP:Subject", "jpg tif png psd webp gif avif heic jxl"),
        ("XPKeywords", "jpg tif png webp avif heic jxl"),
    ],
)
def test_what_exiftool_writes(tag, suffixes, tmp_path):
    pillow_heif.from_pillow(PICTURE).save(heic := io.BytesIO())
    files = {suffix: encoded(Image.registered_extensions()[f".{suffix}"]) for suffix in ("jpg", "tif", "png", "gif")}
    files |= {"webp": encoded("WEBP"), "avif": encoded("AVIF"), "heic": heic.getvalue()}
    files["psd"] = struct.pack(">4sH6xHIIHH", b"8BPS", 1, 1, 1, 1, 8, 1) + bytes(15)
    files["jxl"] = JXL + box(b"jxlc\xff\x0a" + bytes(20))
    write(tmp_path, {f"a.{suffix}": files[suffix] for suffix in suffixes.split()})
    settings = [f"-{tag}={';'.join(WORDS)}"] if tag == "XPKeywords" else [f"-{tag}={word}" for word in WORDS]
    subprocess.run([program("exiftool"), "-q", "-overwrite_original", *settings, *tmp_path.iterdir()], check=True)
    found = {photo.suffix[1:]: embedded(photo).keywords.flat for photo in tmp_path.iterdir()}
    assert found == dict.fromkeys(suffixes.split(), WORDS)


def test_iptc_has_its_character_set_and_may_be_a_poor_copy_of_xmp(tmp_path):
    long = "a" + "ü" * 40
    files = {
        "a.jpg": jpeg_with(iptc(["Мост"], "iso8859-5", b"\x1b(B\x1b-L")),
        "b.jpg": jpeg_with(iptc([long, "Brücke", "??", "Sea"], stated=b""), xmp=packet([long, "Brücke", "東京"])),
    }
    assert labels(write(tmp_path, files)) == {"a.jpg": {"мост"}, "b.jpg": {long, "brücke", "東京", "sea"}}


def test_flattened_parents_are_no_labels_unless_assigned_themselves(tmp_path):
    flat = ["Places", "France", "Paris", "Dog", "darktable", "format", "jpg"]
    files = {
        "a.jpg": jpeg_with(iptc(["places", "Paris"])),
        "a.jpg.xmp": packet(flat, ["Places|France|Paris", "darktable|format|jpg"]),
        "b.jpg": jpeg(xmp=packet(["Animal", "Dog", "AC/DC"], ["Animal", "Animal|Dog"])),
    }
    expected = {"a.jpg": {"paris", "dog"}, "b.jpg": {"animal", "dog", "ac/dc"}}
    assert labels(write(tmp_path, files)) == expected
    for tags in (["places", "dog", "a/b"], ["sky"], []):
        list(write_sidecars([(str(tmp_path / name), tags) for name in expected]))
        assert labels(tmp_path) == expected


@pytest.mark.parametrize(
    ("photos", "attributes", "owners"),
    [
        ("a.jpg a.NEF", "", "a.NEF"),
        ("a.jpg a.png", "", "a.jpg a.png"),
        ("a.jpg a.nef a.dng", 'ps:SidecarForExtension="NEF"', "a.nef"),
        ("a.jpg a.nef", 'ps:SidecarForExtension="JPEG" crs:RawFileName="a.nef"', "a.jpg"),
        ("a.jpg a.dng", 'crs:RawFileName="DSC_1.NEF"', "a.dng"),
        ("a.jpg", 'crs:RawFileName="a.CR2"', ""),
        ("a.jpg a.x3f", "", ""),
    ],
)
def test_a_sidecar_named_by_a_stem_labels_its_owner(photos, attributes, owners, tmp_path):
    files = dict.fromkeys(photos.split(), jpeg(xmp=packet(["own"]))) | {"a.xmp": packet(["sea"], (), attributes)}
    found = read_labels(write(tmp_path, files))
    assert {image.path.name for image in found.images if "sea" in image.concepts} == set(owners.split())
    assert len(found.skipped) == (not owners)
    assert ("sea" in labels(tmp_path / "a.jpg")["a.jpg"]) == ("a.jpg" in owners)
    if len(owners.split()) == 1:
        assert labels(tmp_path / "a.xmp") == {owners: {"sea"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (jpeg_with(iptc(["a\ufffe"])), r"U\+FFFE"),
        (jpeg_with(iptc(["Brücke"], "cp1252")), "not utf-8"),
        (jpeg_with(iptc(["a"], stated=b"\x1b$B")), "character set"),
        (jpeg_with(iptc(WORDS)[:-1]), "damaged"),
        (PHOTOS["late.png"].replace(b"York", b"Yolk"), "damaged"),
    ],
    ids=range(5),
)
def test_unreadable_keywords_are_named(content, cause, tmp_path):
    with pytest.raises(InputError, match=rf"a\.jpg: .*{cause}"):
        read_labels(write(tmp_path, {"a.jpg": content}))


@settings(max_examples=400)
@given(st.sampled_from(sorted(PHOTOS)), st.integers(0, 999), st.binary(max_size=4), st.booleans())
def test_a_damaged_photo_gives_no_traceback_and_a_cut_one_no_other_label(tmp_path_factory, name, at, junk, cut):
    content, photo = PHOTOS[name], tmp_path_factory.getbasetemp() / f"damaged-{name}"
    at %= len(content)
    photo.write_bytes(content[:at] if cut else content[:at] + junk + content[at + len(junk) :])
    *skipped, entry = xmp.read_files([photo])
    assert all(isinstance(each, Skipped) and each.item.startswith(str(photo)) for each in skipped)
    # Only PNG has a checksum that tells a changed letter.
    if cut or name.endswith(".png"):
        assert set(entry.concepts) <= {"new york", "brücke"}
    (outcome,) = write_sidecars([(str(photo), ["sky"])], dry_run=True)
    assert outcome.status == "created" or str(photo) in outcome.detail


@settings(max_examples=200)
@given(st.integers(0, 999), st.binary(max_size=3) | st.sampled_from(["\uffff".encode(), b"<", b"|", b"<!-- -->"]))
def test_a_damaged_sidecar_is_named_and_left_alone(tmp_path_factory, at, junk):
    whole = packet(WORDS, ["a|b"])
    content = whole[: at % len(whole)] + junk + whole[at % len(whole) :]
    folder = write(tmp_path_factory.getbasetemp(), {"whole.jpg": jpeg(), "whole.xmp": content})
    *skipped, entry = xmp.read_files([folder / "whole.jpg", folder / "whole.xmp"])
    (outcome,) = write_sidecars([(str(folder / "whole.jpg"), ["sky"])], dry_run=True)
    assert not skipped or (entry.concepts, outcome.status) == ([], "failed")


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*'\n\n\t,[]{}" ', "Sky", "sea", "\ufffe", "\0", "\x1b", "\udcff"]), max_size=12))
def test_any_vocabulary_or_corpus_gives_its_own_words_or_names_the_file(tmp_path_factory, pieces):
    text, path = "".join(pieces), tmp_path_factory.getbasetemp() / "words.txt"
    path.write_text(text, errors="surrogateescape")
    for read in (lambda: read_vocabulary(path).concepts, lambda: sum(read_tag_corpus(path), ())):
        try:
            names, message = read(), str(path)
        except InputError as error:
            names, message = ["sky"] * ("Sky" in text), str(error)
        assert message.startswith(str(path))
        assert all(name.isprintable() and all(word in text.lower() for word in name.split()) for name in names)


@pytest.mark.parametrize("read", [read_vocabulary, read_tag_corpus])
@pytest.mark.parametrize("code", ["FFFE", "FFFF"])
def test_a_name_that_xml_cannot_hold_is_refused_with_its_line(read, code, tmp_path):
    (tmp_path / "words.txt").write_text(f"sky\n\nse{chr(int(code, 16))}a\n")
    with pytest.raises(InputError, match=rf"words\.txt, line 3: .*U\+{code}"):
        read(tmp_path / "words.txt")
