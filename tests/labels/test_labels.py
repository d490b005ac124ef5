import csv
import json
import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import Box, concept_name, read_labels, read_tag_corpus, read_text_corpus, read_vocabulary

EXPECTED = {"a.jpg": {"sky", "sea"}, "b.jpg": {"café"}, "c.jpg": set()}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict) else content
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    touch(folder / "images", *EXPECTED, "sub/d.jpg")
    return lambda content, **options: read_labels(write(folder / "labels.txt", content), **options)


def tags(labels):
    return {image.path.name: set(image.concepts) for image in labels.images}


def coco(annotations, images=None):
    return {
        "images": images or [{"id": 1, "file_name": "a.jpg", "width": 40, "height": 30}],
        "annotations": annotations,
        "categories": [{"id": 1, "name": "Sky "}, {"id": "two", "name": "sea"}, {"id": 3, "name": "unused"}],
    }


def annotation(category_id=1, image_id=1, **fields):
    return {"image_id": image_id, "category_id": category_id, **fields}


@pytest.mark.parametrize(
    "text",
    [
        "image,tags\na.jpg,sky;sea\nb.jpg,café\nc.jpg,\n",
        'image,tags\na.jpg,"Sky, sea,sky " \nb.jpg,CAFE\u0301\nc.jpg',
        "image, tags\na.jpg, sky, sea\nb.jpg, café\nc.jpg\n",
        "image;tags\na.jpg;sky;sea\nb.jpg;café\nc.jpg;\n",
        "Keywords\tFile Name\nsky|sea\ta.jpg\ncafé\tb.jpg\n\tc.jpg\n",
        "\ufeffsep=;\r\nPhoto;list\r\n;\r\nIMAGE;Tags;\r\na.jpg;sky,sea;\r\n;;\r\nb.jpg;café\r\nc.jpg",
        "image,label\na.jpg,sky\nb.jpg,café\nimage,label\n./a.jpg,sea\nc.jpg,\n",
        "id,file,tag 1,tag 2,note\n1,a.jpg,sky,sea,x\n2,b.jpg,,café,\n3,c.jpg,,,y\n",
        ",image,tags\n0,a.jpg,\"['sky', 'sea']\"\n1,b.jpg,['café']\n2,c.jpg,[]\n",
        "ImageID,LabelName,Confidence\na,sky,1\na,sea,1\nb,café,1\nc,sky,0\n",
        "image,Sky,sea,café,never\na.jpg,1,1,0,0\nb.jpg,0,0,1,0\nc.jpg,0,0,0,0\n",
        "id;image;sky;sea;café\n0;a.jpg;TRUE;1,0;\n1;b.jpg;no;0.0;x\n2;c.jpg;;;\n",
    ],
)
def test_tables_as_people_write_them(read, text):
    labels = read(text, strict=True)
    assert tags(labels) == EXPECTED
    assert labels.concepts == ["café", "sea", "sky"]


def test_a_concept_may_be_called_label(read):
    assert tags(read("image,label,sky\na.jpg,1,0\nb.jpg,0,1\n")) == {"a.jpg": {"label"}, "b.jpg": {"sky"}}


def test_bad_rows_are_named_by_line_and_skipped(read):
    text = "image,sky,sea,note\na.jpg,1,0,ok\n\nb.jpg,2,0,ok\nb.jpg,1\n,1,0,ok\ngone.jpg,1,0,ok\n"
    labels = read(text)
    assert tags(labels) == {"a.jpg": {"sky"}}
    reasons = {1: "'note'", 4: "'2' under 'sky'", 5: "2 cells", 6: "no photo", 7: "'gone.jpg'"}
    for skipped, (line, reason) in zip(labels.skipped, reasons.items(), strict=True):
        assert skipped.item.endswith(f"labels.txt, line {line}")
        assert reason in skipped.reason
    with pytest.raises(InputError, match=r"line 1: .*4 more.*--strict"):
        read(text, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a.jpg,sky\n", "image,tags"),
        ("image,tags\n", "gives no photo a concept"),
        ("image,caption\na.jpg,A day out\n", "line 1: no column holds labels"),
        ('image,tags\na.jpg,"sky\nb.jpg,sea\n', "line 2: malformed row"),
        ("image,tags\nb.jpg,café\n".encode("cp1252"), "line 2: not UTF-8"),
        ("image,tags\na.jpg,sky\n".encode("utf-16"), "line 1: not UTF-8"),
        ("image,tags\na.jpg,sky\nx.jpg,sky\ny.jpg,sky\n", r"2 of 3 photos.*x\.jpg.*--images"),
        (b"PK\3\4", "an archive or a workbook"),
        ('{"images":\n[{', "line 2, column 3: not valid JSON"),
        ('[{"image_id": 1, "category_id": 1}]', 'no "images" list'),
        ({"images": [], "categories": []}, 'no "annotations" list'),
        (coco([], [{"id": 1, "file_name": "a.jpg"}, {"id": "1", "file_name": "b.jpg"}]), "share the id"),
        pytest.param('{"a":' * 200_000, "JSON", id="deep"),
    ],
)
def test_unusable_files_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("first", ["```json", "// exported", "/* two\nlines */", "# note"])
def test_text_above_json_is_named(tmp_path, first):
    (path := tmp_path / "labels.JSON").write_text(first + '\r\n[{"image": "a.jpg", "tags": ["sky"]}]')
    with pytest.raises(InputError, match=r"line 1: not valid JSON\. Remove the comment"):
        read_labels(path)


