"""``gpu-hcp serve`` as its own process on loopback, asked directly and through headless Chromium."""

import base64
import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from browsing import HOSTILE, PHONE, assert_fits, write_clip_and_table
from gpu_hcp import Index, Model
from gpu_hcp.index.locks import locked
from gpu_hcp.search.query import Query
from gpu_hcp.web.server.session import Session

ROUTES = "state", "concepts", "photos", "together", "photo", "picture", "duplicates", "upload", "teach"
expect.set_options(timeout=30_000)


class Server(NamedTuple):
    address: str
    process: subprocess.Popen

    def ask(self, route, body=None, headers=(), **query):
        parts = urlsplit(self.address)
        query = {"token": parts.query.partition("=")[2]} | query
        with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", f"/{route}?{urlencode(query)}", body, dict(headers))
            response = connection.getresponse()
            content = response.read()
        return response.status, json.loads(content) if content[:1] in (b"{", b"[") else content


@contextmanager
def serving(folder, *options):
    command = [sys.executable, "-m", "gpu_hcp", "serve", folder, "--port", "0", "--quiet", *options]
    # A shell's background job ignores Ctrl-C, and so would its children.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, preexec_fn=heed_ctrl_c, **pipes) as process:
        try:
            yield Server(process.stdout.readline().strip(), process)
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors) == (130, "gpu-hcp: interrupted\n")


