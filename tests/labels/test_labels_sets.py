"""Whole data sets as tools lay them out: splits, class folders, backgrounds, shards and Label Studio."""

import csv
import io
import json
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.labels import Vocabulary, read_labels

ROW = "{} .5 .5 .2 .2\n"


def lay(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def empty(*names):
    return dict.fromkeys(names, "")


def tags(path, *images, **options):
    labels = read_labels(path, *images, strict=True, **options)
    return {image.path.name.rpartition("::")[2]: set(image.concepts) for image in labels.images}


def voc(*names, difficult=()):
    objects = (f"<object><name>{n}</name><difficult>{int(n in difficult)}</difficult></object>" for n in names)
    return f"<annotation>{''.join(objects)}</annotation>"


def coco(photo, concept):
    return {
        "images": [{"id": 1, "file_name": photo}],
        "categories": [{"id": 1, "name": concept}],
        "annotations": [{"image_id": 1, "category_id": 1}],
    }


def shard(members):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return stream.getvalue()


def table(rows, delimiter=","):
    writer = csv.DictWriter(stream := io.StringIO(), sorted({key for row in rows for key in row}), delimiter=delimiter)
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows)
    return stream.getvalue()


PARTS = [("train", "a", "sky"), ("val", "b", "sea"), ("test", "c", "sun")]
NAMES = "sky\nsea\nsun\n"


def each(make):
    """``make`` gives the files of one split, from its name, its photo's stem, its concept and that one's number."""
    return {name: text for number, part in enumerate(PARTS) for name, text in make(*part, number).items()}


SPLIT_SETS = {
    "class folders": each(lambda s, p, c, n: empty(f"{s}/{c}/{p}.jpg")) | empty("test2/x.jpg"),
    "splits in class folders": each(lambda s, p, c, n: empty(f"photos/{c}/{s}/{p}.jpg")),
    "darknet": each(lambda s, p, c, n: {f"o/{p}.jpg": "", f"o/{p}.txt": ROW.format(n), f"{s}.lst": f"data/o/{p}.jpg"})
    | {"o.names": NAMES, "o.data": "train=data/train.lst\nvalid = val.lst\ntest = test.lst\nnames = data/o.names"},
    "yolo lists": each(lambda s, p, c, n: {f"images/{p}.jpg": "", f"labels/{p}.txt": ROW.format(n)})
    | each(lambda s, p, c, n: {f"{s}.txt": f"C:\\set\\images\\{p}.jpg\r\n", "classes.txt": NAMES}),
    "yolo folders": each(lambda s, p, c, n: {f"{s}/images/{p}.jpg": "", f"{s}/labels/{p}.txt": ROW.format(n)})
    | {"classes.txt": NAMES},
    "yolo yaml": each(lambda s, p, c, n: {f"images/{n}/{p}.jpg": "", f"labels/{n}/{p}.txt": ROW.format(n)})
    | {"data.yaml": "Train: images/0\nValidation: images/1\ntest: ../images/2\nnames: [sky, sea, sun]"},
    "voc": each(lambda s, p, c, n: {f"JPEGImages/{p}.jpg": "", f"Annotations/{p}.xml": voc(c)})
    | each(lambda s, p, c, n: {f"ImageSets/Main/{s}.txt": p, f"ImageSets/Main/sky_{s}.txt": f"{p} -1"})
    | {"ImageSets/Main/trainval.txt": "a\nb\n"},
    "voc folders": each(lambda s, p, c, n: {f"{s}/{p}.jpg": "", f"{s}/{p}.xml": voc(c)}),
    "cvat": each(lambda s, p, c, n: empty(f"images/{s}/{p}.jpg"))
    | {
        "annotations.xml": "<annotations>{}</annotations>".format(
            "".join(f'<image name="{p}.jpg" subset="{s}"><tag label="{c}"/></image>' for s, p, c in PARTS)
        )
    },
    "roboflow": each(lambda s, p, c, n: {f"{s}/{p}.jpg": "", f"{s}/_annotations.coco.json": coco(f"{p}.jpg", c)}),
    "fiftyone": each(lambda s, p, c, n: {f"{s}/data/{p}.jpg": "", f"{s}/labels.json": coco(f"/old/{p}.jpg", c)}),
    "datumaro": each(lambda s, p, c, n: {f"annotations/instances_{s}.json": coco(f"{p}.jpg", c)})
    | each(lambda s, p, c, n: {f"images/{s}/{p}.jpg": "", f"annotations/labels_{s}.json": coco(f"{p}.jpg", "x")}),
    "column": empty("a.jpg", "b.jpg", "c.jpg")
    | {"l.csv": "image,Split,sky,sea,sun\na.jpg,train,1,0,0\nb.jpg,val,0,1,0\nc.jpg,test,0,0,1\n"},
    "field": empty("a.jpg", "b.jpg", "c.jpg") | {"l.json": [{"image": p, "tags": c, "split": s} for s, p, c in PARTS]},
    "shards": each(lambda s, p, c, n: {f"set-{s}-00.tar": shard({f"{p}.jpg": "", f"{p}.cls": f"{n}\n"})})
    | {"classes.txt": NAMES},
}


