"""Generates series of pictures that look alike and are all different, so that none of them may be deleted.

The pictures of a series share their layout or their photo. Most differ in no more than a digit, a word or a tick.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFilter, ImageFont, ImageOps

SERIES = 5
"""The number of pictures in a series."""
Series = Iterator[Image.Image]
_font = cache(ImageFont.load_default)


def _words(random: Random, count: int) -> str:
    return " ".join("".join(random.choices("etaoinshrdlucm", k=random.randint(2, 8))) for _ in range(count))


def _amounts(random: Random) -> list[str]:
    """Return amounts that differ in one digit."""
    text, place = f"{random.uniform(1000, 9999):.2f}", random.choice((1, 2, 3, 5, 6))
    return [f"{text[:place]}{digit}{text[place + 1 :]}" for digit in random.sample(range(10), SERIES)]


def _with_grain(picture: Image.Image, random: Random, sigma: float) -> Image.Image:
    noise = np.random.default_rng(random.getrandbits(32)).standard_normal((*picture.size[::-1], 1), np.float32)
    return Image.fromarray((np.asarray(picture) + sigma * noise).clip(0, 255).astype(np.uint8))


def _form(random: Random) -> tuple[Image.Image, int]:
    """Return a page with a heading and a table, and the size of its print."""
    width = random.choice((620, 827, 1240))
    page, size = Image.new("RGB", (width, round(width * 1.414)), "white"), max(11, width // random.randint(50, 75))
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, width, width // 10), tuple(random.choices(range(200), k=3)))
    draw.text((width // 12, width // 7), _words(random, 2), "black", _font(3 * size))
    for row in range(random.randint(6, 14)):
        top = width // 3 + 2 * size * row
        draw.text((width // 12, top), _words(random, random.randint(2, 6)), "black", _font(size))
        draw.text((width * 0.9, top), f"{random.uniform(1, 500):.2f}", "black", _font(size), "ra")
        draw.line((width // 12, top + 1.5 * size, width * 0.9, top + 1.5 * size), "silver")
    return page, size


def invoices(random: Random, photo: Image.Image) -> Series:
    form, size = _form(random)
    for amount in _amounts(random):
        page = form.copy()
        ImageDraw.Draw(page).text((page.width * 0.9, page.height * 0.8), amount, "black", _font(size), "ra")
        yield page


def scans(random: Random, photo: Image.Image) -> Series:
    """Invoices on grey paper, slightly blurred and with the same grain, as if a scan had been altered."""
    seed = random.random()
    for page in invoices(random, photo):
        yield _with_grain(page.filter(ImageFilter.GaussianBlur(0.6)).point(lambda v: 30 + 0.8 * v), Random(seed), 3)


def ticked_forms(random: Random, photo: Image.Image) -> Series:
    form, size = _form(random)
    for ticked in range(SERIES):
        draw = ImageDraw.Draw(page := form.copy())
        for number in range(SERIES):
            left, top = page.width // 8 * (number + 1), page.height * 0.8
            draw.rectangle((left, top, left + size, top + size), outline="black")
            if number == ticked:
                draw.text((left + size / 2, top + size / 2), "x", "navy", _font(size), "mm")
        yield page


def notes(random: Random, photo: Image.Image) -> Series:
    """One line on an empty page, in black or in pale grey."""
    start, size = _words(random, 3), random.randint(14, 30)
    paper, ink = random.choice((("white", "black"), ("lightyellow", "black"), ("white", "silver")))
    for amount in _amounts(random):
        page = Image.new("RGB", (800, 1000), paper)
        ImageDraw.Draw(page).text((90, 140), f"{start} {amount}", ink, _font(size))
        yield page


def _screen(random: Random, photo: Image.Image) -> tuple[Image.Image, str]:
    """Return a phone's screen with a photo and a few messages, and the colour of its text."""
    ground, bubble, ink = random.choice((("white", "#e4e6eb", "black"), ("#121212", "#303030", "#dddddd")))
    draw = ImageDraw.Draw(screen := Image.new("RGB", (540, 1170), ground))
    draw.rectangle((0, 40, 540, 120), tuple(random.choices(range(200), k=3)))
    screen.paste(photo.resize((300, 220)), (random.randint(20, 220), 140))
    for top in range(380, 900, 70):
        left = random.choice((20, 180))
        draw.rounded_rectangle((left, top, left + 340, top + 50), 16, bubble)
        draw.text((left + 14, top + 14), _words(random, 4), ink, _font(18))
    return screen, ink


def payments(random: Random, photo: Image.Image) -> Series:
    (empty, ink), size = _screen(random, photo), random.choice((14, 18, 40))
    for amount in _amounts(random):
        ImageDraw.Draw(screen := empty.copy()).text((270, 980), amount, ink, _font(size), "mm")
        yield screen


def chats(random: Random, photo: Image.Image) -> Series:
    """Each has one more word in its last message."""
    screen, ink = _screen(random, photo)
    for number in range(SERIES):
        ImageDraw.Draw(screen := screen.copy()).text((30 + 90 * number, 960), _words(random, 1), ink, _font(18))
        yield screen


def status_lights(random: Random, photo: Image.Image) -> Series:
    """A dot changes its colour, and hardly its brightness."""
    empty, side = _screen(random, photo)[0], random.randint(14, 30)
    for colour in ("#e04040", "#20a020", "#4070ff", "#808080", "#d030d0"):
        ImageDraw.Draw(screen := empty.copy()).ellipse((400, 980, 400 + side, 980 + side), colour)
        yield screen