@pytest.fixture(scope="module")
def home(scenes, linear_path, tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    shutil.copytree(scenes / "images", home / "photos")
    (home / "photos/odd").mkdir()
    for name in (f"{HOSTILE}.jpg", os.fsdecode(b"\xff#?%.jpg")):
        shutil.copy(sorted((scenes / "images").iterdir())[0], home / "photos/odd" / name)
    Index.create(home / "photos.idx", Model.load(linear_path, "cpu")).update(home / "photos")
    return home


@pytest.fixture(scope="module")
def server(home):
    with serving(home / "photos.idx") as server:
        yield server


@pytest.fixture
def page(browser, server):
    """It must load nothing from elsewhere, and raise nothing."""
    page, problems, own = browser.new_page(), [], server.address.partition("?")[0]
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Failed to load resource" in message.text or problems.append(message.text))
    page.on("request", lambda request: request.url.startswith((own, "data:")) or problems.append(request.url))
    page.goto(server.address)
    settled(page)
    yield page
    assert page.locator("img[src=x]").count() == 0
    page.close()
    assert problems == []


def settled(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    return page.locator("main .name").evaluate_all("all => all.map(each => each.title)")


def id_of(path):
    return base64.urlsafe_b64encode(os.fsencode(path)).decode()


def plain(hits):
    return [hit.image.replace("\udcff", "\\udcff") for hit in hits]


def test_it_listens_on_loopback_and_lets_only_its_page_in(server):
    assert {each.laddr.ip for each in psutil.Process(server.process.pid).net_connections()} == {"127.0.0.1"}
    host = urlsplit(server.address).netloc
    for route in ("", "nothing", *(f"api/{name}" for name in ROUTES)):
        for body in (None, b"{}"):
            for wrong in ({"token": ""}, {"token": "é"}, {"headers": {"Host": "site.test"}}):
                assert server.ask(route, body, **wrong)[0] == 403
            for origin in ("http://site.test", "null", "http://127.0.0.1:1", f"http://{host}.site.test"):
                assert server.ask(route, body, {"Origin": origin})[0] == 403
    assert server.ask("", headers={"Host": "localhost:9", "Origin": "http://localhost:9"})[0] == 200


def test_it_serves_only_photos_that_the_index_holds(server, home, scenes):
    held, other = sorted((home / "photos").glob("*.jpg"))[3], sorted((scenes / "images").iterdir())[4]
    assert server.ask("api/picture", id=id_of(held))[1][:2] == b"\xff\xd8"
    for code in (id_of(other), id_of(f"{held.parent}/../photos/{held.name}"), id_of("a\0"), "", "%é", "a"):
        assert [server.ask(f"api/{route}", id=code)[0] for route in ("picture", "photo")] == [404, 404]
        assert server.ask("api/photos", like=code)[0] == 404
        assert server.ask("api/teach", json.dumps({"concept": "a", "yes": [code]}))[0] == 404
    assert server.ask("api/picture", dropped=str(held))[0] == 404
    away = held.rename(home / "away")
    held.symlink_to(other)
    assert server.ask("api/picture", id=id_of(held)) == (410, {"error": "This photo has changed since it was indexed."})
    away.replace(held)


def test_bad_requests_get_messages(server):
    assert server.ask("api/upload", b"", {"Content-Length": str(1 << 30)})[0] == 413
    for route, body, query, message in [
        ("upload", b"no photo", {}, "not a JPEG"),
        ("upload", b"", {}, "empty"),
        ("photos", None, {"with": "see"}, "Did you mean 'sea'"),
        ("photos", None, {"from": "June"}, "not a date"),
        ("photos", None, {"under": "\0"}, "cannot look under"),
        ("photos", None, {"page": "0"}, "A page is"),
        ("teach", b'{"concept": ""}', {}, "needs a name"),
        *(
            ("teach", each, {}, "Teaching takes")
            for each in (b"[]", b"{", b'{"concept": 1}', b'{"a":' * 9999, b"{\xff")
        ),
    ]:
        status, answer = server.ask(f"api/{route}", body, **query)
        assert (status, message in answer["error"]) == (400, True)


def test_read_only_a_taken_port_and_a_missing_index(server, home, run):
    with serving(home / "photos.idx", "--read-only") as other:
        assert other.ask("api/teach", b'{"concept": "sea", "forget": true}')[0] == 403
        assert other.ask("api/state")[1]["read_only"]
    assert "in use" in run("serve", home / "photos.idx", "--port", urlsplit(server.address).port, code=1).err
    assert "does not exist" in run("serve", home / "missing.idx", code=1).err


def test_searches_equal_the_librarys_and_live_in_the_address(page, home):
    index = Index.open(home / "photos.idx")
    first = settled(page)
    page.click("#later")
    assert len({*first, *settled(page)}) == 86
    page.fill("#concept", "Se")
    page.keyboard.press("Enter")
    by_concept = index.search(with_concepts="sea", top=None)
    assert settled(page) == plain(by_concept)[:48]
    share = round(100 * len(index.search(with_concepts=["sea", "boat"], top=None)) / len(by_concept))
    expect(page.locator("#together")).to_contain_text(f"boat {share}%")
    page.fill("#text", "a red boat")
    page.keyboard.press("Enter")
    by_text = plain(index.search(text="a red boat", with_concepts="sea", top=48))
    assert settled(page) == by_text
    page.reload()
    assert (settled(page), page.input_value("#text")) == (by_text, "a red boat")
    page.go_back()
    expect(page.locator("#text")).to_have_value("")
    assert settled(page) == plain(by_concept)[:48]
    page.click("#chips button")
    page.fill("#under", "odd")
    page.keyboard.press("Enter")
    assert sorted(name.rpartition("odd/")[2] for name in settled(page)) == [f"{HOSTILE}.jpg", "\\udcff#?%.jpg"]
    assert page.locator("main img").evaluate_all("all => Promise.all(all.map(i => i.decode().then(() => 1)))") == [1, 1]
    page.fill("#from", "2024")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_have_text("No photo matches.")


def test_a_photo_opens_with_its_tags_and_leads_to_similar_ones(page, home):
    page.set_viewport_size(PHONE)
    assert_fits(page)
    image, index = settled(page)[3], Index.open(home / "photos.idx")
    page.locator(".open").nth(2).focus()
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("dialog h2")).to_have_text(image)
    page.reload()
    photo = next(each for each in index.annotations(boxes=True) if each.image == image)
    expect(page.locator("dialog .tag").first).to_have_text("{} {:.2f}".format(*photo.tags[0]))
    page.locator("dialog .tag").first.press("Enter")
    frame, box = (page.locator(f"dialog {part}").bounding_box() for part in ("img", ".box"))
    assert box["width"] == pytest.approx(photo.boxes[0][2] * frame["width"] / 128, abs=1.5)
    assert_fits(page)
    page.get_by_text("Similar photos").press("Enter")
    expect(page.locator("dialog")).to_be_hidden()
    assert settled(page) == plain(index.search(like=image, top=48))


def test_a_dropped_photo(page, home, scenes, tmp_path):
    from PIL import Image

    Image.open(sorted((scenes / "images").iterdir())[7]).rotate(3).save(photo := tmp_path / "a.png")
    script = "bytes => { const d = new DataTransfer(); d.items.add(new File([new Uint8Array(bytes)], 'a')); return d }"
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(script, list(photo.read_bytes()))})
    expect(page.locator("#chips")).to_contain_text("like this photo")
    page.reload()
    assert settled(page) == plain(Index.open(home / "photos.idx").search(like=photo, top=48))
    page.set_input_files("#file", scenes / "train.csv")
    expect(page.locator("#message")).to_contain_text("not a JPEG")