@pytest.mark.parametrize("name", SPLIT_SETS)
def test_each_command_reads_its_own_split(name, tmp_path):
    lay(tmp_path, SPLIT_SETS[name])
    assert tags(tmp_path) == {"a.jpg": {"sky"}}
    assert tags(tmp_path, held_out=True) == tags(tmp_path, split="validation") == {"b.jpg": {"sea"}}
    assert tags(tmp_path, split="TEST") == {"c.jpg": {"sun"}}
    with pytest.raises(UsageError, match=r"no split 'x'.*: .*test"):
        read_labels(tmp_path, split="x")


@pytest.mark.parametrize(("name", "part"), [("voc", "Annotations"), ("darknet", "o"), ("darknet", "o.data")])
def test_a_part_of_a_set_keeps_its_splits(name, part, tmp_path):
    assert tags(lay(tmp_path, SPLIT_SETS[name]) / part) == {"a.jpg": {"sky"}}


def test_a_held_out_split_is_never_trained_on_in_silence(tmp_path, caplog):
    assert len(tags(lay(tmp_path, empty("test/sky/a.jpg", "test/sea/b.jpg")))) == 2
    assert "only the held-out split 'test'" in caplog.text
    with pytest.raises(UsageError, match=r"no training split.*test, val"):
        read_labels(lay(tmp_path, empty("val/sky/c.jpg")))
    with pytest.raises(UsageError, match="states no splits"):
        read_labels(tmp_path / "test/", split="val")


def test_a_lost_training_split_is_not_replaced_in_silence(tmp_path, caplog):
    lay(tmp_path / "coco", SPLIT_SETS["roboflow"] | empty("train/_annotations.coco.json", "val/_annotations.coco.json"))
    read_labels(tmp_path / "coco")
    assert "only the held-out split 'test'" in caplog.text
    (lay(tmp_path / "darknet", SPLIT_SETS["darknet"]) / "train.lst").unlink()
    with pytest.raises(InputError, match='no labels for its "train" photos'):
        read_labels(tmp_path / "darknet")


def test_label_studio_as_yolo_without_its_photos(tmp_path):
    files = {"classes.txt": "sky", "notes.json": {"categories": [{"id": 0}]}, "labels/0a1b2c3d-a.txt": ROW.format(0)}
    assert tags(lay(tmp_path / "export", files), lay(tmp_path / "photos", empty("a.jpg"))) == {"a.jpg": {"sky"}}


def test_class_folders(tmp_path):
    lay(tmp_path, empty("Palm Tree/2020/a.jpg", "train/b.jpg", "no_label/c.jpg", ".cache/d.jpg"))
    assert tags(tmp_path) == {"a.jpg": {"palm tree"}, "b.jpg": {"train"}}
    with pytest.raises(InputError, match="no folder for each concept"):
        read_labels(tmp_path / "Palm Tree")


@pytest.mark.parametrize("train", ["images/train", "train.txt"])
@pytest.mark.parametrize("given", ["", "data.yaml", "labels/train"])
def test_a_yolo_photo_with_no_rows_is_a_background_whatever_its_namesake_has(train, given, tmp_path):
    files = empty("images/train/a.jpg", "images/train/b.jpg", "images/val/b.jpg")
    files |= {"labels/train/a.txt": ROW.format(0), "labels/val/b.txt": ROW.format(0)}
    files |= {"train.txt": "./images/train/a.jpg\n./images/train/b.jpg\n"}
    lay(tmp_path, files | {"data.yaml": f"train: {train}\nval: images/val\nnames: [sky]"})
    assert tags(tmp_path / given) == {"a.jpg": {"sky"}, "b.jpg": set()}


