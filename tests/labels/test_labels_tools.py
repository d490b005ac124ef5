"""What data set tools write: tag files, Open Images, imagefolder, FiftyOne and Create ML, and unknown formats."""

import json
import random

import pytest

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import Box, read_labels
from tests.labels.test_labels_formats import xmp
from tests.labels.test_labels_sets import empty, lay, tags

RIGHT = {"a.jpg": {"boat", "blue sky"}, "b.jpg": {"sea"}}
BATCHES = empty("10_one/a.jpg", "5_two/b.jpg")
TRAIN = empty("train/a.jpg", "train/b.jpg")
DATA = empty("data/a.jpg", "data/b.jpg")
NAMES = ["boat", "blue sky", "sea"]
DESCRIPTIONS = '/m/01,Boat\n/m/02,"Blue sky"\n/m/03,Sea\n'
VERIFIED = "ImageID,Source,LabelName,Confidence\n" + "".join(
    f"{photo},verification,/m/0{code},{present}\n"
    for photo, code, present in ("a11", "a21", "a30", "b31", "b10", "x11", "y11", "z11")
)
MACHINE = "ImageID,Source,LabelName,Confidence\na,machine,/m/03,0.9\n"
BOXES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\na,xclick,/m/01,1,.25,.75,0,.5,0\n"
CARD = """---
dataset_info:
  features:
  - name: label
    dtype:
      class_label:
        names: {'0': sea, '1': boat}
  - name: objects
    sequence:
    - name: category
      dtype:
        class_label:
          names: {'0': boat, '1': blue sky, '2': sea}
---
"""
INFO = {"features": {"labels": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}}}


def rows(key, a, b):
    return "".join(json.dumps({"file_name": name, key: value}) + "\n" for name, value in (("a.jpg", a), ("b.jpg", b)))


def sample(name, *labels, split="train"):
    truth = {"_cls": "Detections", "detections": [{"_cls": "Detection", "label": label} for label in labels]}
    guess = {"_cls": "Classification", "label": "car", "confidence": 0.7}
    return {"filepath": f"data/{name}", "tags": [split], "objects": truth, "resnet": guess}


def create_ml(name, *labels):
    box = {"x": 20, "y": 20, "width": 20, "height": 10}
    return {"image": name, "annotations": [{"label": label, "coordinates": box} for label in labels]}


SETS = {
    "kohya": BATCHES | {"10_one/a.txt": "boat, blue_sky", "5_two/b.txt": "sea\n"},
    "tags beside captions": BATCHES
    | {"10_one/a.caption": "a boat at sea", "5_two/b.caption": "the sea is calm"}
    | {"10_one/a.tags": "(boat:1.2), ||| blue sky,", "5_two/b.tags": "\ufeffsea"},
    "a tag on each line": BATCHES | {"10_one/a.jpg.txt": "boat\r\nblue sky\r\n", "5_two/b.jpg.txt": "sea"},
    "danbooru": BATCHES | {"10_one/a.txt": "boat blue_sky", "5_two/b.txt": "sea"},
    "json for each photo": BATCHES
    | {"10_one/a.json": {"file": "a.jpg", "tags": NAMES[:2]}, "5_two/b.json": {"file": "b.jpg", "label": "sea"}},
    "open images": empty("train_0/a.jpg", "train_f/b.jpg", "validation/x.jpg")
    | {"class-descriptions.csv": DESCRIPTIONS, "train-annotations-human-imagelabels.csv": VERIFIED}
    | {"train-annotations-machine-imagelabels.csv": MACHINE, "validation-annotations-bbox.csv": BOXES}
    | {"train-images.csv": "ImageID,Subset,OriginalURL\na,train,x\n"},
    "zoo": empty("train/data/a.jpg", "train/data/b.jpg")
    | {"train/metadata/classes.csv": "LabelName,DisplayName\n" + DESCRIPTIONS, "info.json": {"classes": NAMES}}
    | {"train/labels/classifications.csv": VERIFIED, "train/labels/detections.csv": BOXES}
    | {"train/labels/relationships.csv": "ImageID,LabelName1,LabelName2\na,/m/03,/m/03\n"},
    "dict of lists": TRAIN
    | {"train/metadata.jsonl": rows("objects", {"categories": NAMES[:2]}, {"categories": ["sea"], "bbox": []})},
    "list of dicts": TRAIN
    | {"train/metadata.jsonl": rows("objects", [{"category": n} for n in NAMES[:2]], [{"category": "sea"}])},
    "card": TRAIN
    | {"README.md": CARD, "train/metadata.jsonl": rows("objects", {"category": [0, 1]}, {"category": [2]})},
    "dataset_info": TRAIN
    | {"dataset_info.json": INFO, "train/metadata.csv": 'File_name,Labels\na.jpg,"[0, 1]"\nb.jpg,[2]\n'},
    "objects in csv": TRAIN
    | {
        "train/metadata.csv": "file_name,objects\na.jpg,\"{'category': ['boat', 'blue sky']}\"\n"
        "b.jpg,{'category': ['sea']}"
    },
    "metadata in each folder": BATCHES
    | {
        "10_one/metadata.csv": "file_name,label\na.jpg,boat;blue sky",
        "5_two/metadata.csv": "file_name,label\nb.jpg,sea",
    },
    "fiftyone numbers": DATA | {"labels.json": {"classes": NAMES, "labels": {"a": [0, 1.0], "b": "2", "c": None}}},
    "fiftyone names": DATA
    | {"labels.json": {"classes": None, "labels": {"a": NAMES[:2], "b": {"label": "sea", "confidence": 0.9}}}},
    "fiftyone samples": DATA
    | {"metadata.json": {"name": "set", "tags": [], "classes": {}, "info": {"path": "x"}}}
    | {
        "samples.json": {
            "samples": [sample("a.jpg", *NAMES[:2]), sample("b.jpg", "sea"), sample("c.jpg", split="test")]
        }
    },
    "create ml": TRAIN
    | {"train/_annotations.createml.json": [create_ml("a.jpg", *NAMES[:2]), create_ml("b.jpg", "sea")]},
    "roboflow": TRAIN | {"train/_classes.csv": "filename, boat, blue sky, sea\na.jpg, 1, 1, 0\nb.jpg, 0, 0, 1\n"},
    "numbers": TRAIN
    | {"train.csv": "image,label\na.jpg,1;2\nb.jpg,3\n", "cat_to_name.json": dict(zip("123", NAMES, strict=True))},
}


