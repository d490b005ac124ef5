"""Web servers that answer range requests badly or tell little about versions, and URLs that are easily mangled."""

import gzip
import random

import pytest
from xxhash import xxh3_64_intdigest

from gpu_hcp import Index, InputError
from gpu_hcp.core import remote
from gpu_hcp.core.files import open_bytes
from gpu_hcp.io.images import Finder, Source, Sources
from gpu_hcp.io.images.files import places_in, read_file
from gpu_hcp.io.labels import read_labels
from gpu_hcp.io.store import Store
from stores import Web, tar_of

MONDAY, TUESDAY = "Mon, 01 Jan 2024 10:00:00 GMT", "Tue, 02 Jan 2024 10:00:00 GMT"
# Of one size, and with names whose tar headers have one checksum.
MEMBERS = {name: random.Random(name).randbytes(700) for name in ("p04.jpg", "p13.jpg", "p22.jpg", "p40.jpg")}


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("GPU_HCP_PATIENCE", "0")
    monkeypatch.setattr(remote, "_BLOCK_BYTES", 2048)
    server = Web()
    yield server
    server.stop()


def contents(*inputs):
    """Each photo's bytes by its location, read as a worker does."""
    return {path: read_file(path, member) for path, member in places_in(Sources(Finder(inputs).runs()), 0)}


def send(reply, body):
    reply.body, reply.headers["Content-Length"] = body, len(body)


def well_behaved(reply, whole):
    pass


def ignores_ranges(reply, whole):
    reply.status = 200
    reply.headers.pop("Content-Range", None)
    send(reply, whole)


def answers_another_range(reply, whole):
    if reply.status == 206:
        reply.headers["Content-Range"] = f"bytes 0-{len(reply.body) - 1}/{len(whole)}"
        send(reply, whole[: len(reply.body)])


def shortens_ranges(reply, whole):
    if reply.status == 206:
        send(reply, reply.body[:-9])


def drops_ranges_midway(reply, whole):
    if reply.status == 206:
        reply.body = reply.body[:-9]


def refuses_ranges(reply, whole):
    if reply.status == 206:
        reply.status = 416


def compresses(reply, whole):
    reply.headers["Content-Encoding"] = "gzip"
    send(reply, gzip.compress(reply.body))


def tells_no_length(reply, whole):
    del reply.headers["Content-Length"]


def tells_no_version(reply, whole):
    del reply.headers["ETag"]


def tells_nothing(reply, whole):
    ignores_ranges(reply, whole)
    reply.headers.clear()


@pytest.mark.parametrize(
    "server",
    [
        *(well_behaved, ignores_ranges, answers_another_range, shortens_ranges, drops_ranges_midway),
        *(refuses_ranges, compresses, tells_no_length, tells_no_version, tells_nothing),
    ],
)
def test_every_photo_and_file_gets_its_own_bytes(web, server):
    large, labels = random.Random(0).randbytes(9000), b"image,tags\n" + b"a.jpg,sea\n" * 500 + b"b.jpg,sky\n"
    web.files = {"/p/a.tar": tar_of(MEMBERS), "/p/b.jpg": large, "/p/": '<a href="a.tar"><a href="b.jpg">'}
    web.files["/labels.csv?v=1"], web.spoil = labels, server
    expected = {f"{web.url}/p/a.tar::{name}": content for name, content in MEMBERS.items()}
    assert contents(f"{web.url}/p") == expected | {f"{web.url}/p/b.jpg": large}
    with open_bytes(f"{web.url}/p/b.jpg") as stream:
        assert b"".join(iter(lambda: stream.read(1000), b"")) == large
    assert read_labels(f"{web.url}/labels.csv?v=1", photos=False).concepts == ["sea", "sky"]


