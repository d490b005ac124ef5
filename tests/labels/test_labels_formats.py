"""VOC, LabelMe, YOLO, CVAT, JSON Lines and XMP, as their tools and people write them."""

import base64
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gpu_hcp import InputError
from gpu_hcp.decode.pixels import UPRIGHT
from gpu_hcp.labels import Box, LabelledImage, read_labels, read_scores, upright_boxes
from gpu_hcp.readers import Photo, Source

XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/"
 xmlns:digiKam="http://www.digikam.org/ns/1.0/">{}</rdf:Description></rdf:RDF></x:xmpmeta>"""


def xmp(flat=(), nested=(), digikam=()):
    fields = {"dc:subject": flat, "lr:hierarchicalSubject": nested, "digiKam:TagsList": digikam}
    items = {name: "".join(f"<rdf:li>{word}</rdf:li>" for word in words) for name, words in fields.items()}
    return XMP.format("".join(f"<{name}><rdf:Bag>{bag}</rdf:Bag></{name}>" for name, bag in items.items()))


def corners(*values):
    return "".join(f"<{n}> {v} </{n}>" for n, v in zip(("xmin", "ymin", "xmax", "ymax"), values, strict=True))


def shape(label, kind, *points):
    return {"label": label, "shape_type": kind, "points": points}


# Each labels the 100x50 photo a.jpg with a boat at (10, 5)-(30, 25), and with sea.
SAMPLES = {
    "voc": {
        "a.xml": f"""<annotation><filename>other.png</filename><size><width>0</width><height>0</height></size>
        <object><name>Boat </name><part><name>mast</name><bndbox>{corners(1, 1, 2, 2)}</bndbox></part>
        <bndbox>{corners(10.0, 5, 30.0, 25)}</bndbox></object>
        <object><name>sea</name><bndbox>{corners(4, 4, 4, 9)}</bndbox></object></annotation>"""
    },
    "labelme xml": {
        "a.xml": f"""<annotation><filename>\n a.jpg\n</filename><imagesize><nrows/><ncols/></imagesize>
        <object><name>\n boat\n</name><deleted>0</deleted><segm><box>{corners(10, 5, 30, 25)}</box></segm></object>
        <object><name>car</name><deleted>\n1\n</deleted></object><object><name/></object>
        <object><name>sea</name><parts><ispartof>0</ispartof></parts>
        <polygon><pt><x> 3 </x><y>4</y></pt></polygon></object></annotation>"""
    },
    "labelme json": {
        "a.json": json.dumps(
            {
                "flags": {"sea": True, "night": False, "__ignore__": True},
                "imagePath": "..\\photos\\a.jpg",
                "shapes": [
                    shape("boat", "rectangle", [30, 5], [10, 25]),
                    shape("boat", "circle", [20, 15], [26, 23]),
                    shape("sea", "point", [1, 1]),
                    shape("sea", "line", [1, 1], [9, 1]),
                    shape("_background_", "polygon", [0, 0], [9, 9], [0, 9]),
                ],
            }
        )
    },
    "yolo": {
        "data.yaml": "names:\n  0: sea\n  7: boat\n",
        "a.txt": "7 0.2 0.3 0.2 0.4 0.93\n\n0 0.5 0.5 0 0\n",
    },
    "yolo polygon": {"classes.txt": "boat\nsea\n", "a.txt": "0 0.1 0.1 0.3 0.1 0.3 0.5\n1 .5 .5 0 0"},
    "cvat": {
        "annotations.xml": """<annotations><image name="a.jpg" width="100" height="50"><tag label="sea"/>
        <polygon label="boat" points="10,5;30,5;20,25"/></image></annotations>"""
    },
    "coco": {
        "coco.json": json.dumps(
            {
                "images": [{"id": "x", "file_name": "a.jpg", "width": 200, "height": 100}],
                "categories": [{"id": 1, "name": "boat"}, {"id": 2, "name": "sea"}],
                "annotations": [
                    {"image_id": "x", "category_id": 1, "bbox": [20, 10, 40, 40]},
                    {"image_id": "x", "category_id": 2, "iscrowd": 1, "bbox": [0, 0, 9, 9]},
                ],
            }
        )
    },
    "jsonl": {"tags.jsonl": '{"Image": "a.jpg", "tags": "boat"}\n\n{"image": "a.jpg", "tags": ["Sea"]}\n'},
    "csv": {"tags.csv": "image,tags\na.jpg,boat;sea\n"},
    "xmp": {"a.xmp": xmp(["Boat"]), "a.jpg.xmp": xmp(digikam=["nature/sea"])},
}
WITHOUT_BOXES = ("jsonl", "csv", "xmp")


def write(folder, files):
    Image.new("RGB", (100, 50)).save(folder / "a.jpg")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def pixel_boxes(image):
    with Image.open(image.path) as picture:
        width, height = picture.size
    boxes = upright_boxes(image, Photo(Source("a"), size=(width, height)))
    return sorted((b.concept, b.x0 * width, b.y0 * height, b.x1 * width, b.y1 * height) for b in boxes)


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_record(name, saved, tmp_path):
    labels = read_labels(write(tmp_path, {file: saved(text) for file, text in SAMPLES[name].items()}), strict=True)
    (image,) = labels.images
    assert (image.path.name, set(image.concepts)) == ("a.jpg", {"boat", "sea"})
    boxes = {(concept, *np.round(box, 6)) for concept, *box in pixel_boxes(image)}
    assert boxes == (set() if name in WITHOUT_BOXES else {("boat", 10, 5, 30, 25)})


def test_the_five_copies_of_voc100_agree(data):
    folder = data / "formats/voc100"
    expected = {image.path.name: image for image in read_labels(folder / "voc", strict=True).images}
    for copy in ("coco/instances_default.json", "yolo", "cvat/annotations.xml", "labelme-json"):
        images = read_labels(folder / copy, strict=True).images
        assert len(images) == (8 if copy == "labelme-json" else 100)
        for image in images:
            original = expected[image.path.name]
            # Only VOC says which objects are difficult.
            assert set(image.concepts) == {*original.concepts, *original.unsure}
            difficult = (folder / "voc" / image.path.with_suffix(".xml").name).read_text().count("<difficult>1<")
            assert len(image.boxes) == len(original.boxes) + difficult
            for concept, *box in pixel_boxes(original):
                assert min(np.abs(np.subtract(box, b)).max() for c, *b in pixel_boxes(image) if c == concept) <= 1


def test_real_labelme_xml_and_xmp(data):
    for tool in ("official", "datumaro"):
        (image,) = read_labels(data / "formats/labelme-xml" / tool, strict=True).images
        assert image.path.stem == "img1"
        assert {box.concept for box in image.boxes} == set(image.concepts) != set()
    labels = read_labels(data / "formats/xmp")
    assert (len(labels.images), labels.unlisted) == (2, "unknown")


def test_a_labelme_file_may_hold_its_photo(tmp_path):
    photo = (write(tmp_path, {}) / "a.jpg").read_bytes()
    document = {"shapes": [shape("sea", "point", [1, 1])], "imageData": base64.b64encode(photo).decode()}
    (tmp_path / "b.json").write_text(json.dumps(document))
    assert read_labels(tmp_path / "b.json").images[0].path.read_bytes() == photo


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_yolo_data_set_has_splits_and_empty_files(tmp_path, end):
    rows = {"labels/train/a.txt": "0 .5 .5 .1 .1", "labels/train/b.txt": "", "labels/val/c.txt": "1 .5 .5 .1 .1"}
    settings = end.join(["path: /elsewhere", "train: images/train", "val: images/val", "names: [no, sea]"])
    write(tmp_path, rows | {"data.yaml": settings})
    for name in rows:
        photo = tmp_path / name.replace("labels", "images").replace(".txt", ".jpg")
        photo.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "a.jpg", photo)
    found = [
        [image.concepts for image in read_labels(tmp_path / "data.yaml", split=s).images] for s in ("train", "val")
    ]
    assert found == [[("no",), ()], [("sea",)]]


def test_xmp_keywords_that_programs_wrote_are_no_labels(tmp_path):
    flat, nested = (
        ["darktable", "format", "jpg", "gpu-hcp", "sky", "AC/DC"],
        ["darktable|format|jpg", "gpu-hcp|sky", "a|Dog"],
    )
    write(tmp_path, {"a.jpg.xmp": xmp(flat, nested, ["gpu-hcp/sky", "AC/DC"])})
    Image.new("RGB", (8, 8)).save(tmp_path / "b.jpg", xmp=xmp(["embedded"]).encode())
    Image.new("RGB", (8, 8)).save(tmp_path / "none.jpg")
    labels = read_labels(tmp_path)
    assert ([set(image.concepts) for image in labels.images], labels.left_out) == ([{"dog", "ac/dc"}, {"embedded"}], 1)


def test_a_malformed_file_among_good_ones_is_named_with_its_line(tmp_path):
    write(tmp_path, SAMPLES["voc"] | {"b.xml": "<annotation>\n<object>\n</annotation>"})
    assert [item for item, _ in read_labels(tmp_path).skipped] == [f"{tmp_path}/b.xml, line 3"]
    with pytest.raises(InputError, match=r"b\.xml, line 3"):
        read_labels(tmp_path, strict=True)


def test_entities_are_never_expanded(tmp_path):
    text = '<!DOCTYPE a [<!ENTITY e "sea">]><annotation><object><name>&e;</name></object></annotation>'
    with pytest.raises(InputError, match="entities"):
        read_labels(write(tmp_path, {"a.xml": text}) / "a.xml")


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_on_the_stored_picture_turn_with_it(orientation):
    stored = Image.new("L", (100, 50))
    stored.paste(255, (10, 5, 30, 50))
    upright = stored.transpose(UPRIGHT[orientation])
    image = LabelledImage(Path("a"), ("a",), (Box("a", 10, 5, 30, 70),), (100, 50))
    photo = Photo(Source("a"), size=upright.size, orientation=orientation)
    # After a quarter turn the declared size tells the frame; otherwise the option must.
    (box,) = upright_boxes(image, photo, "upright" if orientation >= 5 else "stored")
    assert np.multiply(box[1:], upright.size * 2).tolist() == pytest.approx(upright.getbbox())


def test_too_many_concepts_are_refused(tmp_path):
    write(tmp_path, {"t.csv": "image,tags\n" + "".join(f"a.jpg,c{n}\n" for n in range(20_001))})
    with pytest.raises(InputError, match="limit of 20,000"):
        read_labels(tmp_path / "t.csv")


PIECES = [
    *(bytes([b]) for b in b'\0\xff\n"<>{}[],;:-&'),
    b"1e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b"9" * 5000,
    b"\\ud800",
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES) | st.binary(max_size=3)), max_size=3
)


def mutated(text, changes):
    content = text.encode()
    for place, cut, piece in changes:
        at = int(place * len(content))
        content = content[:at] + piece + content[at + cut :]
    return content


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=150)
@given(edits, st.integers(0, 1), st.booleans())
def test_any_damage_gives_records_or_a_named_error(name, changes, which, whole_folder):
    files = dict(SAMPLES[name])
    damaged = list(files)[which % len(files)]
    files[damaged] = mutated(files[damaged], changes)
    with tempfile.TemporaryDirectory() as folder:
        try:
            labels, message = read_labels(write(Path(folder), files) / ("" if whole_folder else damaged)), folder
        except InputError as error:
            labels, message = None, str(error)
        assert folder in message
        for image in labels.images if labels else []:
            assert all(np.isfinite(box[1:]).all() and box[0] in image.concepts for box in pixel_boxes(image))


@pytest.mark.parametrize(
    "text", ['{"image": "a", "tags": [{"concept": "b", "score": 0.5}]}', "image,concept,score\na,b,0.5"]
)
@settings(max_examples=150)
@given(edits)
def test_damaged_scores_give_probabilities_or_a_named_error(text, changes):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(mutated(text, changes))
        try:
            values, message = read_scores(file.name).values, file.name
        except InputError as error:
            values, message = np.zeros(1), str(error)
        assert file.name in message
        assert ((values >= 0) & (values <= 1)).all()
