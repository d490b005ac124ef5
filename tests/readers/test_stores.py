"""Photos, shards, labels and results in a store."""

import json
import shutil
import threading
import uuid
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from xxhash import xxh3_64_intdigest

import gpu_hcp
from gpu_hcp import Index
from gpu_hcp.labels import read_labels
from gpu_hcp.readers import Finder
from stores import KEY, S3, SECRET, environment, tar_of


@pytest.fixture(scope="module")
def server():
    server = S3()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (environment(server.port) | {"GPU_HCP_PATIENCE": "1"}).items():
            patch.setenv(name, value)
        yield server
    server.stop()


@pytest.fixture
def s3(server, photos):
    """``server.url`` holds ``photos``, two of them in a folder, and is listed four keys at a time."""
    server.bucket, server.page_size, server.fault = uuid.uuid4().hex, 4, lambda *_: None
    server.url = f"s3://{server.bucket}/photos"
    server.client.create_bucket(Bucket=server.bucket)
    (photos / "a b+é%").mkdir()
    for name in ("4.jpg", "5.jpg"):
        (photos / name).rename(photos / "a b+é%" / name)
    server.put(server.bucket, {f"photos/{each.relative_to(photos)}": each for each in photos.rglob("*.jpg")})
    server.put(
        server.bucket, dict.fromkeys(("photos/", "photos/notes.txt", "photos/.cache/0.jpg", "photos2/0.jpg"), b"x")
    )
    server.requests.clear()
    return server


@pytest.fixture
def update(run, s3, model_path, tmp_path):
    def update(*options, code=0, images=None):
        s3.requests.clear()
        return run("index", images or s3.url, "--model", model_path, "--out", tmp_path / "i", *options, code=code)

    return update


def rows_of(folder):
    return {photo.path: (photo.content_hash, photo.tags[0].concept) for photo in Index.open(folder).annotations()}