@pytest.mark.parametrize(
    "row",
    [".5 .5 .2 .2 .9 .9 2 0 0 0", ".5 .5 .2 .2 .9 .9 1.000000", ".5 .4 .6 .5 .5 .6 .4 .5", ".4 .4 .6 .4 .6 .6 0.87"],
    ids=["pose", "one key point", "oriented", "segment with confidence"],
)
def test_rows_of_other_yolo_tasks(row, tmp_path):
    (image,) = read_labels(lay(tmp_path, {"a.jpg": "", "a.txt": f"0 {row}", "classes.txt": "sky"}), strict=True).images
    assert image.boxes[0][1:] == pytest.approx((0.4, 0.4, 0.6, 0.6))


def test_a_difficult_object_counts_neither_way(tmp_path, run):
    files = {"a.xml": voc("sky", "sea", difficult=["sea"]), "b.xml": voc("sky", "sea"), "c.xml": voc("sky")}
    lay(tmp_path / "voc", files)
    results = []
    for score in (0.01, 0.99):
        rows = f"a,sky,.9\na,sea,{score}\nb,sky,.9\nb,sea,.8\nc,sky,.9\n"
        lay(tmp_path, {"s.csv": "image,concept,score\n" + rows})
        results.append(run("evaluate", tmp_path / "voc", "--scores", tmp_path / "s.csv").fields)
    assert results[0] == results[1]
    assert [results[0][name] for name in ("map", "recall", "word_precision")] == [1, 1, 1]
    assert results[0]["precision"] == pytest.approx((1 + 1 + 0.5) / 3, abs=1e-3)


def test_the_commands_take_a_split_and_a_separator(scenes, tmp_path, run):
    photos = sorted((scenes / "images").iterdir())[:14]
    rows = (f"{p},clear {'ab'[n % 2]},{'train' if n < 11 else 'val'}\n" for n, p in enumerate(photos))
    labels, model = lay(tmp_path, {"l.csv": "image,tags,split\n" + "".join(rows)}) / "l.csv", tmp_path / "m.h5"
    spaced = ("--tag-separator", " ")
    assert run("train", labels, *spaced, "--features", "gist", "--out", model).fields["training_images"] == 11
    assert run("evaluate", labels, *spaced, "--model", model).fields["images"] == 3
    assert run("evaluate", labels, *spaced, "--model", model, "--split", "train").fields["split"] == "train"


def read_cells(folder, heading, cells, **options):
    text = f"image,{heading}\n" + "".join(f'{number}.jpg,"{cell}"\n' for number, cell in enumerate(cells))
    return read_labels(lay(folder, {"l.csv": text}) / "l.csv", photos=False, **options).concepts


@pytest.mark.parametrize(
    ("heading", "cells"), [("tags", ["clear coast", "clear forest"]), ("label", ["rust", "scab", "scab rust"])]
)
def test_tags_with_spaces_between_them_need_the_option(heading, cells, tmp_path):
    with pytest.raises(InputError, match="--tag-separator ' '"):
        read_cells(tmp_path, heading, cells)
    assert read_cells(tmp_path, heading, cells, tag_separator=" ") == sorted(set(" ".join(cells).split()))
    assert read_cells(tmp_path, heading, cells, tag_separator=";") == sorted(cells)
    assert read_cells(tmp_path, heading, cells, known=lambda: [Vocabulary(cells)]) == sorted(cells)


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("tags", ["traffic light", "stop sign", "hot dog", "dog"]),
        ("tags", ["traffic light;car", "traffic sign"]),
        ("label", ["red car", "red bus", "blue car", "blue bus"]),
    ],
)
def test_names_of_several_words_need_no_option(heading, cells, tmp_path):
    assert read_cells(tmp_path, heading, cells) == sorted(";".join(cells).split(";"))


@pytest.mark.parametrize(
    ("content", "a", "b"),
    [
        ("image,class_0,class_1\na.jpg,1,0\nb.jpg,0,1\n", {"class_0"}, {"class_1"}),
        ([{"image": "a", "tag1": 1, "tag2": 0}, {"image": "b", "tag1": 0, "tag2": 1}], {"tag1"}, {"tag2"}),
        ("image,label1,label2\na.jpg,1,0\nb.jpg,2,1\n", {"0", "1"}, {"1", "2"}),
        ("image,label\na.jpg,1\nb.jpg,0\n", {"1"}, {"0"}),
        ('SourceFile,FileName,Label,XMP-dc:Subject\n./a.jpg,x,Red,"sky, sea"\nb.jpg,y,,-\n', {"sky", "sea"}, set()),
        ('SourceFile,HierarchicalSubject,Subject\na.jpg,"x|y, gpu-hcp|z","x, y, z"\nb.jpg.xmp,,w\n', {"y"}, {"w"}),
        ([{"SourceFile": "a.jpg", "Keywords": ["x, y"]}, {"SourceFile": "b.jpg", "Subject": 7}], {"x, y"}, {"7"}),
    ],
)
def test_numbered_headings_and_exiftool(content, a, b, tmp_path):
    assert tags(lay(tmp_path, empty("a.jpg", "b.jpg") | {"l": content}) / "l") == {"a.jpg": a, "b.jpg": b}