def test_paths_that_are_no_label_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in ((tmp_path / "gone", "No such"), (tmp_path, "holds no labels"), (tmp_path / "pipe", "not a")):
        with pytest.raises(InputError, match=message):
            read_labels(path)
    with pytest.raises(InputError, match="there is no folder"):
        read_labels(tmp_path / "pipe", tmp_path / "gone")


def test_coco(read):
    images = [
        {"id": 2**70, "file_name": "a.jpg", "width": 40, "height": 30},
        {"id": 2**70 + 1, "file_name": "b.jpg", "width": 0, "height": 0},
        {"id": "x", "file_name": "c.jpg"},
        {"id": 4, "file_name": "sub\\d.jpg"},
        {"id": 5, "file_name": "a.jpg"},
    ]
    annotations = [
        annotation(1, str(2**70), bbox=[-2, 1.5, 50, 4]),
        annotation("two", 5, segmentation=[[1, 2, 9, 3, 4, 8]]),
        annotation(1, 2**70 + 1, bbox=[1, 1, 0, 5]),
        annotation("two", 2**70 + 1, bbox=[1, 1, 5, 5], iscrowd=1, segmentation={"counts": "abc"}),
        {
            "image_id": 4.0,
            "segments_info": [{"category_id": "1", "bbox": [0, 0, 2, 2]}, {"category_id": "two"}],
        },
    ]
    labels = read(coco(annotations, images), strict=True)
    assert [(image.path.name, image.concepts, image.boxes, image.size) for image in labels.images] == [
        ("a.jpg", ("sky", "sea"), (Box("sky", -2, 1.5, 48, 5.5), Box("sea", 1, 2, 9, 8)), (40, 30)),
        ("b.jpg", ("sky", "sea"), (), None),
        ("c.jpg", (), (), None),
        ("d.jpg", ("sky", "sea"), (Box("sky", 0, 0, 2, 2),), None),
    ]
    assert labels.concepts == ["sea", "sky"]
    assert labels.matrix(["tree", "sky"]).tolist() == [[0, 1], [0, 1], [0, 0], [0, 1]]
    assert not labels.matrix(["tree"]).any()


def test_bad_annotations_are_named_and_skipped(read):
    labels = read(coco([annotation(9), annotation(1, 9), None, annotation(bbox=[0, 0, float("nan"), 1])]))
    assert [skipped.item.split(", ")[-1] for skipped in labels.skipped] == [f"annotations[{n}]" for n in range(4)]
    assert (labels.images[0].concepts, labels.images[0].boxes) == (("sky",), ())


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=8,
)


@given(JSON_VALUES)
def test_any_value_in_any_coco_field_leaves_the_other_entries(read, value):
    fields = ["id", "file_name", "width", "name", "image_id", "category_id", "bbox", "segmentation"]
    for field in [*fields, "iscrowd", "segments_info"]:
        document = coco([annotation(), annotation("k", "k") | {field: value}, value])
        document["images"] += [
            {"id": "k", "file_name": "b.jpg", "width": 1, "height": 1, field: value},
            value,
        ]
        document["categories"] += [{"id": "k", "name": "k", field: value}, value]
        if field != "id" or value not in (1, 3, "1", "3", "two"):
            assert "sky" in read(document).images[0].concepts


