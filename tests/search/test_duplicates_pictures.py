"""Pictures that only look alike are no copies, and of real copies the original is kept."""

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from copies import camera, encoded, groups, indexed, offered, photo, verdicts
from gpu_hcp.decode.frames import Frames
from gpu_hcp.search.duplicates.alignment import WHOLE
from gpu_hcp.search.duplicates.confirming import confirm


def written(image, text, place=(40, 200), ink="black", size=13):
    ImageDraw.Draw(image := image.copy()).text(place, text, ink, ImageFont.load_default(size))
    return image


def invoice(amount, ink="black"):
    page = Image.new("RGB", (420, 600), "white")
    page.paste(photo(1, (420, 80)))
    for row in range(6):
        page = written(page, f"Item number {row} of the order", (40, 120 + 30 * row))
    return written(page, amount, (300, 540), ink)


def dotted(colour):
    ImageDraw.Draw(page := invoice("")).ellipse((300, 500, 316, 516), colour)
    return page


def logo(corners, colour="white"):
    ImageDraw.Draw(image := Image.new("RGBA", (200, 200))).regular_polygon((100, 100, 80), corners, fill=colour)
    return image


def pages(kind, *seeds, **options):
    first, *rest = (photo(seed, (160, 120)) for seed in seeds)
    return encoded(first, kind, save_all=True, append_images=rest, **options)


def same(first, second):
    return confirm(Frames(first), Frames(second), WHOLE) is not None


NOTE = Image.new("RGB", (400, 500), "white")
DIFFERENT = {
    "one digit": lambda: (invoice("1786.45"), invoice("1796.45")),
    "a decimal point": lambda: (invoice("1786 45"), invoice("1786.45")),
    "pale print": lambda: (invoice("1786.45", "darkgrey"), invoice("1726.45", "darkgrey")),
    "a note": lambda: (written(NOTE, "Call at 10:30"), written(NOTE, "Call at 10:50")),
    "a pale note": lambda: tuple(written(NOTE, text, ink="silver", size=16) for text in ("4781.45", "4761.45")),
    "a colour": lambda: (dotted("#e04040"), dotted("#20a020")),
    "a caption": lambda: (photo(1), written(photo(1), "Rome", ink="white")),
    "the very edge": lambda: (written(photo(1), "10:41", (1, 0)), written(photo(1), "10:47", (1, 0))),
    "a caption below": lambda: (photo(1), written(ImageOps.expand(photo(1), (0, 0, 0, 20), "white"), "Rome", (9, 243))),
    "black and white": lambda: (photo(1), photo(1).convert("L").convert("RGB")),
}


@pytest.mark.parametrize("change", DIFFERENT)
@pytest.mark.parametrize(("kind", "scale"), [("PNG", 1), ("JPEG", 0.8), ("WEBP", 1)])
def test_a_small_change_is_seen_and_compression_is_not_taken_for_one(change, kind, scale):
    first, second = DIFFERENT[change]()
    saved = encoded(second.resize([round(scale * length) for length in second.size]), kind, quality=85)
    assert (same(encoded(first, "BMP"), saved), same(encoded(second, "BMP"), saved)) == (False, True)


@pytest.mark.parametrize(("ground", "size"), [(0, (64, 64)), (0, (48, 48)), (255, (64, 64))])
@pytest.mark.parametrize("number", [2, 9])
def test_masks_of_other_class_numbers_are_no_copies(ground, size, number):
    def mask(value):
        (image := Image.new("L", (64, 64))).paste(value, (16, 16, 48, 48))
        image.paste(ground, (0, 0, 64, 8))
        return image

    assert not same(encoded(mask(1), "PNG"), encoded(mask(number).resize(size, Image.Resampling.NEAREST), "PNG"))
    assert same(encoded(mask(number), "PNG"), encoded(mask(number), "BMP"))


def test_a_digit_is_seen_in_a_large_photo():
    large = photo(1).resize((2400, 1800))
    first, second = (encoded(written(large, text, (2100, 1500), "white", 14), quality=90) for text in ("128", "123"))
    assert not same(first, second)


def test_alike_documents_and_logos_are_grouped_only_with_their_copies(model, tmp_path):
    files = {f"invoice {digit}.png": invoice(f"17{digit}6.45") for digit in (0, 3, 5, 6, 8, 9)}
    files |= {"invoice 8.jpg": encoded(files["invoice 8.png"], quality=85)}
    files |= {f"logo {corners}.png": logo(corners) for corners in (3, 5, 6)} | {"logo black.png": logo(5, "black")}
    found = indexed(model, tmp_path, files | {"logo black half.png": logo(5, "black").resize((100, 100))}).duplicates()
    assert groups(found) == [["invoice 8.jpg", "invoice 8.png"], ["logo black half.png", "logo black.png"]]
    assert offered(found) == ["invoice 8.jpg", "logo black half.png"]


def test_every_page_and_frame_counts(model, tmp_path):
    files = {
        "book.tif": pages("TIFF", 1, 2, 3),
        "book packed.tif": pages("TIFF", 1, 2, 3, compression="tiff_lzw"),
        "other end.tif": pages("TIFF", 1, 2, 4),
        "other order.tif": pages("TIFF", 1, 3, 2),
        "shorter.tif": pages("TIFF", 1, 2),
        "cover.jpg": photo(1, (160, 120)),
        "slower.gif": pages("GIF", 5, 6, duration=900),
    }
    for kind in ("GIF", "WEBP", "PNG"):
        files |= {
            f"{seed}.{kind}": pages(kind, 5, {"GIF": 5, "WEBP": 7, "PNG": 9}[kind] + seed, duration=100)
            for seed in (1, 2)
        }
    found = indexed(model, tmp_path, files).duplicates()
    assert (groups(found), len(offered(found))) == ([["book packed.tif", "book.tif"]], 1)