def test_a_shard_is_downloaded_once_for_all_of_its_photos(web):
    web.files["/a.tar"], web.spoil = tar_of(MEMBERS), ignores_ranges
    sources = list(Finder(f"{web.url}/a.tar"))
    web.requests.clear()
    assert ([source.member.read() for source in sources], web.requests) == (list(MEMBERS.values()), [])


def test_other_bytes_under_the_right_content_range_are_not_taken_for_a_photo(web):
    web.files["/a.tar"] = tar_of(MEMBERS)
    sources = list(Finder(f"{web.url}/a.tar"))
    web.spoil = lambda reply, whole: send(reply, whole[: len(reply.body)])
    assert [source.member.read() for source in sources] == list(MEMBERS.values())


def test_a_server_that_cuts_every_reply_is_refused_once(web):
    web.files["/a.tar"] = tar_of(MEMBERS)
    web.spoil = lambda reply, _: setattr(reply, "body", reply.body[:-9])
    (refusal,) = Finder(f"{web.url}/a.tar")
    assert "range requests" in refusal.error


def test_a_cut_is_noticed_in_a_reply_with_no_length(web):
    def cut(reply, whole):
        if web.requests[-1][0] == "GET":
            reply.body, reply.headers = whole[:10], {}

    web.files["/a.jpg"], web.spoil = bytes(100), cut
    with pytest.raises(OSError, match="10 of 100 bytes"):
        contents(f"{web.url}/a.jpg")


@pytest.mark.parametrize("server", [well_behaved, ignores_ranges, tells_no_version])
def test_what_is_replaced_while_it_is_read_is_never_mixed(web, server):
    web.files["/a.tar"], web.spoil = (old := tar_of(MEMBERS)), server
    first, *_ = Finder(f"{web.url}/a.tar")
    with open_bytes(f"{web.url}/a.tar") as stream:
        start = stream.read(10)
        web.files["/a.tar"] = tar_of(dict(reversed(MEMBERS.items())))
        if server is well_behaved:
            for read in (stream.read, first.member.read):
                with pytest.raises(OSError, match="replaced"):
                    read()
        else:  # The copy that was downloaded is of one version.
            assert (start + stream.read(), first.member.read()) == (old, MEMBERS["p04.jpg"])


@pytest.mark.parametrize(
    ("before", "after", "is_cheap"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}, True),
        ({"ETag": 'W/"1"'}, {"ETag": 'W/"2"'}, True),
        ({"Last-Modified": MONDAY}, {"Last-Modified": TUESDAY}, True),
        ({"ETag": 'W/"1"', "Last-Modified": MONDAY}, {"Last-Modified": TUESDAY}, True),
        ({"Last-Modified": MONDAY, "Date": MONDAY}, {}, False),
        ({}, {}, False),
    ],
)
def test_a_change_of_equal_size_changes_the_stamp(web, before, after, is_cheap):
    headers, url = dict(before), f"{web.url}/a.jpg"
    web.files["/a.jpg"] = b"one"
    web.spoil = lambda reply, _: setattr(reply, "headers", {"Content-Length": 3} | headers)
    stamp = Store.stamp(url)
    assert (Store.stamp(url), "GET" not in dict(web.requests)) == (stamp, is_cheap)
    web.files["/a.jpg"] = b"two"
    headers.update(after)
    assert (Store.stamp(url).size, Store.stamp(url).version != stamp.version) == (3, True)


def test_the_versions_that_indexes_hold_for_etags_stay_valid(web):
    web.files["/a.jpg"] = b"one"
    web.spoil = lambda reply, _: reply.headers.update({"ETag": '"1"', "Last-Modified": MONDAY})
    assert Store.stamp(f"{web.url}/a.jpg") == (3, xxh3_64_intdigest(b'"1"') >> 1)


def test_a_shard_that_was_indexed_with_unchecked_ranges_counts_as_changed(web):
    web.files["/a.tar"], web.spoil = tar_of(MEMBERS), lambda reply, _: reply.headers.update({"ETag": '"1"'})
    (version,) = {source.stamp().version for source in Finder(f"{web.url}/a.tar")}
    assert version == Store.stamp(f"{web.url}/a.tar").version != xxh3_64_intdigest(b'"1"') >> 1