SIZE = {"original_width": 200, "original_height": 100}
TURNED = {"x": 50, "y": 20, "width": 10, "height": 40, "rotation": 90, "rectanglelabels": ["Boat"]}
OUTLINE = {"points": [[10, 10], [20, 10], [20, 30]], "polygonlabels": ["sea"]}
UPLOADS = [f"/data/upload/3/0a1b2c3d-{name}" for name in ("a_1.jpg", "b.jpg", "c.jpg")]


def work(*values, **more):
    return {"result": [SIZE | {"value": value} for value in values], "was_cancelled": False} | more


TASKS = [
    {
        "annotations": [work(TURNED, OUTLINE, {"choices": ["day", "calm"]}), work({"choices": ["x"]}, was_cancelled=1)],
        "predictions": [work({"choices": ["guess"]})],
        "data": {"img": UPLOADS[0]},
    },
    {"annotations": [work({"taxonomy": [["sky", "cloud"]]}, {"text": ["Nice"]}, {"choices": ["day"]})]}
    | {"data": {"img": UPLOADS[1]}},
    {"annotations": [work(was_cancelled=True)], "data": {"img": UPLOADS[2]}},
]
KEPT = {"annotator": 1, "annotation_id": 1, "id": 1, "lead_time": 0.0, "created_at": "2024-01-01T10:00:00Z"}
FLAT = [
    KEPT | {"img": UPLOADS[0], "shapes": [SIZE | TURNED, OUTLINE], "mood": {"choices": ["day", "calm"]}},
    KEPT | {"img": UPLOADS[1], "kind": [{"taxonomy": [["sky", "cloud"]]}], "mood": "day", "note": "Nice"},
    {"img": UPLOADS[2], "id": 3, "annotation_id": ""},
]
EXPORTS = {"l.json": TASKS, "min.json": FLAT, "l.csv": table(FLAT), "l.tsv": table(FLAT, "\t")}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_of_label_studio(name, tmp_path):
    lay(tmp_path, empty("a (1).jpg", "0a1b2c3d-b.jpg", "c.jpg") | {name: EXPORTS[name]})
    assert tags(tmp_path) == {"a (1).jpg": {"boat", "sea", "day", "calm"}, "0a1b2c3d-b.jpg": {"cloud", "day"}}
    boxes = {box.concept: box[1:] for box in read_labels(tmp_path / name).images[0].boxes}
    assert boxes == {"boat": pytest.approx((0.3, 0.2, 0.5, 0.4)), "sea": pytest.approx((0.1, 0.1, 0.2, 0.3))}


def test_label_studio_addresses_and_uploads_of_one_name(tmp_path):
    def rows(*photos):
        return {"l.csv": table([KEPT | {"image": photo, "weather": "sun"} for photo in photos])}

    lay(tmp_path, empty("trip/é a.jpg", "a.jpg", "b.jpg", "c.jpg"))
    lay(tmp_path, rows("http://localhost:8080/data/local-files/?d=home/trip/%C3%A9%20a.jpg"))
    assert tags(tmp_path) == {"é a.jpg": {"sun"}}
    labels = read_labels(lay(tmp_path, rows(*(f"/data/upload/1/0000000{n}-{p}.jpg" for n, p in enumerate("aabc")))))
    assert ([image.path.name for image in labels.images], len(labels.skipped)) == (["b.jpg", "c.jpg"], 2)


SAMPLES = {"a.jpg": "", "a.cls": "sky", "a.txt": "A fine day", "b.jpg": "", "b.txt": "sea, sun"}
SAMPLES |= {"c.png": "", "c.json": '{"labels": ["sun"], "width": 1}'}


def test_a_webdataset_holds_its_labels(tmp_path):
    lay(tmp_path, {"0.tar": shard(SAMPLES)})
    assert tags(tmp_path) == tags(tmp_path / "0.tar") == {"a.jpg": {"sky"}, "b.jpg": {"sea", "sun"}, "c.png": {"sun"}}
    labels = read_labels(lay(tmp_path, {"1.tar": shard({"d.jpg": "", "d.json": "{"})}))
    assert labels.skipped == [(f"{tmp_path}/1.tar::d.jpg", "d.json is not valid JSON")]


