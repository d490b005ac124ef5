"""Labels in Parquet tables, as the ``datasets`` library and img2dataset write them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import Box, parquet, read_labels
from gpu_hcp.readers.containers import members
from tests.labels.test_labels_sets import empty, lay, shard, tags

NAMES = ["sea", "tench, Tinca tinca"]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("HF_DATASETS_CACHE", str(tmp_path_factory.mktemp("datasets")))
        return pytest.importorskip("datasets")


def write(datasets, path, features, photos=(b"x", b"y", b"z"), **columns):
    images = [{"bytes": photo, "path": None} for photo in photos]
    table = datasets.Dataset.from_dict(
        {"image": images} | columns, datasets.Features(image=datasets.Image(), **features)
    )
    path.parent.mkdir(exist_ok=True)
    table.to_parquet(path)
    return path


def test_class_labels_and_splits(datasets, tmp_path):
    features = {"fine_label": datasets.ClassLabel(names=NAMES)}
    for name, labels in (("train-00000-of-00002", [0, 1, -1]), ("train-00001-of-00002", [1] * 3), ("test-0", [0] * 3)):
        write(datasets, tmp_path / f"data/{name}.parquet", features, fine_label=labels)
    first = tmp_path / "data/train-00000-of-00002.parquet"
    assert tags(first, split="train") == {"0": {"sea"}, "1": {"tench, tinca tinca"}}
    for labels in (read_labels(tmp_path), read_labels(f"{tmp_path}/data/train-*.parquet")):
        assert (len(labels.images), str(labels.images[0].path)) == (5, f"{first}::0")
    assert read_labels(tmp_path, held_out=True).concepts == ["sea"]


def test_lists_and_objects(datasets, tmp_path):
    label, box = datasets.ClassLabel(names=["sea", "boat"]), datasets.Sequence(datasets.Value("float32"))
    listed = write(datasets, tmp_path / "a.parquet", {"labels": datasets.Sequence(label)}, labels=[[0, 1], [], [1]])
    assert tags(listed) == {"0": {"sea", "boat"}, "1": set(), "2": {"boat"}}
    for feature, cell in (
        (datasets.Sequence({"bbox": box, "category": label}), {"bbox": [[1, 2, 3, 4]], "category": [1]}),
        ([{"bbox": box, "category": label}], [{"bbox": [1, 2, 3, 4], "category": 1}]),
    ):
        table = write(datasets, tmp_path / "b.parquet", {"objects": feature}, objects=[cell] * 3)
        assert read_labels(table, strict=True).images[0].boxes == (Box("boat", 1, 2, 4, 6),)


def test_rows_are_named_as_the_reader_names_them_also_in_a_copy(tmp_path):
    columns = {"key": ["k", "k", None], "jpg": [b"x"] * 3, "sky": [1, 0, 1], "sea": [False, True, True], "n": [1, 2, 3]}
    pq.write_table(pa.table(columns), table := tmp_path / "a.parquet")
    with table.open("rb") as stream:
        parquet.copy_without_images(stream, tmp_path / "b.parquet")
    names = [member.name for _, member in members(str(table))]
    right = dict(zip(names, [{"sky"}, {"sea"}, {"sky", "sea"}], strict=True))
    assert tags(table) == tags(tmp_path / "b.parquet") == right


def test_a_table_of_paths_is_read_as_a_csv_file_is(tmp_path):
    lay(tmp_path, empty("train/a.jpg", "train/b.jpg"))
    pq.write_table(
        pa.table({"file_name": ["a.jpg", "b"], "tags": ["sky;sea", "sea"]}), tmp_path / "train/metadata.parquet"
    )
    assert tags(tmp_path) == {"a.jpg": {"sky", "sea"}, "b.jpg": {"sea"}}


def test_other_tables_and_videos_do_not_disturb_a_shard(tmp_path):
    lay(tmp_path, {"00000.tar": shard({"a.jpg": "x", "a.json": '{"label": "sea"}'}), "clip.mp4": "x"})
    pq.write_table(pa.table({"path": ["x"], "key": ["a"], "label": ["no"]}), tmp_path / "00000.parquet")
    assert tags(tmp_path) == {"a.jpg": {"sea"}}


def test_a_table_without_labels_or_cut_short_is_named(tmp_path):
    pq.write_table(pa.table({"jpg": [b"x"], "caption": ["the sea"]}), table := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet: no column holds labels"):
        read_labels(tmp_path)
    whole = table.read_bytes()
    for length in range(0, len(whole), 97):
        table.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"a\.parquet: .*Parquet"):
            read_labels(table)


def test_train_and_evaluate_read_the_photos_in_a_table(datasets, scenes, backbone, run, tmp_path):
    images = read_labels(scenes / "train.json").images[:12]
    features = {"tags": datasets.Sequence(datasets.Value("string"))}
    photos, lists = [image.path.read_bytes() for image in images], [list(map(str, image.concepts)) for image in images]
    table = write(datasets, tmp_path / "data/a.parquet", features, photos, tags=lists)
    run("train", table.parent, "--features", backbone, "--method", "linear", "--strict", "--out", tmp_path / "model.h5")
    assert run("evaluate", table, "--model", tmp_path / "model.h5", "--strict").fields["images"] == 12