def test_an_index_follows_a_server_that_tells_nothing(web, model, photos, tmp_path):
    first, second = ((photos / f"{n}.jpg").read_bytes().ljust(50_000, b"\0") for n in (0, 1))
    web.files = {"/p/": '<a href="a.jpg"><a href="b.jpg"><a href="film.mov">', "/p/a.jpg": first, "/p/b.jpg": first}
    web.spoil, index = tells_nothing, Index.create(tmp_path / "i", model)
    assert index.update(f"{web.url}/p/").indexed == 2
    web.files["/p/b.jpg"] = second
    update = index.update(f"{web.url}/p")
    assert (update.indexed, update.unchanged, len({photo.content_hash for photo in index.annotations()})) == (1, 1, 2)
    assert not any("film" in target for _, target in web.requests)
    web.files["/p/"] = '<a href="a.jpg">'
    assert index.update(f"{web.url}/p", prune=True).removed == 0


@pytest.mark.parametrize(
    "target",
    [
        *("/id/7/", "/a.jpg/", "/a//b.jpg", "/?id=7", "/a.jpg?w=1&h=2", "/get?path=a/b/", "/get?u=http://a/b.jpg"),
        *("/a%2Fb%7e%41.jpg", "/get?n=%2f%3A%20+", "/a[1].jpg", "/a*.jpg", "/get?ids[]=*&f={1,2}", "/a/../b.jpg"),
    ],
)
def test_a_url_is_fetched_and_named_as_given(web, target):
    web.files = {target: b"right", "/": '<a href="a1.jpg">', "/a1.jpg": b"wrong"}
    assert contents(web.url + target) == {web.url + target: b"right"}
    assert Source.of_file(web.url + target).stamp().size == 5


def test_a_photo_with_no_extension_keeps_its_row_while_the_server_fails(web, model, photos, tmp_path):
    web.files = dict.fromkeys(("/id/7", "/id/8/"), (photos / "0.jpg").read_bytes())
    urls, index = [web.url + target for target in web.files], Index.create(tmp_path / "i", model)
    index.update(urls)
    web.spoil = lambda reply, _: setattr(reply, "status", 503)
    assert index.update(urls, prune=True).failed == 2
    assert [photo.image for photo in index.annotations()] == urls


def test_spaces_folders_and_patterns(web):
    web.files = {
        "/my%20p/": '<a href="a%20b.jpg"><a href="c.jpg"><a href="get?token=word&f=d.jpg">',
        "/my%20p/a%20b.jpg": b"a",
        "/my%20p/c.jpg": b"c",
        "/0.tar?download=true": tar_of({"x.jpg": b"0"}),
        "/1.tar?download=true": tar_of({"x.jpg": b"1"}),
    }
    folder = f"{web.url}/my p"
    for name in (folder, f"{folder}/", f"{folder}/*.jpg"):
        assert contents(name) == {f"{folder}/a%20b.jpg": b"a", f"{folder}/c.jpg": b"c"}
    assert list(contents(f"{folder}/a b*").values()) == [b"a"]
    members = contents(f"{web.url}/{{0..1}}.tar?download=true")
    assert members == contents(*members) == {f"{web.url}/{n}.tar?download=true::x.jpg": b"%d" % n for n in (0, 1)}


def test_the_signature_that_a_server_redirects_to_is_not_shown(web):
    def redirect(reply, whole):
        reply.status, reply.headers["Location"] = (302, "/b?Signature=word") if whole == b"a" else (403, "")

    web.files, web.spoil = {"/a.txt": b"a", "/b?Signature=word": b"b"}, redirect
    with pytest.raises(InputError, match="denied") as refusal:
        list(Finder(f"@{web.url}/a.txt"))
    assert "word" not in str(refusal.value)
