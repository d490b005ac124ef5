"""``export --xmp`` on an index: which photos it visits, and which it tries again."""

import shutil
from dataclasses import replace

import pytest

import gpu_hcp
from gpu_hcp.core.errors import StorageError
from gpu_hcp.export.sidecars.hierarchy import ConceptPaths
from gpu_hcp.export.sidecars.retries import FILE_NAME, RetryList
from gpu_hcp.labels import Vocabulary, read_vocabulary
from gpu_hcp.tagging.everyday import everyday
from sidecar_files import edit, keyword_fields, listed, mode_of, sidecar_of, tags, texts, write_photo

WORDS = "Tiere\n\tHaustiere\n\t\tHund\n[Orte]\n\tStrand\n"
PATHS = {"Tiere|Haustiere|Hund", "Orte|Strand"}


@pytest.fixture(scope="module")
def words_model(backbone, tmp_path_factory):
    (words := tmp_path_factory.mktemp("words") / "words.txt").write_text(WORDS)
    return gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=words, device="cpu")


@pytest.fixture
def album(tmp_path):
    """Three photos, of which the first is private."""
    (tmp_path / "album").mkdir()
    private = write_photo(tmp_path / "album/0.jpg", 'xmp:Rating="4"', listed("dc:subject", "Clinic"))
    return [private, *(write_photo(tmp_path / f"album/{number}.jpg", picture=number) for number in (1, 2))]


@pytest.fixture
def indexed(words_model, album, tmp_path):
    index = gpu_hcp.Index.create(tmp_path / "i", words_model)
    index.update([tmp_path / "album"])
    return index


@pytest.fixture
def export(run, indexed, tmp_path):
    """Exports all four concepts, and returns the counts that are not zero with the messages."""

    def export(*words, code=0):
        outcome = run("export", tmp_path / "i", "--xmp", "--top", 4, *words, code=code)
        return {name: count for name, count in outcome.fields.items() if count}, outcome.err

    return export


@pytest.fixture
def night(export, indexed, tmp_path):
    """Does what the walkthrough's script does: it goes on to the next generation even after exit code 3."""
    generations = [0]

    def night(code=0):
        indexed.update([tmp_path / "album"], prune=True, max_prune=1)
        counts, _ = export("--since", generations[-1], code=code)
        generations.append(indexed.generation)
        return counts

    return night


def test_a_vocabularys_hierarchy_gives_one_path(export, album):
    assert export()[0] == {"created": 3}
    assert keyword_fields(sidecar_of(album[1]))[:2] == [
        {"Tiere", "Haustiere", "Hund", "Strand"},
        {f"gpu-hcp|{path}" for path in PATHS},
    ]


def test_paths_come_from_the_users_vocabulary_alone(words_model, tmp_path):
    def paths(**parts):
        return ConceptPaths(replace(words_model.record, **parts), {"van": "Van"})

    (tmp_path / "words.txt").write_text(WORDS)
    own = read_vocabulary(tmp_path / "words.txt")
    assert paths(vocabulary=None, label_kinds=own)("hund") == ("Tiere", "Haustiere", "Hund")
    added = paths(vocabulary=everyday().joined(own))
    assert [added(name) for name in ("dog", "strand", "van")] == [("dog",), ("Orte", "Strand"), ("Van",)]
    assert paths(vocabulary=Vocabulary(["a", "b"], {"a": ["b"], "b": ["a"]}))("b") == ("a", "b")


def test_a_photo_renamed_to_anothers_name_inherits_nothing(night, album):
    night()
    album[1].replace(album[0])
    assert night() == {"updated": 1}
    assert (texts(sidecar_of(album[0]), "xmp:Rating"), "Clinic" in sidecar_of(album[0]).read_text()) == ([], False)


def test_a_photo_changed_since_indexing_is_skipped_by_name(export, album):
    write_photo(album[0], picture=7)
    album[1].touch()
    counts, said = export(code=3)
    assert (counts, sidecar_of(album[0]).exists()) == ({"created": 2, "skipped": 1}, False)
    assert f"{album[0]}: it has changed since it was indexed" in said