@given(st.text(alphabet=',;"\n\t 01ax\\/.', max_size=30), st.sampled_from(["image,tags", "image,sky,sea"]))
def test_any_table_gives_labels_or_a_message(read, text, header):
    try:
        outcome = str(read(f"{header}\na.jpg,1,0\n{text}").images[0].path)
    except InputError as error:
        outcome = str(error)
    assert outcome.endswith("a.jpg") or "labels.txt" in outcome


@pytest.mark.parametrize(
    ("labels", "written", "photo"),
    [
        ("l.csv", "a.jpg", "a.jpg"),
        ("l.csv", "a.jpg", "JPEGImages/a.jpg"),
        ("train.csv", "a.jpg", "images/train/a.jpg"),
        ("annotations/instances_val2017.csv", "a.jpg", "val2017/a.jpg"),
        ("l.csv", "C:\\Users\\me\\a.jpg", "Images/a.jpg"),
        ("l.csv", "/moved/away/trip/a.jpg", "images/trip/a.jpg"),
        ("l.csv", "é.jpg", "e\u0301.jpg"),
    ],
)
def test_photos_are_found_in_the_usual_places(tmp_path, labels, written, photo):
    touch(tmp_path / "set", photo)
    (image,) = read_labels(write(tmp_path / "set" / labels, f"image,tags\n{written},sky")).images
    assert image.path.samefile(tmp_path / "set" / photo)


def test_the_given_folder_wins(tmp_path):
    touch(tmp_path, "a.jpg", "small/a.jpg")
    for name in ("a.jpg", tmp_path / "a.jpg"):
        path = write(tmp_path / "l.csv", f"image,tags\n{name},sky")
        assert read_labels(path).images[0].path == tmp_path / "a.jpg"
        assert read_labels(path, tmp_path / "small").images[0].path == tmp_path / "small/a.jpg"


def test_a_namesake_never_stands_in_for_a_missing_photo(tmp_path):
    touch(tmp_path, "images/x/1.jpg", "images/x/2.jpg", "images/1.jpg", "y/1.jpg")
    labels = read_labels(write(tmp_path / "l.csv", "image,tags\nx/1.jpg,sky\nx/2.jpg,sky\ny/1.jpg,sea"))
    assert labels.concepts == ["sky"]
    assert "'y/1.jpg'" in labels.skipped[0].reason


@given(st.text())
def test_concept_names_are_a_normal_form(text):
    name = concept_name(text)
    assert concept_name(name) == name == concept_name(f"\ufeff {unicodedata.normalize('NFD', text)}\n")


def test_concept_names():
    assert {concept_name(text) for text in ("Palm Tree", " palm\xa0 tree", "\uff50alm tree\u200b")} == {"palm tree"}
    assert concept_name("Straße") == "straße"


def test_corpora(tmp_path):
    path = write(tmp_path / "c.txt", '\ufeffSky, sea,sky\r\n\r\n"sun;palm\xa0tree"\n')
    assert read_tag_corpus(path) == [("sky", "sea"), ("sun", "palm tree")]
    assert list(read_text_corpus(path)) == ["Sky, sea,sky", '"sun;palm tree"']


@pytest.mark.parametrize("reader", [read_vocabulary, read_tag_corpus, read_text_corpus])
def test_unusable_text_files(tmp_path, reader):
    for content, message in ((b" \n", "holds no"), (b"sky\ncaf\xe9\n", "line 2: not UTF-8")):
        with pytest.raises(InputError, match=message):
            list(reader(write(tmp_path / "t.txt", content)))
    with pytest.raises(InputError, match=r"cannot read .*gone"):
        list(reader(tmp_path / "gone"))


def test_real_label_files(data):
    for name, photos, concepts in (
        ("osr/train.json", 2148, 33),
        ("formats/voc100/coco/instances_default.json", 100, 20),
    ):
        labels = read_labels(data / name, strict=True)
        assert (len(labels.images), len(labels.concepts)) == (photos, concepts)
        boxes = len(json.loads((data / name).read_bytes())["annotations"])
        assert sum(len(image.boxes) for image in labels.images) == boxes
    corel = read_labels(data / "corel5k/train.csv", strict=True)
    with open(data / "corel5k/train.csv") as stream:
        assert tags(corel) == {row["image"]: set(row["tags"].split(";")) - {""} for row in csv.DictReader(stream)}
    assert corel.concepts == sorted(read_vocabulary(data / "corel5k/words.txt").concepts)
    assert len(read_tag_corpus(data / "context/flickr-tags.txt")) == 20_015