def test_duplicates_are_reviewed(page, home):
    page.set_viewport_size(PHONE)
    page.click("#views [value=duplicates]")
    expected = [each for each in Index.open(home / "photos.idx").duplicates() if each.group <= 12]
    assert settled(page) == plain(expected)
    assert page.locator("figure .reason").all_inner_texts().count("equal bytes") == 2
    assert page.locator("figure.copy").count() == sum(each.keep is False for each in expected)
    assert_fits(page)


def test_a_copy_is_no_longer_offered_once_the_kept_file_has_gone(model, photos, tmp_path):
    shutil.copy(photos / "3.jpg", photos / "3 copy.jpg")
    Index.create(tmp_path / "i", model).update([photos / "3.jpg", photos / "3 copy.jpg"])
    session = Session(tmp_path / "i", "cpu", read_only=True)
    found = session.duplicates(Query.of())
    assert [(each.path, each.keep) for each in found] == [("3.jpg", True), ("3 copy.jpg", False)]
    assert session.duplicates(Query.of()) is found
    (photos / "3.jpg").unlink()
    assert session.duplicates(Query.of()) == []


def test_teaching_by_keyboard_a_locked_index_and_forgetting(page, home):
    def taught_summary():
        return Index.open(home / "photos.idx").model.taught_summary()

    page.set_viewport_size(PHONE)
    page.click("#views [value=teach]")
    page.fill("#teach", HOSTILE)
    page.keyboard.press("Enter")
    assert len(settled(page)) == 20
    assert_fits(page)
    page.locator(".open").first.focus()
    for key in "yyn":
        page.keyboard.press(key)
    page.reload()
    expect(page.locator("#send")).to_have_text("Teach 3 answers")
    with locked(home / "photos.idx"):
        expect(page.locator("#status")).to_contain_text("locked")
        page.press("#send", "Enter")
        expect(page.locator("#message")).to_contain_text("locked")
    page.press("#send", "Enter")
    expect(page.locator("#message")).to_contain_text(f"match “{HOSTILE}”")
    assert taught_summary() == [{"concept": HOSTILE, "yes": 2, "no": 1}]
    expect(page.locator("main")).to_contain_text("least sure")
    assert settled(page) == plain(Index.open(home / "photos.idx").least_sure(HOSTILE))
    page.on("dialog", lambda question: question.accept())
    page.click("#forget")
    expect(page.locator("#message")).to_contain_text("Forgot")
    assert taught_summary() == []


def test_new_rows_appear_and_a_photo_that_is_gone_says_so(page, home, scenes, tmp_path):
    (tmp_path / "new.jpg").write_bytes(sorted((scenes / "images").iterdir())[9].read_bytes() + b"\0")
    Index.open(home / "photos.idx").update(tmp_path)
    expect(page.locator("main .name").first).to_contain_text("new.jpg")
    expect(page.locator("#status")).to_contain_text("87 photos")
    (tmp_path / "new.jpg").unlink()
    page.locator(".open").first.click()
    expect(page.locator("dialog")).to_contain_text("This photo is gone.")
    page.reload()
    expect(page.locator("figure").first).to_contain_text("This photo is gone.")


def test_shots_table_rows_and_rows_with_no_file_are_searched_by_and_taught(page, server, home, scenes, tmp_path):
    photo, index = sorted((scenes / "images").iterdir())[11], Index.open(home / "photos.idx")
    clip, table = write_clip_and_table(tmp_path, photo)
    index.update([clip, table], videos=True)
    index.update({"no file": photo.read_bytes() + b"\0"})
    page.reload()
    expect(page.locator("main figure").first).to_contain_text("This photo has no file to show.")
    captions = {f"{clip}::t=1.20": f"{clip} 0:01\N{EN DASH}0:03", f"{table}::a/b/c": f"{table}::a/b/c"}
    for image, caption in (captions | {"no file": "no file"}).items():
        page.click(f".open[value='{id_of(image)}']")
        expect(page.locator("dialog h2")).to_have_text(caption)
        if image in captions:
            assert page.locator("dialog img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 224
        page.get_by_text("Similar photos").click()
        assert set(captions.values()) <= set(settled(page))
    page.click(f".open[value='{id_of(f'{clip}::t=1.20')}']")
    page.locator("dialog .tag").first.click()
    concept = page.locator("dialog .tag").first.get_attribute("value")
    page.get_by_text("This is no").click()
    page.click("#send")
    expect(page.locator("#message")).to_contain_text(concept)
    assert Index.open(home / "photos.idx").model.taught_summary() == [{"concept": concept, "yes": 0, "no": 1}]
    rows = [id_of(f"{table}::a/b/c"), id_of("no file")]
    assert server.ask("api/teach", json.dumps({"concept": "new", "yes": rows}))[1]["yes"] == 2
