"""The server of ``gpu-hcp serve``, asked directly."""

import json
import shutil
from urllib.parse import urlsplit

import psutil
import pytest

import gpu_hcp
from browsing import write_clip_and_table
from gpu_hcp import Index
from gpu_hcp.search.query import Query
from gpu_hcp.search.typed_names import meaning_of
from gpu_hcp.web.server.routes import application_for
from gpu_hcp.web.server.session import Session
from serving import id_of, serving


def test_the_command_listens_on_loopback_and_lets_only_its_page_in(home, run):
    routes = [route.path[1:] for route in application_for(Session(home / "photos.idx", "cpu", True), None).routes]
    with serving(home / "photos.idx", "--read-only") as server:
        assert {each.laddr.ip for each in psutil.Process(server.process.pid).net_connections()} == {"127.0.0.1"}
        host = urlsplit(server.address).netloc
        for route in ("nothing", *routes):
            for body in (None, b"{}"):
                for wrong in ({"token": ""}, {"token": "é"}, {"headers": {"Host": "site.test"}}):
                    assert server.ask(route, body, **wrong)[0] == 403
                for origin in ("http://site.test", "null", "http://127.0.0.1:1", f"http://{host}.site.test"):
                    assert server.ask(route, body, {"Origin": origin})[0] == 403
        assert server.ask("", headers={"Host": "localhost:9", "Origin": "http://localhost:9"})[0] == 200

        answer = {"concept": "sea", "id": id_of(home / "photos/coast_000.jpg"), "yes": False, "forget": True}
        assert [server.ask(f"api/{route}", json.dumps(answer))[0] for route in ("answer", "teach")] == [403, 403]
        assert server.ask("api/state")[1]["read_only"]
        assert "in use" in run("serve", home / "photos.idx", "--port", urlsplit(server.address).port, code=1).err
    assert "does not exist" in run("serve", home / "missing.idx", code=1).err


def test_it_serves_only_photos_that_the_index_holds(server, home, scenes):
    held, other = sorted((home / "photos").glob("*.jpg"))[3], sorted((scenes / "images").iterdir())[4]
    assert server.ask("api/picture", id=id_of(held))[1][:2] == b"\xff\xd8"
    for code in (id_of(other), id_of(f"{held.parent}/../photos/{held.name}"), id_of("a\0"), "", "%é", "a"):
        assert [server.ask(f"api/{route}", id=code)[0] for route in ("picture", "photo", "video")] == [404] * 3
        assert server.ask("api/photos", like=code)[0] == 404
        assert server.ask("api/answer", json.dumps({"concept": "a", "id": code, "yes": True}))[0] == 404
    assert server.ask("api/picture", dropped=str(held))[0] == 404
    assert server.ask("api/video", id=id_of(held))[0] == 404
    held.unlink()
    held.symlink_to(other)
    assert server.ask("api/picture", id=id_of(held)) == (410, {"error": "This photo has changed since it was indexed."})


def test_it_serves_a_video_only_as_it_was_indexed(server, served, home):
    clip, _ = write_clip_and_table(home, home / "photos/coast_000.jpg")
    served().update(clip, videos=True)
    shot = id_of(f"{clip}::t=1.20")
    assert server.ask("api/video", headers={"Range": "bytes=4-99"}, id=shot) == (206, clip.read_bytes()[4:100])
    clip.write_bytes(b"something else")
    assert server.ask("api/video", id=shot)[0] == 410


def test_bad_requests_get_messages(server):
    assert server.ask("api/upload", b"", {"Content-Length": str(1 << 30)})[0] == 413
    for route, body, query, message in [
        ("upload", b"no photo", {}, "not a JPEG"),
        ("upload", b"", {}, "empty"),
        ("photos", None, {"with": "see"}, "Did you mean 'sea'"),
        ("photos", None, {"from": "June"}, "not a date"),
        ("photos", None, {"under": id_of("\0")}, "Cannot look under"),
        ("photos", None, {"page": "0"}, "A page is"),
        ("photos", None, {"flag": "blury"}, "blurry"),
        ("photos", None, {"where": "width"}, "comparison"),
        ("folders", None, {"name": "nowhere"}, "no photo in a folder named “nowhere”"),
        ("teach", b'{"concept": ""}', {}, "needs a name"),
        *(
            (route, each, {}, " takes ")
            for route in ("answer", "teach")
            for each in (b"[]", b"{", b'{"concept": 1}', b'{"a":' * 9999, b"{\xff")
        ),
    ]:
        status, answer = server.ask(f"api/{route}", body, **query)
        assert (status, message in answer["error"]) == (400, True), answer


@pytest.fixture(scope="module")
def everyday_model(backbone):
    words = ["airplane", "planet", "bicycle", "quad bike", "person", "group of people", "menu", "dog"]
    return gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=words, device="cpu")


@pytest.mark.parametrize(
    ("typed", "concept", "suggested"),
    [
        ("plane", "airplane", None),
        ("bike", "bicycle", None),
        ("people", "person", None),
        (" Dogs ", "dog", None),
        ("men", None, "person"),
        ("planett", None, "planet"),
    ],
)
def test_a_typed_name_means_its_concept_or_gets_suggestions(everyday_model, typed, concept, suggested):
    meaning = meaning_of(typed, everyday_model)
    assert (meaning.concept, next(iter(meaning.suggestions), None)) == (concept, suggested)


def test_every_finding_of_the_overview_leads_to_as_many_photos_as_it_counts(server, served, home):
    served().tag("image", yes=sorted((home / "photos").glob("city*")))
    sections = server.ask("api/overview")[1]
    findings = [each for section in sections.values() for found in section for each in (found, *found["parts"])]
    assert [theme["name"] for theme in sections["themes"]] == [each["name"] for each in served().report()["themes"]]
    assert all(sections[name] for name in ("themes", "concepts", "years", "widths"))
    for finding in findings:
        pages = (server.ask("api/photos", page=page, **finding["filters"])[1]["photos"] for page in (1, 2))
        listed = [photo["id"] for page in pages for photo in page]
        assert len(listed) == finding["images"]
        assert {example["id"] for example in finding["examples"]} <= set(listed)
    assert server.ask("api/photos", theme="1 an earlier name")[0] == 404


def test_a_copy_is_no_longer_offered_once_the_kept_file_has_gone(model, photos, tmp_path):
    shutil.copy(photos / "3.jpg", photos / "3 copy.jpg")
    Index.create(tmp_path / "i", model).update([photos / "3.jpg", photos / "3 copy.jpg"])
    session = Session(tmp_path / "i", "cpu", read_only=True)
    found = session.duplicates(Query.of())
    assert [(each.path, each.keep) for each in found] == [("3.jpg", True), ("3 copy.jpg", False)]
    assert session.duplicates(Query.of()) is found
    (photos / "3.jpg").unlink()
    assert session.duplicates(Query.of()) == []
