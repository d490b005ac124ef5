"""Photos in Parquet tables: which columns are read, how rows are named, and what a rerun does."""

import os
import random
import shutil

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_hcp
from gpu_hcp import Index, UsageError
from gpu_hcp.readers import DecodeOptions, Finder, Source, member_key, read_batches
from gpu_hcp.readers.hashes import content_hash_of
from gpu_hcp.search.photo_columns import member_keys
from stores import Web
from tables import hugging_face, write_table


@pytest.fixture
def jpegs(photos):
    return [path.read_bytes() for path in sorted(photos.iterdir())]


@pytest.fixture
def empty(model, tmp_path):
    return Index.create(tmp_path / "tables.idx", model)


@pytest.fixture
def web():
    server = Web()
    yield server
    server.stop()


def hashes_by_key(index):
    return {row["key"]: row["content_hash"] for row in index.to_arrow(["key", "content_hash"]).read_all().to_pylist()}


def hashed(keys, contents):
    return {str(key): content_hash_of(content).hex() for key, content in zip(keys, contents, strict=True)}


def test_a_hugging_face_dataset_gets_the_tags_of_its_files(model, photos, jpegs, tmp_path):
    datasets = hugging_face()
    features = datasets.Features({"photo": datasets.Image(), "sound": datasets.Value("binary")})
    rows = {"photo": [{"bytes": jpeg, "path": None} for jpeg in jpegs], "sound": [b"RIFF"] * 6}
    datasets.Dataset.from_dict(rows, features).to_parquet(table := tmp_path / "train.parquet", batch_size=4)
    annotations = list(model.annotate(table))
    assert [annotation.image for annotation in annotations] == [f"{table}::{number}" for number in range(6)]
    assert [each.tags for each in annotations] == [each.tags for each in model.annotate(photos)]


def test_hugging_face_images_may_be_paths_or_a_mix(empty, photos, jpegs, tmp_path):
    (folder := tmp_path / "data").mkdir()
    paths = [{"bytes": None, "path": str(path)} for path in sorted(photos.iterdir())]
    write_table(folder / "a.parquet", image=pa.array(paths[:3], pa.struct({"bytes": pa.binary(), "path": pa.string()})))
    mixed = [paths[3], {"bytes": jpegs[4], "path": "gone.jpg"}, paths[5]]
    write_table(folder / "b.parquet", image=mixed, id=[3, 4, 5])
    empty.update(folder)
    assert hashes_by_key(empty) == hashed(range(6), jpegs)


def test_a_bad_row_fails_alone_by_its_key_and_results_join_back(run, model_path, jpegs, tmp_path):
    keys = ["000.a", "=1+1", "é/ü::x", "none", "text", "empty", "last"]
    contents = [*jpegs[:3], None, b"<html>", b"", jpegs[3]]
    table = write_table(tmp_path / "00000.parquet", 3, url=["http://x.invalid/a"] * 7, key=keys, jpg=contents)
    command = "index", table, "--model", model_path, "--out", tmp_path / "i"
    outcome = run(*command, code=3)
    for key, reason in {"none": "the row has no image", "text": "not a JPEG", "empty": "the file is empty"}.items():
        assert f"failed {table}::{key}: {reason}" in outcome.err
    good = [*keys[:3], "last"]
    assert [record["key"] for record in run("export", tmp_path / "i").records] == good
    assert [record["key"] for record in run("annotate", table, "--model", model_path, code=3).records] == good
    run("export", tmp_path / "i", "--top", 1, "--out", tmp_path / "tags.parquet")
    joined = pq.read_table(tmp_path / "tags.parquet", columns=["key"]).join(
        pq.read_table(table), "key", join_type="inner"
    )
    assert hashed(joined["key"].to_pylist(), joined["jpg"].to_pylist()) == hashes_by_key(Index.open(tmp_path / "i"))
    assert (run(*command).fields["unchanged"], run(*command).fields["failed"]) == (4, 3)


def test_an_unchanged_table_is_not_opened_and_a_rewritten_one_keeps_its_tags(empty, jpegs, tmp_path, in_children):
    table = write_table(tmp_path / "t.parquet", 2, key=list("abcd"), image=jpegs[:4])
    empty.update(table)
    write_table(table, 3, key=list("ebcz"), image=[jpegs[4], jpegs[1], jpegs[5], jpegs[3]])
    update = empty.update(table, prune=True)
    assert (update.indexed, update.copies, update.unchanged, update.removed) == (3, 1, 1, 2)
    assert hashes_by_key(empty) == hashed("ebcz", [jpegs[4], jpegs[1], jpegs[5], jpegs[3]])
    in_children("import sys; sys.modules['pyarrow'] = None")
    assert empty.update(table).unchanged == 4