@pytest.mark.parametrize("name", SETS)
def test_each_tool_gives_the_same_labels(name, tmp_path):
    assert tags(lay(tmp_path, SETS[name])) == RIGHT


@pytest.mark.parametrize("name", SETS)
def test_a_damaged_file_gives_labels_or_a_message(name, tmp_path):
    rng = random.Random(name)
    pieces = [b"", b"null", b"[]", b"{}", b"-1", b'"', b",", b"\n", b"\xff", b"7", b'"x"']
    for file in [lay(tmp_path, SETS[name]) / file for file, content in SETS[name].items() if content]:
        whole = file.read_bytes()
        for _ in range(8):
            place = rng.randrange(len(whole))
            file.write_bytes(whole[:place] + rng.choice(pieces) + whole[place + rng.randrange(6) :])
            try:
                assert all(image.path.is_file() for image in read_labels(tmp_path).images)
            except InputError as error:
                assert str(tmp_path) in str(error)  # noqa: PT017
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("files", "size", "box"),
    [
        (SETS["zoo"], (1, 1), (0.25, 0, 0.75, 0.5)),
        (SETS["create ml"], None, (10, 15, 30, 25)),
        (
            TRAIN | {"train/metadata.jsonl": rows("objects", {"bbox": [[1, 2, 3, 4]], "label": ["boat"]}, {})},
            None,
            (1, 2, 4, 6),
        ),
        (
            DATA | {"labels.json": {"labels": {"a": [{"label": "boat", "bounding_box": [0.5, 0, 0.25, 1]}]}}},
            (1, 1),
            (0.5, 0, 0.75, 1),
        ),
    ],
)
def test_boxes(files, size, box, tmp_path):
    image = read_labels(lay(tmp_path, files), strict=True).images[0]
    assert (image.size, image.boxes[0]) == (size, Box("boat", *box))


def test_boxes_that_fit_only_as_corners(tmp_path):
    row = {"file_name": "a.jpg", "width": 100, "height": 50, "objects": [{"bbox": [60, 20, 90, 45], "label": "boat"}]}
    lay(tmp_path, {"a.jpg": "", "metadata.jsonl": row})
    assert read_labels(tmp_path).images[0].boxes == (Box("boat", 60, 20, 90, 45),)


