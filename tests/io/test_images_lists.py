"""Lines of an @list that are refused."""

import sys

import pytest

from gpu_hcp import Index
from gpu_hcp.core.urls import checked_url, without_secrets
from gpu_hcp.io.images import Finder

HOST, SECRET = "http://127.0.0.1:9", "0123456789abcdef" * 3
PARAMETERS = (
    *("X-Amz-Signature", "X-Amz-Security-Token", "X-Goog-Signature", "Signature", "sig", "temp_url_sig", "auth_key"),
    *("q-signature", "sign", "Authorization", "token", "__token__", "hdnts", "verify", "s", "hm", "oh", "api_key"),
)
REFUSED = [
    *(f"{HOST}/a.jpg?w=1&{name}={SECRET}" for name in PARAMETERS),
    f"{HOST}/a.jpg?md5={SECRET}&expires=1",
    f"{HOST}/a.jpg?w=1&amp;sig={SECRET}",
    f"{HOST}/a.jpg#access_token={SECRET}",
    f"{HOST}/resize?url=a.jpg%3Fsig%3D{SECRET}",
    f"{HOST}/s--{SECRET[:8]}--/a.jpg",
    f"{HOST}/p/{SECRET}/n/space/b/bucket/o/a.jpg",
    f"{HOST}/eyJ{SECRET}.eyJ{SECRET}.x/a.jpg",
    f"http://me:{SECRET}@127.0.0.1:9/a.jpg",
    f"http://{SECRET}@127.0.0.1:9/a.jpg",
    f"memory://a.jpg?sv=1&sig={SECRET}",
    f"zip://a.jpg::{HOST}/{SECRET}.zip",
    f"nothing://{SECRET}/a.jpg",
    f"'{HOST}/a.jpg?sig={SECRET}'",
    f"127.0.0.1/a.jpg?sig={SECRET}",
]


def test_each_refused_line_fails_alone_under_its_number(tmp_path):
    (tmp_path / "list.txt").write_text("\n".join(["", *REFUSED, __file__]))
    *failures, last = Finder(f"@{tmp_path}/list.txt")
    assert [source.name for source in failures] == [f"@{tmp_path}/list.txt, line {n + 2}" for n in range(len(REFUSED))]
    assert (all(source.error for source in failures), SECRET[:8] in repr(failures)) == (True, False)
    assert (last.name, last.error) == (__file__, None)


@pytest.mark.parametrize("end", ["a@2x.jpg", "a.jpg?design=2&s=200&author=me", "a?mail=a@b.c", "a?u=b::http://c"])
def test_harmless_urls_are_not_refused(end):
    for url in (f"{HOST}/{end}", f"http://[::1]:9/{end}"):
        assert checked_url(url) == without_secrets(url) == url


@pytest.mark.parametrize("from_stdin", [False, True])
def test_the_failure_is_recorded_without_its_secret_until_the_list_is_mended(
    run, model_path, photos, tmp_path, monkeypatch, from_stdin
):
    def index(*lines, code):
        (tmp_path / "list.txt").write_text("\n".join(map(str, lines)))
        with open(tmp_path / "list.txt") as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            options = "--model", model_path, "--out", out / "i", "--ignored", out / "ignored.csv", "--prune"
            return run("index", "@-" if from_stdin else f"@{tmp_path}/list.txt", *options, code=code)

    (out := tmp_path / "out").mkdir()
    done = index(photos / "0.jpg", REFUSED[0], photos / "1.jpg", code=3)
    assert (done.fields["indexed"], "line 2: the http:// URL holds" in done.err) == (2, True)
    written = [done.err.encode(), done.out.encode(), *(file.read_bytes() for file in out.rglob("*") if file.is_file())]
    assert not any(SECRET.encode() in content for content in written)
    assert len(Index.open(out / "i").info()["failed"]) == 1
    assert index(photos / "0.jpg", code=0).fields["removed"] == 0
    assert (len(Index.open(out / "i")), Index.open(out / "i").info()["failed"]) == (2, [])


def test_a_signed_url_given_as_the_output_is_not_repeated(run, photos):
    refusal = run("annotate", photos, "--out", f"{HOST}/tags.csv?sig={SECRET}", code=2).err
    assert ("password or a signature" in refusal, SECRET in refusal) == (True, False)