def test_a_moved_table_keeps_its_rows(empty, jpegs, tmp_path):
    (folder := tmp_path / "data").mkdir()
    table = write_table(folder / "t.parquet", image=jpegs)
    empty.update(folder)
    table.rename(folder / "u.parquet")
    assert empty.update(folder).moved == 6


def test_the_index_remembers_its_columns(run, model_path, jpegs, tmp_path):
    table = write_table(tmp_path / "t.parquet", before=jpegs[:3], after=jpegs[3:], uid=[2, 0, 1], id=list("abc"))
    command = "index", table, "--model", model_path, "--out", tmp_path / "i"
    assert "several columns of images (before, after). Give one as --image-column" in run(*command, code=3).err
    run(*command, "--image-column", "aftr", code=3)
    assert "no column 'aftr'. Its columns: before, after" in Index.open(tmp_path / "i").info()["failed"][0]["reason"]
    assert run(*command, "--image-column", "after", "--key-column", "uid").fields["indexed"] == 3
    assert run(*command).fields["unchanged"] == 3
    assert "this one's is 'after'" in run(*command, "--image-column", "before", code=2).err
    index = Index.open(tmp_path / "i")
    assert (hashes_by_key(index), index.info()["failed"]) == (hashed([2, 0, 1], jpegs[3:]), [])
    assert index.search(like=f"{table}::0", top=1)[0].image == f"{table}::0"
    assert content_hash_of(Source.of_file(f"{table}::0", index.listings).member.read()) == content_hash_of(jpegs[4])
    index.tag("boat", yes=f"{table}::1")
    assert [answer.image for answer in index.answers()] == [f"{table}::1"]
    run("export", tmp_path / "i", "--out", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") == 3
    for name in ("manifest.json", "manifest-copy.json"):
        (tmp_path / "i" / name).unlink()
    assert Index.open(tmp_path / "i", verify=False).listings.options == index.listings.options


def test_a_new_column_cannot_rename_the_rows_of_another_table(empty, jpegs, tmp_path):
    first, plain, second = (tmp_path / f"{name}.parquet" for name in "abc")
    empty.update([write_table(first, image=jpegs[:2], n=[1, 0]), write_table(plain, image=jpegs[2:3])])
    with pytest.raises(UsageError, match=r"would change the rows of .*a\.parquet"):
        empty.update(write_table(second, image=jpegs[3:4], n=[7]), key_column="n")
    empty.update([first, second], key_column="n")
    assert empty.search(like=f"{first}::0", top=1)[0].content_hash == content_hash_of(jpegs[1]).hex()


def test_a_folder_of_parts_is_a_named_table_and_a_store_may_list_versions_its_own_way(model, photos, jpegs, tmp_path):
    (spark := tmp_path / "list.parquet").mkdir()
    write_table(spark / "part-0.parquet", path=[str(photos / "0.jpg")])
    with fsspec.open(f"memory://{tmp_path.name}/t.parquet", "wb") as stream:
        write_table(stream, image=jpegs[:2])
    assert [each.error for each in model.annotate([spark, f"memory://{tmp_path.name}"])] == [None] * 3


def test_the_rows_behind_a_dangling_link_stay(empty, jpegs, tmp_path):
    for name in ("drive", "links"):
        (tmp_path / name).mkdir()
    (tmp_path / "links/t.parquet").symlink_to(write_table(tmp_path / "drive/t.parquet", image=jpegs[:2]))
    (tmp_path / "links/a.jpg").write_bytes(jpegs[2])
    empty.update(tmp_path / "links")
    (tmp_path / "drive").rename(tmp_path / "unmounted")
    assert (empty.update(tmp_path / "links", prune=True).removed, len(empty)) == (0, 3)


def test_paths_start_at_the_table_and_edits_are_noticed(empty, photos, jpegs, tmp_path):
    table = write_table(tmp_path / "list.parquet", file_name=["photos/0.jpg", str(photos / "1.jpg"), "gone.jpg", None])
    update = empty.update(table)
    assert [reason for _, reason in update.failures] == [
        f"there is no file {tmp_path}/gone.jpg",
        "the row has no image",
    ]
    shutil.copy(photos / "2.jpg", photos / "0.jpg")
    shutil.copy(photos / "3.jpg", tmp_path / "gone.jpg")
    assert (empty.update(table).indexed, hashes_by_key(empty)) == (2, hashed(range(3), [jpegs[2], jpegs[1], jpegs[3]]))


def test_keys_and_paths_as_other_tools_write_them(empty, jpegs, tmp_path):
    (folder := tmp_path / "data").mkdir()
    windows = write_table(folder / "a.parquet", path=["photos\\0.jpg", "data:image/png;base64,AAAA"], id=[7.0, None])
    binary = write_table(folder / "b.parquet", image=jpegs[1:3], key=[b"\xff\x00", b"plain"])
    ((image, reason),) = empty.update([windows, binary]).failures
    assert (image, "Base64" in reason) == (f"{windows}::#1", True)
    assert hashes_by_key(empty) == hashed([7, "ff00", "plain"], jpegs[:3])


def test_lists_of_images_are_not_passed_over_in_silence(empty, jpegs, tmp_path):
    datasets = hugging_face()
    features = datasets.Features({"pages": datasets.List(datasets.Image())})
    rows = datasets.Dataset.from_dict({"pages": [[{"bytes": jpegs[0], "path": None}]]}, features)
    rows.to_parquet(tmp_path / "data/t.parquet")
    assert "images are in lists" in empty.update(tmp_path / "data").failures[0].reason


def test_urls_are_fetched_once_and_only_for_a_table_that_was_named(empty, web, jpegs, tmp_path):
    web.files = {f"/{number}": jpeg for number, jpeg in enumerate(jpegs)}
    urls, folder, ignored = [web.url + path for path in web.files], tmp_path / "crawl", {}
    folder.mkdir()
    table = write_table(folder / "urls.parquet", URL=[*urls[:3], f"{web.url}/gone"])
    declared = [{"bytes": None, "path": urls[0]}]
    write_table(folder / "z.parquet", image=declared)
    update = empty.update(folder, on_ignored=ignored.__setitem__)
    assert (ignored, web.requests) == ({str(table): "a table with no images in it"}, [])
    assert "only a URL" in update.failures[0].reason
    assert empty.update(table).failures == [(f"{table}::3", "no such file")]
    web.requests.clear()
    assert (empty.update(table).failed, web.requests) == (1, [])
    write_table(table, URL=urls[:4])
    assert (empty.update(table).indexed, web.requests) == (1, [("GET", "/3")])
    assert hashes_by_key(empty) == hashed(range(4), jpegs[:4])


def test_tables_about_photos_are_not_read_as_photos(run, index, photos, web, tmp_path):
    run("export", tmp_path / "photos.idx", "--out", photos / "tags.parquet")
    write_table(photos / "vectors.parquet", vector=[os.urandom(512)] * 3)
    assert (index.update(photos).ignored, index.update(photos).found) == (2, 6)
    assert index.update(photos, image_column="path", exclude="vectors.*").found == 6
    (tmp_path / "0.tar").write_bytes(bytes(1024))
    table = write_table(tmp_path / "0.parquet", url=[f"{web.url}/a.jpg"], key=["a"])
    assert (index.update([table, tmp_path / "0.tar"]).found, web.requests) == (0, [])


def test_a_remote_table_is_fetched_about_once(empty, web, jpegs, tmp_path):
    contents = [jpeg + os.urandom(200_000) for jpeg in jpegs * 4]
    web.files["/t.parquet"] = whole = write_table(tmp_path / "t.parquet", 8, image=contents).read_bytes()
    sent = []
    web.spoil = lambda reply, _: sent.append(len(reply.body) if reply.status == 206 else 0)
    empty.update(f"{web.url}/t.parquet", workers=3, batch_size=6)
    assert hashes_by_key(empty) == hashed(range(24), contents)
    assert len(whole) <= sum(sent) < 1.3 * len(whole)
    web.requests.clear()
    assert empty.update(f"{web.url}/t.parquet").unchanged == 24
    assert {method for method, _ in web.requests} == {"HEAD"}


def test_a_remote_table_cannot_name_local_files(empty, web, photos, jpegs, tmp_path):
    table = write_table(tmp_path / "t.parquet", path=["a.jpg", str(photos / "1.jpg"), f"file://{photos}/1.jpg"])
    web.files = {"/set/t.parquet": table.read_bytes(), "/set/a.jpg": jpegs[0]}
    reasons = [reason for _, reason in empty.update(f"{web.url}/set/t.parquet").failures]
    assert (hashes_by_key(empty), reasons) == (
        hashed([0], jpegs[:1]),
        ["a table in a store cannot name a file on this machine"] * 2,
    )


def test_parts_share_out_row_groups(model, jpegs, tmp_path):
    table = write_table(tmp_path / "t.parquet", 2, image=jpegs * 3)
    parts = [Index.create(tmp_path / f"{number}.idx", model) for number in range(2)]
    for number, part in enumerate(parts):
        part.update(table, shard=(number, 2))
        assert {int(key) ^ 1 for key in hashes_by_key(part)} == set(map(int, hashes_by_key(part))) != set()
    merged = Index.merge([tmp_path / "0.idx", tmp_path / "1.idx"], tmp_path / "all.idx")
    assert (hashes_by_key(merged), merged.update(table).unchanged) == (hashed(range(18), jpegs * 3), 18)


def test_damage_fails_its_row_group_and_a_cut_file_fails_by_name(empty, jpegs, tmp_path):
    table = write_table(tmp_path / "t.parquet", 2, image=jpegs)
    content, start = (
        bytearray(table.read_bytes()),
        pq.read_metadata(table).row_group(1).column(0).dictionary_page_offset,
    )
    (tmp_path / "cut.parquet").write_bytes(content[:-100])
    (tmp_path / "page.parquet").write_text("<html>Not found</html>")
    content[start : start + 30] = b"\xff" * 30
    table.write_bytes(content)
    failures = dict(empty.update(sorted(tmp_path.glob("*.parquet"))).failures)
    assert [os.path.basename(name) for name in failures] == [
        "cut.parquet",
        "page.parquet",
        "t.parquet::2",
        "t.parquet::3",
    ]
    assert all("Parquet file" in reason for reason in failures.values())
    assert set(hashes_by_key(empty)) == set("0145")


def test_indexes_with_other_columns_are_not_merged(model, jpegs, tmp_path):
    table = write_table(tmp_path / "t.parquet", a=jpegs[:1], b=jpegs[1:2])
    for column in "ab":
        Index.create(tmp_path / column, model).update(table, image_column=column)
    with pytest.raises(UsageError, match="one --image-column"):
        gpu_hcp.Index.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "both")