def test_the_spelling_of_tags(tmp_path):
    lay(tmp_path, BATCHES | {"10_one/a.txt": r"saber_\(fate\), ^_^, ;d, 1girl, a girl is here", "5_two/b.txt": ""})
    assert tags(tmp_path) == {"a.jpg": {"saber (fate)", "^_^", ";d", "1girl"}, "b.jpg": set()}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x/a.txt": "a photo of a boat", "x/c.txt": "Waves break on rocks, and gulls fly."}, "a.txt .* hold captions"),
        ({"via.json": {"a.jpg1": {"filename": "a.jpg", "regions": []}, "c.jpg2": {"filename": "c.jpg"}}}, "via.json"),
        ({"labels.txt": "x/a.jpg boat\nx/c.jpg sea\n"}, "labels.txt"),
        ({"metadata.jsonl": rows("text", "a boat at sea", "the sea")}, "metadata.jsonl"),
        ({"imagelabels.mat": "MATLAB"}, "imagelabels.mat"),
        ({f"ann/{name}.jpg.json": {"objects": [{"classTitle": "boat"}]} for name in "abc"}, "a.jpg.json"),
        ({"train-annotations.csv": VERIFIED} | TRAIN, "oidv7-class-descriptions.csv"),
    ],
)
def test_folders_and_codes_never_stand_in_for_labels(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_labels(lay(tmp_path, empty("x/a.jpg", "x/c.jpg", "y/b.jpg") | files))


@pytest.mark.parametrize(
    "files",
    [
        {
            f"{name}.jpg.json": {"title": "a.jpg", "photoTakenTime": {}, "tags": ["me"]}
            for name in ("x/a", "x/c", "y/b")
        },
        {"LICENSE.txt": "x/a.jpg by Ann\nx/c.jpg by Bo\n", "x/a.npz": "latents"},
        {"meta/train.txt": "x/a\nx/c\n", "meta/train.json": {"x": ["x/a", "x/c"]}, "labels.txt": "a.jpg 0\nc.jpg 0\n"},
    ],
)
def test_other_files_leave_the_folders_as_concepts(files, tmp_path):
    assert read_labels(lay(tmp_path, empty("x/a.jpg", "x/c.jpg", "y/b.jpg") | files)).concepts == ["x", "y"]


@pytest.mark.parametrize(
    "mapping",
    [
        {"LOC_synset_mapping.txt": "n00000001 sea lion, Otaria\nn00000002 crane\nn00000003 crane\n"},
        {"meta/map_clsloc.txt": "n00000001 1 sea_lion\nn00000002 2 crane\nn00000003 3 crane\n"},
        {
            "imagenet_class_index.json": {
                n: [f"n0000000{n}", name] for n, name in enumerate(["sea_lion", "crane", "crane"], 1)
            }
        },
    ],
)
def test_synsets_are_named(mapping, tmp_path):
    lay(tmp_path, mapping | empty(*(f"train/n0000000{number}/a.jpg" for number in "123")))
    assert read_labels(tmp_path / "train").concepts == ["crane (n00000002)", "crane (n00000003)", "sea lion"]


@pytest.mark.parametrize("seed", range(12))
def test_names_may_be_spelled_in_several_ways(seed, tmp_path):
    rng = random.Random(seed)
    ways = [
        "",
        "./",
        "images/",
        "images\\",
        "..\\images\\",
        "C:\\my set\\images\\",
        "/home/me/set/images/",
        "D:\\pics\\",
    ]
    names = [f"{rng.choice(ways)}{number}.jpg" for number in range(9)]
    document = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "categories": [{"id": number, "name": f"c{number}"} for number in range(9)],
        "annotations": [{"image_id": number, "category_id": number} for number in range(9)],
    }
    listing = "image,tags\n" + "".join(f"{name},c{number}\n" for number, name in enumerate(names))
    lay(tmp_path, empty(*(f"images/{number}.jpg" for number in range(9))) | {"ann/x.json": document, "x.csv": listing})
    for labels in ("ann/x.json", "x.csv"):
        for images in ((), (tmp_path / "images",), (tmp_path,)):
            assert tags(tmp_path / labels, *images) == {f"{number}.jpg": {f"c{number}"} for number in range(9)}


@pytest.mark.parametrize("missing", ["other/1.jpg", "val/3.jpg"])
def test_a_missing_photo_is_not_replaced_by_its_namesake(missing, tmp_path):
    lay(tmp_path, empty("images/1.jpg", "images/2.jpg", "images/3.jpg", "val/9.jpg"))
    lay(tmp_path, {"x.csv": f"image,tags\nimages/1.jpg,sky\n2.jpg,sky\n{missing},sea\n"})
    labels = read_labels(tmp_path / "x.csv")
    assert (labels.concepts, len(labels.images), len(labels.skipped)) == (["sky"], 2, 1)


def test_a_signed_url_is_skipped_alone(tmp_path):
    urls = ["http://127.0.0.1:9/p?id=1", "http://127.0.0.1:9/p?id=2", "http://127.0.0.1:9/p?X-Amz-Signature=hush"]
    lay(tmp_path, {"x.csv": "image,tags\n" + "".join(f"{url},sky\n" for url in urls)})
    labels = read_labels(tmp_path / "x.csv")
    assert [image.path for image in labels.images] == urls[:2]
    assert [item for item, _ in labels.skipped] == [f"{tmp_path}/x.csv, line 4"]
    assert "hush" not in repr(labels)


@pytest.mark.parametrize(
    ("folders", "sidecar", "concepts"),
    [
        (("cat", "dog"), False, ["cat", "dog"]),
        (("cat", "dog"), True, ["stock"]),
        (("2019 Rome", "Home"), False, ["stock"]),
    ],
)
def test_a_few_keywords_outrank_folders_only_in_a_library(folders, sidecar, concepts, tmp_path):
    packet = b"http://ns.adobe.com/xap/1.0/\0" + xmp(["stock"]).encode()
    jpeg = b"\xff\xd8\xff\xe1" + (len(packet) + 2).to_bytes(2) + packet + b"\xff\xd9"
    lay(tmp_path, empty(*(f"{folder}/{name}.jpg" for folder in folders for name in "abc")))
    lay(tmp_path, {f"{folders[0]}/a.xmp": xmp(["stock"])} if sidecar else {f"{folders[0]}/a.jpg": jpeg})
    assert read_labels(tmp_path).concepts == concepts