def test_a_pair_that_cannot_be_decoded_is_named_and_not_offered(model, tmp_path, caplog):
    whole = pages("GIF", 1, 2)
    assert indexed(model, tmp_path, {"cut.gif": whole[:-500], "whole.gif": whole}).duplicates() == []
    assert "left out the pair" in caplog.text
    assert "the file is truncated" in caplog.text


def test_a_slow_fade_loses_neither_of_its_ends(model, tmp_path):
    scene = photo(1, (160, 120))
    files = {}
    for step in range(12):
        (frame := scene.copy()).paste(scene.crop((40, 40, 72, 72)).point([*range(step, 256 + step)] * 3), (40, 40))
        files[f"{step:02}.jpg"] = encoded(frame, quality=95)
    found = indexed(model, tmp_path, files).duplicates()
    steps = [[int(name[:2]) for name in group] for group in groups(found)]
    assert len(steps) > 1
    assert all(max(group) - min(group) <= 6 for group in steps)


def test_the_original_is_kept(model, tmp_path):
    pillow_heif.from_pillow(photo(1)).save(tmp_path / "a.heic", quality=80, exif=camera())
    jpeg = {seed: encoded(photo(seed), quality=80) for seed in (2, 3)}
    decoded = {seed: next(iter(Frames(data))) for seed, data in jpeg.items()}
    pairs = [
        ("heic", (tmp_path / "a.heic").read_bytes(), "jpg", encoded(photo(1), quality=95), "the same picture"),
        ("jpg", jpeg[2], "png", decoded[2], "a re-encoded copy"),
        ("jpg", jpeg[3], "jpg", encoded(decoded[3], quality=97), "a re-encoded copy"),
        ("jpg", encoded(photo(4), quality=92), "jpg", encoded(photo(4), quality=50), "a re-encoded copy"),
        ("png", note := written(NOTE, "Call at 10:30"), "jpg", encoded(note, quality=97), "a re-encoded copy"),
        ("png", photo(8), "jpg", photo(8).resize((200, 150)), "a smaller copy"),
        ("png", photo(5), "png", photo(5).resize((640, 480)), "an enlarged copy"),
        ("png", photo(6), "png", ImageOps.expand(photo(6), 10, "white"), "a copy with a border"),
        ("png", photo(7), "png", ImageEnhance.Brightness(photo(7)).enhance(1.25), "a copy with other brightness"),
    ]
    files, expected = {}, {}
    for number, (suffix, original, other_suffix, copy, reason) in enumerate(pairs):
        files |= {f"{number}b.{suffix}": original, f"{number}a.{other_suffix}": copy}
        expected[f"{number}a.{other_suffix}"] = False, reason
    found = verdicts(indexed(model, tmp_path, files).duplicates())
    assert {name: verdict for name, verdict in found.items() if not verdict[0]} == expected
    assert "the camera's metadata" in found["0b.heic"][1]


def test_a_larger_photo_without_metadata_and_a_smaller_one_with_it_both_stay(model, tmp_path):
    files = {"large.png": photo(1), "small.jpg": encoded(photo(1).resize((160, 120)), exif=camera())}
    assert verdicts(indexed(model, tmp_path, files).duplicates()) == {
        "small.jpg": (True, "it has a date, the camera's metadata"),
        "large.png": (True, "it has what the first of its group lacks: more detail"),
    }


def test_sixteen_bits_are_not_given_up_for_eight(model, tmp_path):
    grey = photo(1).convert("L")
    files = {"deep.png": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "a.png": grey}
    found = indexed(model, tmp_path, files).duplicates()
    assert (groups(found), offered(found)) == ([["a.png", "deep.png"]], ["a.png"])


def write_raw(path, image):
    linear = (np.asarray(image) / 255) ** 2.2
    mosaic = linear[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = linear[::2, ::2, 0], linear[1::2, 1::2, 2]
    tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50706, "B", 4, (1, 4, 0, 0))]
    tifffile.imwrite(path, (mosaic * 65535).astype("u2"), photometric="cfa", metadata=None, extratags=tags)
    return path.read_bytes()


def test_bursts_turned_copies_and_raw_files_are_only_similar(model, tmp_path):
    files = {"raw.dng": write_raw(tmp_path / "raw.dng", photo(1)), "raw.jpg": photo(1), "unrelated.jpg": photo(9)}
    files |= {f"turned {way.value}.png": photo(2).transpose(way) for way in Image.Transpose}
    for step in range(3):
        files[f"still {step}.jpg"] = encoded(photo(3), exif=camera(SubsecTimeOriginal=f"{step}5"))
        files[f"pan {step}.jpg"] = photo(4, (360, 240)).crop((6 * step, 0, 320 + 6 * step, 240))
        (frame := photo(5)).paste(photo(6, (60, 60)), (60 + 70 * step, 90))
        files[f"walk {step}.jpg"] = encoded(frame, exif=camera(f"2022:03:04 10:00:0{2 * step}"))
    index = indexed(model, tmp_path, files | {"walk 0 (1).jpg": files["walk 0.jpg"]})
    assert groups(index.duplicates()) == [["walk 0 (1).jpg", "walk 0.jpg"]]
    found = index.duplicates(similar=True)
    starts = [[name[:3] for name in group] for group in groups(found)]
    assert starts == [["pan"] * 3, ["raw"] * 2, ["sti"] * 3, ["tur"] * 7, ["wal"] * 4]
    decided = {name: keep for name, (keep, _) in verdicts(found).items() if keep is not None}
    assert decided == {"walk 0.jpg": True, "walk 0 (1).jpg": False}