def clocks(random: Random, photo: Image.Image) -> Series:
    """Only the time differs, at the very edge, where a sketch sees nothing."""
    empty, ink = _screen(random, photo)
    for minute in random.sample(range(60), SERIES):
        ImageDraw.Draw(screen := empty.copy()).text((8, 8), f"10:{minute:02}", ink, _font(16))
        yield screen


def subtitles(random: Random, photo: Image.Image) -> Series:
    start, size = _words(random, 2), random.randint(14, 32)
    for amount in _amounts(random):
        draw, place = ImageDraw.Draw(picture := photo.copy()), (photo.width / 2, photo.height * 0.9)
        draw.text(place, f"{start} {amount}", "white", _font(size), "mm", stroke_width=1, stroke_fill="black")
        yield picture


def watermarks(random: Random, photo: Image.Image) -> Series:
    """The bare photo, and then with half-transparent names in a corner."""
    yield photo
    for _ in range(SERIES - 1):
        draw = ImageDraw.Draw(layer := Image.new("RGBA", photo.size))
        place, colours = (photo.width - 10, photo.height - 10), {"fill": "#ffffff90", "stroke_fill": "#00000090"}
        draw.text(place, _words(random, 2), font=_font(18), anchor="rd", stroke_width=1, **colours)
        yield Image.alpha_composite(photo.convert("RGBA"), layer).convert("RGB")


def captions_below(random: Random, photo: Image.Image) -> Series:
    """The bare photo, and then with a strip of text added."""
    yield photo
    for _ in range(SERIES - 1):
        picture = Image.new("RGB", (photo.width, photo.height + random.randint(20, 30)), "white")
        picture.paste(photo)
        ImageDraw.Draw(picture).text((10, photo.height + 3), _words(random, 3), "black", _font(14))
        yield picture


def _burst(random: Random, photo: Image.Image, shake: float, step: int) -> Series:
    side, (left, top) = random.randint(16, 48), (random.randint(40, length - 130) for length in photo.size)
    subject = photo.resize((side, side)).point(lambda level: (level + 128) % 256)
    for number in range(SERIES):
        (scene := photo.copy()).paste(subject, (left + step * number, top))
        x, y = (8 + random.uniform(-shake, shake) for _ in range(2))
        box = x, y, x + photo.width - 16, y + photo.height - 16
        yield _with_grain(scene.resize((photo.width - 16, photo.height - 16), box=box), random, 2)


def tripod_bursts(random: Random, photo: Image.Image) -> Series:
    """A small subject moves by a few pixels."""
    return _burst(random, photo, 0, random.randint(2, 8))


def handheld_bursts(random: Random, photo: Image.Image) -> Series:
    return _burst(random, photo, random.uniform(0.5, 6), random.randint(2, 8))


def dated_bursts(random: Random, photo: Image.Image) -> Series:
    """Nothing moves. The camera's clock tells the frames apart, by seconds or by fractions of one."""
    fast = random.random() < 0.5
    for number, frame in enumerate(_burst(random, photo, 0, 0)):
        fields = (exif := Image.Exif()).get_ifd(ExifTags.IFD.Exif)
        fields[ExifTags.Base.DateTimeOriginal] = f"2022:03:04 10:00:0{0 if fast else number}"
        if fast:
            fields[ExifTags.Base.SubsecTimeOriginal] = f"{number}5"
        frame.info["exif"] = exif.tobytes()
        yield frame


KINDS: dict[str, Sequence[Callable[[Random, Image.Image], Series]]] = {
    "documents": (invoices, scans, ticked_forms, notes),
    "screenshots": (payments, chats, status_lights, clocks),
    "captioned photos": (subtitles, watermarks, captions_below),
    "bursts": (tripod_bursts, handheld_bursts, dated_bursts),
}


def write_series(folder: Path, pictures: Series, random: Random) -> None:
    """Save half of all series in one way throughout. In the rest, each picture has its own format, quality and size."""
    folder.mkdir(parents=True)
    mixed, way = random.random() < 0.5, None
    for number, picture in enumerate(pictures):
        if mixed or way is None:
            way = random.choice(("png", "jpg", "jpg", "webp")), random.randint(60, 95), random.choice((1, 1, 1, 0.75))
        suffix, quality, scale = way
        options = {"quality": quality, "compress_level": 1, "method": 0, "exif": picture.info.get("exif", b"")}
        picture.resize([round(scale * length) for length in picture.size]).save(
            folder / f"{number}.{suffix}", **options
        )


def write_lookalikes(folder: Path, count: int, seed: int, photos: Sequence[Path]) -> None:
    """Write ``count`` pictures as KIND/MAKER-SERIES/NUMBER.SUFFIX.

    The series use ``photos`` in turn, and then their mirror images, so that no two have the same one.
    """
    if count > 2 * SERIES * len(photos):
        raise ValueError(f"{len(photos)} photos are too few for {count} distinct pictures")
    for number in range(count // SERIES):
        turn, kind = divmod(number, len(KINDS))
        name, makers = list(KINDS.items())[kind]
        maker, random = makers[turn % len(makers)], Random(f"{seed} {number}")
        photo = Image.open(photos[number % len(photos)]).convert("RGB").resize((512, 384))
        if number >= len(photos):
            photo = ImageOps.mirror(photo)
        write_series(folder / name / f"{maker.__name__}-{number}", maker(random, photo), random)