@settings(max_examples=15)
@given(
    keys=st.lists(st.none() | st.sampled_from(["a", "a#2", "", "#1"]) | st.text(max_size=4), min_size=1, max_size=40),
    rows_per_group=st.integers(1, 50),
    batch_size=st.integers(1, 20),
    binary=st.sampled_from([pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.binary())]),
    compression=st.sampled_from(["none", "snappy", "zstd"]),
)
def test_every_row_arrives_in_order_under_a_name_of_its_own(
    scenes, tmp_path_factory, keys, rows_per_group, batch_size, binary, compression
):
    chance, files = random.Random(len(keys)), sorted((scenes / "images").iterdir())
    contents = [chance.choice(files).read_bytes() if chance.random() < 0.8 else None for _ in keys]
    columns = {"jpg": pa.array(contents, pa.binary()).cast(binary), "key": pa.array(keys, pa.string())}
    options = {"compression": compression, "write_batch_size": 3, "data_page_size": 1}
    table = write_table(tmp_path_factory.mktemp("table") / "t.parquet", rows_per_group, options, **columns)
    batches = list(read_batches(Finder(table), DecodeOptions(8, read_metadata=True), batch_size, 2))
    names = [photo.source.name for batch in batches for photo in batch.photos()]
    assert len(set(names)) == len(keys)
    assert [row.tobytes() for batch in batches for row in batch.content_hash] == list(
        map(content_hash_of, filter(None, contents))
    )
    for name, content in zip(names[::-1], contents[::-1], strict=True):
        assert content is None or Source.of_file(name).member.read() == content


@given(
    st.lists(st.lists(st.sampled_from(["a", ".", "/", "::", ".tar", ".Parquet", ".mp4", "?", "é", "\n"])).map("".join))
)
def test_keys_in_columns_are_those_of_single_paths(paths):
    expected = [key if key is None else key.encode() for key in map(member_key, paths)]
    assert member_keys(pa.array(paths, pa.binary())).to_pylist() == expected
