"""What keeps an unattended job from acting on a wrong picture of the collection."""

import os
import shutil

import numpy as np
import pytest

from gpu_hcp import Index, InputError
from sidecar_files import write_photo


@pytest.fixture
def many(animals_model, tmp_path):
    """A root of 60 indexed photos, a third of them in ``usb``."""
    for number in range(60):
        folder = tmp_path / "photos" / ("usb" if number < 20 else "home")
        folder.mkdir(parents=True, exist_ok=True)
        write_photo(folder / f"{number:02}.jpg", picture=number)
    Index.create(tmp_path / "i", animals_model).update(tmp_path / "photos")
    return tmp_path / "photos"


def remove(photos, count):
    for path in sorted(photos.glob("home/*"))[:count]:
        path.unlink()


def test_a_small_clean_up_needs_no_option_and_a_large_one_is_refused(many, tmp_path, run):
    command = "index", many, "--out", tmp_path / "i", "--prune"
    remove(many, 8)
    assert run(*command).fields["removed"] == 8
    remove(many, 21)
    for extra in ([], ["--dry-run"]):
        refusal = run(*command, *extra, code=1).err
        assert "21 of the 52 rows" in refusal
        assert "--max-prune 0.41" in refusal
    assert len(Index.open(tmp_path / "i")) == 52
    assert run(*command, "--max-prune", 0.41).fields["removed"] == 21


def test_most_of_a_small_root_is_not_pruned_by_default(animals_model, tmp_path):
    (tmp_path / "photos").mkdir()
    photos = [write_photo(tmp_path / f"photos/{number}.jpg", picture=number) for number in range(10)]
    index = Index.create(tmp_path / "i", animals_model)
    index.update(tmp_path / "photos")
    for photo in photos[:8]:
        photo.unlink()
    with pytest.raises(InputError, match="8 of the 10 rows"):
        index.update(tmp_path / "photos", prune=True)


def test_photos_that_have_moved_do_not_count_against_the_limit(many, tmp_path):
    (many / "home").rename(many / "house")
    update = Index.open(tmp_path / "i").update(many, prune=True)
    assert (update.moved, update.removed) == (40, 0)


@pytest.mark.parametrize("litter", [".DS_Store", "Thumbs.db", "@eaDir/a.jpg", "NOT_MOUNTED", "lost+found/"])
def test_a_mount_point_with_litter_counts_as_empty(many, tmp_path, litter):
    shutil.rmtree(many / "usb")
    (many / "usb" / os.path.dirname(litter)).mkdir(parents=True)
    if not litter.endswith("/"):
        (many / "usb" / litter).write_bytes(b"" if litter == "NOT_MOUNTED" else b"litter")
    update = Index.open(tmp_path / "i").update(many, prune=True, max_prune=1)
    assert (update.removed, update.missing, f"{many / 'usb'} is empty" in update.warnings[0]) == (0, 20, True)


@pytest.mark.parametrize("given", ["folder", "list", "glob of folders", "glob of files"])
def test_excluded_rows_are_counted_and_go_only_on_request(many, tmp_path, run, given):
    (tmp_path / "list.txt").write_text("".join(f"{path}\n" for path in many.glob("*/*")))
    inputs = {"folder": many, "list": f"@{tmp_path}/list.txt", "glob of folders": many / "*"}
    command = "index", inputs.get(given, many / "*/*.jpg"), "--out", tmp_path / "i", "--exclude", many / "usb"
    kept = run(*command, "--prune")
    assert (kept.fields["removed"], "that stay: 20. --prune-excluded" in kept.err) == (0, True)
    assert run(*command, "--prune-excluded", "--dry-run").fields["removed"] == 20
    assert run(*command, "--prune-excluded").fields["removed_by_folder"] == {str(many / "usb"): 20}
    assert (len(Index.open(tmp_path / "i")), len(os.listdir(many / "usb"))) == (40, 20)
    assert "Give both" in run(*command[:4], "--prune-excluded", code=2).err


@pytest.mark.parametrize("merged", [False, True])
def test_a_generation_of_an_earlier_index_of_that_name_is_refused(animals_model, photos, tmp_path, run, merged):
    def make():
        shutil.rmtree(tmp_path / "i", ignore_errors=True)
        shutil.rmtree(tmp_path / "part", ignore_errors=True)
        index = Index.create(tmp_path / ("part" if merged else "i"), animals_model)
        index.update(photos)
        return (Index.merge([tmp_path / "part"], tmp_path / "i") if merged else index).generation

    earlier = make()
    write_photo(photos / "0.jpg")
    make()
    refused = run("export", tmp_path / "i", "--since", earlier, code=1)
    assert (refused.out, "--since 0" in refused.err) == ("", True)
    assert len(run("export", tmp_path / "i", "--since", 0).records) == 6


def test_a_picture_that_is_replaced_by_one_of_its_size_and_time_is_noticed(animals_model, tmp_path):
    photo = write_photo(tmp_path / "a.bmp")
    index = Index.create(tmp_path / "i", animals_model)
    index.update(photo)
    (before,), status = index.to_arrow(["embedding"]).read_all()["embedding"].to_pylist(), photo.stat()
    os.utime(write_photo(photo, picture=1), ns=(status.st_atime_ns, status.st_mtime_ns))
    update = index.update(photo)
    (after,) = index.to_arrow(["embedding"]).read_all()["embedding"].to_pylist()
    assert (photo.stat().st_size, update.indexed, update.metadata_only) == (status.st_size, 1, 0)
    assert not np.allclose(before, after, atol=1e-3)