@pytest.mark.parametrize(
    ("name", "images"), [("s/0.tar::x/a.jpg", None), ("/old/0.tar::x/a.jpg", "s"), ("x/a.jpg", "s"), ("a", "s/0.tar")]
)
def test_labels_name_tar_members(name, images, tmp_path):
    lay(tmp_path, {"s/0.tar": shard({"x/a.jpg": ""}), "l.csv": f"image,tags\n{name},sky\n"})
    (image,) = read_labels(tmp_path / "l.csv", images and tmp_path / images).images
    assert str(image.path) == f"{tmp_path}/s/0.tar::x/a.jpg"


WHOLE = SPLIT_SETS | {name: empty("a_1.jpg", "b.jpg") | {name: content} for name, content in EXPORTS.items()}
WHOLE["exiftool"] = empty("a.jpg", "b.jpg") | {"l.csv": 'SourceFile,Subject\na.jpg,"blue sky, sea"\nb.jpg,sun\n'}
WHOLE["webdataset"] = {"0.tar": shard(SAMPLES)}


@pytest.mark.parametrize("name", WHOLE)
def test_a_name_that_is_no_text_is_refused_with_its_place(name, tmp_path):
    for file in [file for file in lay(tmp_path, WHOLE[name]).rglob("*") if file.is_file()]:
        data = file.read_bytes()
        file.write_bytes(data.replace(b"sky", "\uffff".encode()).replace(b"day", "\uffff".encode()))
    for folder in list(tmp_path.rglob("sky")):
        folder.rename(folder.with_name("\uffff"))
    with pytest.raises(InputError, match=rf"^{tmp_path}.*U\+FFFF|^{tmp_path}.*line 1: not valid XML"):
        read_labels(tmp_path, strict=True)


def outcome(files):
    """The labels, or None after a message that names the place."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            return read_labels(lay(Path(folder), files))
        except (InputError, UsageError) as error:
            message = str(error)
        assert folder in message
        return None


@pytest.mark.parametrize("name", WHOLE)
@given(st.integers(0, 99), st.floats(0, 1), st.sampled_from([0, 1, 9, 10**6]), st.binary(max_size=2))
def test_damaged_sets_give_labels_or_a_message(name, which, place, cut, piece):
    files = {file: text if isinstance(text, str | bytes) else json.dumps(text) for file, text in WHOLE[name].items()}
    filled = [file for file, text in files.items() if text] or list(files)
    data = files[damaged := filled[which % len(filled)]]
    data = data if isinstance(data, bytes) else data.encode()
    at = int(place * len(data.rstrip(b"\0")))
    labels = outcome(files | {damaged: data[:at] + piece + data[at + cut :]})
    assert not labels or not any('{"' in concept or '":' in concept for concept in labels.concepts)


@pytest.mark.parametrize("name", ["voc", "cvat", "roboflow", "field", "l.json", "min.json", "webdataset"])
@given(st.floats(0, 1))
def test_a_cut_file_gives_no_other_labels(name, place):
    """In the formats that mark their own end."""
    files = WHOLE[name]
    cut, data = next((file, text) for file, text in files.items() if text)
    data = data if isinstance(data, str | bytes) else json.dumps(data)
    whole, labels = outcome(files), outcome(files | {cut: data[: int(place * min(len(data), 8000))]})
    if labels:
        expected = {image.path.name: image.concepts for image in whole.images}
        assert labels.skipped or len(labels.images) == len(expected)
        assert all(image.concepts == expected[image.path.name] for image in labels.images)


def with_value(document, value):
    """Every copy of ``document`` in which one thing is ``value``."""
    yield value
    for key in document if isinstance(document, dict) else range(len(document)) if isinstance(document, list) else ():
        for changed in with_value(document[key], value):
            copy = document.copy()
            copy[key] = changed
            yield copy


@pytest.mark.parametrize("value", [None, True, 1e999, 10**400, "", [[]], [None], {}, {"x": {}}], ids=type)
@pytest.mark.parametrize("rows", [TASKS, FLAT], ids=["json", "json-min"])
def test_a_wrong_type_in_one_task_leaves_the_others(rows, value, tmp_path):
    for damaged in with_value(rows[0], value):
        labels = read_labels(lay(tmp_path, {"l.json": [rows[1], damaged]}) / "l.json", photos=False)
        assert "cloud" in labels.images[0].concepts
        assert set(labels.concepts) <= {"boat", "sea", "day", "calm", "cloud", "x", str(value)}