def test_a_night_brings_edits_of_photos_and_sidecars_together(night, album):
    night()
    write_photo(album[0], 'xmp:Rating="2"')
    edit(sidecar_of(album[1]), "digiKam:TagsList", remove="gpu-hcp/Orte/Strand")
    album[2].chmod(0o600)
    assert [night(), night()] == [{"updated": 3}, {}]
    assert (texts(sidecar_of(album[0]), "xmp:Rating"), mode_of(sidecar_of(album[2]))) == (["2"], 0o600)
    assert keyword_fields(sidecar_of(album[1]))[0] == {"Tiere", "Haustiere", "Hund"}


def test_a_filtered_export_removes_a_corrected_tag_and_a_yes_beats_a_deletion(run, indexed, album, tmp_path):
    def with_cat():
        run("export", tmp_path / "i", "--xmp", "--with", "cat")
        return ["cat" in tags(sidecar) if sidecar.exists() else None for sidecar in map(sidecar_of, album)]

    indexed.teach("cat", yes=album[:2], no=album[2:])
    assert with_cat() == [True, True, None]
    indexed.teach("cat", no=album[1:2])
    edit(sidecar_of(album[0]), "dc:subject", remove="cat")
    assert with_cat() == [True, False, None]
    assert ["cat" in texts(sidecar_of(photo), "dc:subject") for photo in album[:2]] == [True, False]


def test_nothing_outside_under_is_touched(export, album, tmp_path):
    export()
    album[0].chmod(0o600)
    (tmp_path / "album/empty").mkdir()
    assert (export("--under", tmp_path / "album/empty")[0], mode_of(sidecar_of(album[0])) != 0o600) == ({}, True)


@pytest.mark.parametrize("mishap", ["none", "list damaged", "list deleted", "photo moved"])
def test_a_sidecar_that_could_not_be_written_is_tried_again(mishap, night, album, tmp_path):
    sidecar = sidecar_of(album[0])
    sidecar.write_text("<x:xmpmeta")
    assert [night(code=3), night(code=3)] == [{"created": 2, "failed": 1}, {"failed": 1}]
    sidecar.unlink()
    if mishap == "list damaged":
        (retries := tmp_path / "i" / FILE_NAME).write_text(retries.read_text().replace("0.jpg", "9.jpg"))
    elif mishap == "list deleted":
        (tmp_path / "i" / FILE_NAME).unlink()
    elif mishap == "photo moved":
        sidecar = sidecar_of(album[0].rename(album[0].with_name("moved.jpg")))
    assert (night()["created"], tags(sidecar), night()) == (1, PATHS, {})


def test_a_sidecar_that_is_read_only_for_one_night(night, album):
    night()
    (sidecar := sidecar_of(album[0])).chmod(0o444)
    write_photo(album[0], 'xmp:Rating="1"', picture=7)
    assert (night(code=3), texts(sidecar, "xmp:Rating")) == ({"failed": 1}, ["4"])
    sidecar.chmod(0o644)
    assert (night(), texts(sidecar, "xmp:Rating"), tags(sidecar)) == ({"updated": 1}, ["1"], PATHS)


def test_failures_that_cannot_be_noted_stop_a_script(run, indexed, album, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise StorageError("the disk is full")

    monkeypatch.setattr(RetryList, "write", refuse)
    sidecar_of(album[0]).write_text("<x:xmpmeta")
    assert "Export again with --since 0" in run("export", tmp_path / "i", "--xmp", "--since", 0, code=1).err


def test_a_dry_run_changes_no_file(export, album, tmp_path):
    def files():
        return {path: (path.read_bytes(), mode_of(path)) for path in tmp_path.rglob("*") if path.is_file()}

    export()
    album[0].chmod(0o600)
    shutil.copy(album[2], album[1])
    before = files()
    assert export("--dry-run", code=3)[0] == {"updated": 1, "unchanged": 1, "skipped": 1, "dry_run": True}
    assert files() == before
