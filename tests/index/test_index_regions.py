"""What a row keeps of its photo besides tags: regions, size, date and position."""

import csv
import shutil

import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

from gpu_hcp import Index, Model, UsageError, train
from gpu_hcp.index import rescoring
from gpu_hcp.tagging.patch_codes import PatchCodec
from index_checks import assert_no_strays, assert_same_rows
from reference.index import read_rows

FACTS = ("width", "height", "taken", "latitude", "longitude")


def code_sizes(folder):
    return {len(row.get("code", ())) for row in read_rows(folder)}


@pytest.mark.parametrize("regions", [0, 2, 8])
def test_the_regions_that_are_kept_do_not_change_the_tags(regions, linear_path, photos, tmp_path, run):
    for folder, option in ((tmp_path / "default", []), (tmp_path / "i", ["--regions", regions])):
        run("index", photos, "--model", linear_path, "--out", folder, *option)
    assert_same_rows(folder, tmp_path / "default")
    shutil.copy(photos / "0.jpg", photos / "new.jpg")
    run("index", photos, "--out", folder)
    assert code_sizes(folder) == {regions and PatchCodec(16, 32, regions).size}
    assert run("info", folder).fields["regions"] == regions
    assert "rescore --regions 3" in run("index", photos, "--out", folder, "--regions", 3, code=1).err
    boxes = run("export", folder, "--boxes", code=0 if regions else 2)
    assert len(boxes.records) == 7 if regions else "keeps no regions" in boxes.err


def test_rescore_drops_regions_with_no_photo_and_reads_photos_to_get_them(
    linear_path, backbone, photos, tmp_path, run, decoded
):
    folder, words = tmp_path / "i", train(method="zero-shot", features=backbone, vocabulary=["sea"])
    run("index", photos, "--model", linear_path, "--out", folder)
    words.save(tmp_path / "words.h5")
    for options, reads, size in [
        (["--regions", 0], 0, 0),
        (["--model", tmp_path / "words.h5"], 6, 0),
        (["--regions", 3], 6, PatchCodec(16, 32, 3).size),
        (["--model", linear_path], 0, PatchCodec(16, 32, 3).size),
    ]:
        decoded.clear()
        run("rescore", folder, *options)
        assert (len(decoded), code_sizes(folder)) == (reads, {size})
        assert_no_strays(folder)


def test_a_rescore_from_stored_rows_resumes(linear_path, backbone, photos, tmp_path, segments_of, monkeypatch):
    segments_of(2)
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    index.update(photos)
    words, scored, score = train(method="zero-shot", features=backbone, vocabulary=["sea"]), [], rescoring._tags

    def interrupted(*job):
        scored.append(job[0].entry.name)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return score(*job)

    monkeypatch.setattr(rescoring, "_tags", interrupted)
    with pytest.raises(KeyboardInterrupt):
        index.rescore(words)
    index.rescore(words)
    assert (len(scored), scored[3], {photo.tags[0].concept for photo in index.annotations()}) == (4, scored[2], {"sea"})


def test_too_many_regions_are_refused(model, photos, tmp_path, run):
    assert "from 0 to 48" in run("index", photos, "--out", tmp_path / "i", "--regions", 49, code=2).err
    with pytest.raises(UsageError, match="from 0 to 48"):
        Index.create(tmp_path / "i", model, regions=-1)


def test_size_date_and_position_reach_every_output_and_follow_a_move(index, photos, tmp_path, run):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2024:06:30 18:05:09"}
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33, 30, 0), 3: "E", 4: (151, 15, 0)}
    Image.new("RGB", (60, 40), "teal").save(photos / "a.jpg", exif=exif)
    index.update(photos)
    (photos / "a.jpg").rename(photos / "b.jpg")
    assert index.update(photos).moved == 1
    folder, expected = tmp_path / "photos.idx", [40, 60, "2024-06-30T18:05:09", -33.5, 151.25]
    for command in (["export", folder, "--top", 1], ["search", folder, "--like", photos / "b.jpg"]):
        run(*command, "--out", tmp_path / "out.parquet")
        run(*command, "--out", tmp_path / "out.csv")
        for records in (run(*command).records, pq.read_table(tmp_path / "out.parquet").to_pylist()):
            facts = {record["path"]: [record[name] for name in FACTS] for record in records}
            assert (facts["b.jpg"], facts["0.jpg"][2:]) == (expected, [None] * 3)
        (row,) = (row for row in csv.DictReader((tmp_path / "out.csv").open()) if row["path"] == "b.jpg")
        assert [row[name] for name in FACTS] == list(map(str, expected))