def test_objects_are_indexed_as_files_are_and_a_rerun_only_lists(s3, update, model, photos, tmp_path, run):
    counts = update().fields
    assert (counts["indexed"], counts["ignored"], Counter(kind for kind, _ in s3.requests)["GET"]) == (6, 2, 6)
    Index.create(tmp_path / "local", model).update(photos)
    assert rows_of(tmp_path / "i") == rows_of(tmp_path / "local")
    assert update(images=s3.url + "/").fields["unchanged"] == 6
    assert {kind for kind, _ in s3.requests} == {"LIST"}
    hits = run("search", tmp_path / "i", "--like", f"{s3.url}/a b+é%/4.jpg", "--under", f"{s3.url}/a b+é%/").records
    assert [hit["image"] for hit in hits] == [f"{s3.url}/a b+é%/{number}.jpg" for number in (4, 5)]
    run("export", tmp_path / "i", "--out", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") == 6
    moved = run("index", s3.url, "--out", tmp_path / "local", "--relocate", photos, s3.url).fields
    assert (moved["unchanged"], moved["indexed"], Index.open(tmp_path / "local").roots) == (6, 0, [s3.url])


def test_edits_moves_and_removals(s3, update, photos, tmp_path):
    update()
    size = max(len((photos / f"{n}.jpg").read_bytes()) for n in (0, 1))
    s3.put(s3.bucket, {"photos/0.jpg": (photos / "0.jpg").read_bytes().ljust(size, b"\0")})
    update()
    s3.put(
        s3.bucket,
        {"photos/0.jpg": (photos / "1.jpg").read_bytes().ljust(size, b"\0"), "photos/new.jpg": photos / "2.jpg"},
    )
    for name in ("2.jpg", "3.jpg"):
        s3.client.delete_object(Bucket=s3.bucket, Key=f"photos/{name}")
    assert update("--prune", "--exclude", "1.jpg", "--dry-run").fields["removed"] == 1
    counts = update("--prune", "--exclude", "1.jpg").fields
    assert [counts[name] for name in ("indexed", "moved", "removed", "unchanged")] == [1, 1, 1, 2]
    assert sorted(rows_of(tmp_path / "i")) == ["0.jpg", "1.jpg", "a b+é%/4.jpg", "a b+é%/5.jpg", "new.jpg"]


@pytest.mark.parametrize(
    ("fault", "first_page_too"), [("AccessDenied", True), ("AccessDenied", False), ("drop", False)]
)
def test_a_listing_that_fails_prunes_nothing(s3, update, tmp_path, fault, first_page_too):
    update()
    before = rows_of(tmp_path / "i")
    s3.fault = lambda kind, _, query: (first_page_too or "continuation-token" in query) and fault
    failed = update("--prune", code=3)
    assert (f"{s3.url}: cannot list the folder" in failed.err, failed.fields["removed"]) == (True, 0)
    assert rows_of(tmp_path / "i") == before
    assert not any(
        KEY.encode() in content
        for content in [failed.err.encode(), *(p.read_bytes() for p in (tmp_path / "i").iterdir())]
    )
    s3.fault = lambda *_: None
    assert (update("--prune").fields["unchanged"], Index.open(tmp_path / "i").info()["failed"]) == (6, [])


def test_an_emptied_prefix_is_not_pruned(s3, update):
    update()
    for each in s3.client.list_objects(Bucket=s3.bucket)["Contents"]:
        s3.client.delete_object(Bucket=s3.bucket, Key=each["Key"])
    assert "no file or folder" in update("--prune", code=1).err


def test_throttling_errors_and_dropped_connections_are_retried(s3, update, monkeypatch):
    monkeypatch.setenv("GPU_HCP_PATIENCE", "30")
    tries = Counter()

    def fault(kind, path, query):
        tries[asked := (kind, path, str(query))] += 1
        return {1: "SlowDown", 2: "drop", 3: "InternalError"}.get(tries[asked] + 2 * (kind == "LIST"))

    s3.fault = fault
    assert update().fields["indexed"] == 6


def test_a_store_that_is_away_fails_nothing_for_good(s3, update, photos, tmp_path):
    update()
    before = rows_of(tmp_path / "i")
    s3.put(s3.bucket, {"photos/0.jpg": photos / "1.jpg", "photos/new.jpg": (photos / "1.jpg").read_bytes() + b"\0"})
    s3.fault = lambda kind, *_: kind == "GET" and "drop"
    assert (update(code=3).fields["failed"], rows_of(tmp_path / "i")) == (2, before)
    s3.stop()
    assert update("--prune", code=3).fields["removed"] == 0
    s3.fault = lambda *_: None
    s3.start()
    assert (update().fields["indexed"], Index.open(tmp_path / "i").info()["failed"]) == (2, [])


def test_shards_are_not_fetched_again_until_they_change(s3, update, photos, tmp_path, run):
    files = {f"{n}.jpg": (photos / f"{n}.jpg").read_bytes() for n in range(4)}
    s3.put(
        s3.bucket,
        {"shards/a.tar": tar_of(files | {"0.cls": b"1"}), "shards/b.tar": tar_of({"x/0.jpg": files["0.jpg"]})},
    )
    shards = f"s3://{s3.bucket}/shards"
    assert update(images=shards).fields["indexed"] == 5
    assert (update(images=shards).fields["unchanged"], {kind for kind, _ in s3.requests}) == (5, {"LIST"})
    assert (update(images=f"{shards}/a.tar").fields["unchanged"], "GET" in dict(s3.requests)) == (4, False)
    assert run("search", tmp_path / "i", "--like", f"{shards}/a.tar::2.jpg").records[0]["key"] == "2"
    s3.put(s3.bucket, {"shards/a.tar": tar_of(dict(list(files.items())[1:]))})
    s3.client.delete_object(Bucket=s3.bucket, Key="shards/b.tar")
    assert update("--prune", images=shards).fields["removed"] == 2
    assert sorted(rows_of(tmp_path / "i")) == [f"a.tar::{n}.jpg" for n in (1, 2, 3)]


def test_a_shard_that_is_replaced_after_its_listing_gives_no_other_picture(s3):
    s3.put(s3.bucket, {"a.tar": tar_of({"a.jpg": b"first", "b.jpg": b"other"})})
    first, _ = Finder(f"s3://{s3.bucket}/a.tar")
    etag = s3.client.head_object(Bucket=s3.bucket, Key="a.tar")["ETag"]
    assert (first.member.read(), first.member.shard_version) == (b"first", xxh3_64_intdigest(etag.encode()) >> 1)
    for content in (tar_of({"a.jpg": b"other", "b.jpg": b"first"}), b""):
        s3.put(s3.bucket, {"a.tar": content})
        with pytest.raises(OSError, match="replaced"):
            first.member.read()


def test_patterns_in_the_store(s3):
    s3.put(s3.bucket, dict.fromkeys(("photos/x[0].jpg", "photos/x0.jpg", "photos/what?.jpg", "photos/whats.jpg"), b"x"))
    for pattern, expected in {
        "[0-2].jpg": ["0.jpg", "1.jpg", "2.jpg"],
        "{3..2}.jpg": ["3.jpg", "2.jpg"],
        "**/[05].jpg": ["0.jpg", "a b+é%/5.jpg"],
        "a*": ["a b+é%/4.jpg", "a b+é%/5.jpg"],
        "x[0].jpg": ["x[0].jpg"],
        "what?.jpg": ["what?.jpg"],
    }.items():
        assert [source.location for source in Finder(f"{s3.url}/{pattern}")] == [f"{s3.url}/{n}" for n in expected]
    with pytest.raises(gpu_hcp.InputError, match=r"no file or folder that matches .*\*\.tar"):
        list(Finder(f"{s3.url}/*.tar"))


def test_an_absent_shard_of_a_range_is_named_and_keeps_its_rows(s3, update, photos, tmp_path):
    s3.put(s3.bucket, {f"{n}.tar": tar_of({"a.jpg": (photos / f"{n}.jpg").read_bytes()}) for n in (0, 1)})
    assert update(images=(pattern := f"s3://{s3.bucket}/{{0..1}}.tar")).fields["indexed"] == 2
    s3.client.delete_object(Bucket=s3.bucket, Key="1.tar")
    assert "1.tar: no such file" in update("--prune", images=pattern, code=3).err
    update("--prune", images=f"s3://{s3.bucket}/*.tar")
    assert (len(rows_of(tmp_path / "i")), Index.open(tmp_path / "i").info()["failed"]) == (2, [])


def test_a_glob_that_cannot_be_listed_prunes_nothing(s3, update, tmp_path):
    update(images=(pattern := f"{s3.url}/*.jpg"))
    s3.fault = lambda kind, *_: kind == "LIST" and "AccessDenied"
    assert f"{pattern}: cannot list" in update("--prune", images=pattern, code=3).err
    s3.fault = lambda *_: None
    assert (update(images=pattern).fields["unchanged"], Index.open(tmp_path / "i").info()["failed"]) == (4, [])


def test_overlapping_urls_give_each_photo_once(s3, photos):
    s3.put(s3.bucket, {"photos/a.tar": tar_of(dict.fromkeys(("0.jpg", "1.jpg"), (photos / "0.jpg").read_bytes()))})
    inputs = [f"{s3.url}/{end}" for end in ("a.tar::1.jpg", "0.jpg", "a b+é%", "", "a.tar", "1.jpg")]
    for order in (inputs, inputs[::-1]):
        found = [source.location for source in Finder(order)]
        assert len(found) == len(set(found)) == 8


def test_a_list_of_urls_needs_no_right_to_list(s3, update, tmp_path):
    s3.put(s3.bucket, {"list.txt": "\n".join(f"{s3.url}/{n}.jpg" for n in (0, 1, 1, 9)).encode()})
    s3.fault = lambda kind, *_: kind == "LIST" and "AccessDenied"
    done = update(images=f"@s3://{s3.bucket}/list.txt", code=3)
    assert (done.fields["indexed"], f"{s3.url}/9.jpg: no such file" in done.err) == (2, True)
    assert update(images=f"@s3://{s3.bucket}/list.txt").fields["unchanged"] == 2


@pytest.mark.parametrize("name", ["tags.jsonl", "tags.csv", "tags.parquet", "tags.html"])
def test_results_are_written_to_the_store(s3, run, model_path, tmp_path, name):
    for out in (f"s3://{s3.bucket}/out/{name}", tmp_path / name):
        run("annotate", s3.url, "--model", model_path, "--out", out)
    assert s3.client.get_object(Bucket=s3.bucket, Key=f"out/{name}")["Body"].read() == (tmp_path / name).read_bytes()


def test_what_cannot_be_sent_is_kept_and_wrong_places_are_named(s3, run, model_path, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    command = "annotate", s3.url, "--model", model_path
    assert "no such bucket" in run(*command, "--out", "s3://elsewhere/a.csv", code=1).err
    s3.fault = lambda kind, *_: kind == "PUT" and "AccessDenied"
    message = run(*command, "--out", f"s3://{s3.bucket}/a.jsonl", code=1).err
    (kept,) = tmp_path.glob("gpu-hcp-*.jsonl")
    assert (str(kept) in message, len(kept.read_text().splitlines())) == (True, 6)
    assert "folder on a disk" in run("index", *command[1:], "--out", f"s3://{s3.bucket}/i", code=2).err
    assert "no file or folder" in run("annotate", s3.url[:-1], code=1).err
    assert "cannot use nothing://" in run("annotate", "nothing://a/b", code=1).err
    s3.fault = lambda *_: "AccessDenied"
    assert "access is denied" in run("index", *command[1:], "--out", tmp_path / "i", code=1).err
    assert not (tmp_path / "i").exists()


def test_a_url_with_a_secret_is_refused_and_not_repeated(s3, run, model):
    own = f"127.0.0.1:{s3.port}"
    for url in (
        f"s3://{KEY}:pass/word@b/a",
        f"http://me:pass-word@{own}/a.jpg",
        f"http://{own}/a.jpg?x=1&X-Amz-Signature=word",
    ):
        assert "word" not in run("annotate", url, code=2).err.replace("password", "")
        with pytest.raises(gpu_hcp.UsageError, match="holds a password"):
            list(model.annotate(url))
    assert (s3.requests, SECRET in run("annotate", f"{s3.url}/a:b@c.jpg", "--model", "x", code=1).err) == ([], False)


def test_labels_and_models_in_the_store(s3, scenes, run, tmp_path):
    s3.page_size = 1000
    files = {f"set/{each.relative_to(scenes)}": each for each in scenes.rglob("*") if each.is_file()}
    s3.put(s3.bucket, files | {"set/annotations/train.json": scenes / "train.json"})
    top, expected = f"s3://{s3.bucket}/set", read_labels(scenes / "train.json").images
    names = [f"{top}/images/{image.path.name}" for image in expected]
    (tmp_path / "urls.jsonl").write_text(
        "\n".join(json.dumps({"image": n, "tags": i.concepts}) for n, i in zip(names, expected, strict=True))
    )
    for labels, images in [
        (f"{top}/train.json", None),
        (f"{top}/annotations/train.json", None),
        (shutil.copy(scenes / "train.json", tmp_path), f"{top}/images"),
        (tmp_path / "urls.jsonl", None),
    ]:
        s3.requests.clear()
        found = read_labels(labels, images).images
        assert [(each.path, each.concepts) for each in found] == [
            (n, i.concepts) for n, i in zip(names, expected, strict=True)
        ]
        assert not any(path.endswith(".jpg") for _, path in s3.requests)
    run("train", f"{top}/train.csv", "--features", "gist", "--out", f"{top}/model.h5")
    here, there = (
        run("evaluate", each, "--model", f"{top}/model.h5").fields for each in (scenes / "test.csv", f"{top}/test.csv")
    )
    assert here == there
    assert f"cannot read {top}/no.csv" in run("evaluate", f"{top}/no.csv", "--model", f"{top}/model.h5", code=1).err


def test_folders_and_shards_of_labels_in_the_store(s3, photos):
    photo = (photos / "0.jpg").read_bytes()
    files = {
        "yolo/data.yaml": b"train: images/train\nnames: [sea]",
        "yolo/images/train/a.jpg": photo,
        "yolo/labels/train/a.txt": b"0 0.5 0.5 0.2 0.2",
        "classes/sea/a.jpg": photo,
        "classes/sky/b.jpg": photo,
        "web/0.tar": tar_of({"a.jpg": photo, "a.json": b'{"tags": ["sea"]}'}),
    }
    s3.put(s3.bucket, files)
    for labels, first in [
        ("yolo/data.yaml", "yolo/images/train/a.jpg"),
        ("yolo", "yolo/images/train/a.jpg"),
        ("classes", "classes/sea/a.jpg"),
        ("web/0.tar", "web/0.tar::a.jpg"),
    ]:
        image = read_labels(f"s3://{s3.bucket}/{labels}").images[0]
        assert (image.path, image.concepts) == (f"s3://{s3.bucket}/{first}", ("sea",))


@pytest.fixture(params=["memory", "file", "http"])
def other_store(request, photos):
    (photos / "sub").mkdir()
    (photos / "5.jpg").rename(photos / "sub/5.jpg")
    (photos / "a.tar").write_bytes(tar_of({"6.jpg": (photos / "0.jpg").read_bytes()}))
    if request.param == "http":
        handler = partial(
            type("Quiet", (SimpleHTTPRequestHandler,), {"log_message": lambda *_: None}), directory=photos.parent
        )
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}/photos"
            server.shutdown()
        return
    if request.param == "memory":
        fsspec.filesystem("memory").put(str(photos), str(photos), recursive=True)
    yield f"{request.param}://{photos}"


def test_other_stores(other_store, model, photos, tmp_path):
    Index.create(tmp_path / "local", model).update(photos)
    index = Index.create(tmp_path / "i", model)
    assert index.update(other_store).failures == []
    assert (rows_of(tmp_path / "i"), index.update(other_store).unchanged) == (rows_of(tmp_path / "local"), len(index))
    assert index.search(like=f"{other_store}/sub/5.jpg")[0].image == f"{other_store}/sub/5.jpg"
