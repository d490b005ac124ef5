"""Draws the pictures that real collections hold beside photos: documents, screenshots, slides, charts and blanks."""

import random
import textwrap
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks.support.harness import data_folder


def drawn(number: int) -> Image.Image:
    """Return the picture of that number, which is the same on every call."""
    kinds = _document, _scan, _receipt, _chat, _window, _table, _slide, _chart, _emblem, _blank
    return kinds[number % len(kinds)](random.Random(number))


def _document(chance: random.Random) -> Image.Image:
    page, size = Image.new("RGB", (850, 1100), "white"), chance.randint(13, 24)
    _write(page, (70, 60), _text(chance, 4), size + 14, "black")
    _write(page, (70, 130), textwrap.fill(_text(chance, chance.randint(120, 500)), 1400 // size), size, "black")
    return page


def _scan(chance: random.Random) -> Image.Image:
    page = _document(chance).rotate(chance.uniform(-6, 6), Image.Resampling.BILINEAR, fillcolor="white")
    light = np.linspace(chance.uniform(0.5, 0.8), chance.uniform(0.7, 1), 850)[:, None] * [
        1,
        0.97,
        chance.uniform(0.8, 1),
    ]
    return Image.fromarray((np.array(page.filter(ImageFilter.GaussianBlur(0.8))) * light).astype(np.uint8))


def _receipt(chance: random.Random) -> Image.Image:
    page = Image.new("RGB", (420, 900), (245, 243, 236))
    _write(page, (90, 30), f"{_text(chance, 1).upper()} MARKET", 30, "black")
    for line in range(count := chance.randint(6, 22)):
        _write(page, (30, 110 + 30 * line), "TOTAL" if line == count - 1 else _text(chance, 2).upper(), 19, "black")
        _write(page, (330, 110 + 30 * line), f"{chance.uniform(1, 40):.2f}", 19, "black")
    return page


def _chat(chance: random.Random) -> Image.Image:
    paper, ink = chance.choice([("white", "black"), ("#111111", "white")])
    screen, accent = Image.new("RGB", (540, 1170), paper), _colour(chance)
    _write(screen, (24, 14), f"9:{chance.randint(10, 59)}\n\n<   {_text(chance, 2)}", 22, ink)
    for top in range(130, 1050, 115):
        left, colour = chance.choice([(20, "#999999"), (180, accent)])
        ImageDraw.Draw(screen).rounded_rectangle((left, top, left + 340, top + 95), 26, colour)
        _write(screen, (left + 20, top + 12), textwrap.fill(_text(chance, chance.randint(3, 9)), 28), 20, "white")
    return screen


def _window(chance: random.Random) -> Image.Image:
    paper, ink = chance.choice([("white", "#222222"), ("#1e1e1e", "#dddddd")])
    screen = Image.new("RGB", (1280, 800), paper)
    draw, accent = ImageDraw.Draw(screen), _colour(chance)
    draw.rectangle((0, 0, 1280, 60), accent)
    draw.rectangle((0, 60, 230, 800), "#80808080")
    _write(screen, (24, 16), "     ".join(_text(chance, 1) for _ in range(6)), 22, "white")
    _write(screen, (24, 90), "\n\n".join(_text(chance, 2) for _ in range(12)), 17, ink)
    for top in range(90, 760, 170):
        _write(screen, (270, top), textwrap.fill(_text(chance, chance.randint(15, 60)), 100), 17, ink)
        draw.rounded_rectangle((1120, top, 1240, top + 40), 8, accent)
    return screen


def _table(chance: random.Random) -> Image.Image:
    screen = Image.new("RGB", (1200, 750), "white")
    for top in range(0, 750, 30):
        for left in range(0, 1200, 150):
            cell = (left, top, left + 150, top + 30)
            ImageDraw.Draw(screen).rectangle(cell, "white" if top else "#dde4ee", "#bbbbbb")
            _write(
                screen,
                (left + 8, top + 6),
                str(chance.randint(0, 9999)) if top and left else _text(chance, 1),
                15,
                "black",
            )
    return screen


def _slide(chance: random.Random) -> Image.Image:
    paper, ink = chance.choice([("white", "black"), (_colour(chance), "white")])
    slide = Image.new("RGB", (1280, 720), paper)
    _write(slide, (80, 60), _text(chance, 4).title(), 60, ink)
    _write(slide, (100, 220), "\n\n".join(f"-  {_text(chance, 7)}" for _ in range(chance.randint(2, 5))), 34, ink)
    return slide


def _chart(chance: random.Random) -> Image.Image:
    chart, colour = Image.new("RGB", (900, 600), "white"), _colour(chance)
    draw, points = ImageDraw.Draw(chart), [(x, chance.randint(110, 480)) for x in range(120, 800, 80)]
    _write(chart, (280, 24), _text(chance, 4), 26, "black")
    _write(chart, (30, 90), "\n\n\n\n".join(map(str, range(100, -1, -20))), 17, "black")
    draw.line([(80, 80), (80, 530), (860, 530)], "black", 2)
    if chance.random() < 0.5:
        draw.line(points, colour, 4)
    else:
        for x, y in points:
            draw.rectangle((x, y, x + 50, 529), colour)
    return chart


def _emblem(chance: random.Random) -> Image.Image:
    emblem, colour = Image.new("RGB", (600, 600), chance.choice(["white", "black"])), _colour(chance)
    ImageDraw.Draw(emblem).regular_polygon((300, 240, 150), chance.choice([3, 4, 6, 40]), chance.randint(0, 90), colour)
    _write(emblem, (150, 430), _text(chance, 1).upper(), 70, colour)
    return emblem


def _blank(chance: random.Random) -> Image.Image:
    start = chance.choice([(0, 0, 0), (255, 255, 255), (20, 14, 10), _colour(chance)])
    shades = np.linspace(start, chance.choice([start, start, _colour(chance)]), 480)[:, None]
    noise = np.random.default_rng(chance.randrange(1000)).normal(0, chance.choice([0, 0, 6, 60]), (480, 640, 3))
    return Image.fromarray((shades + noise).clip(0, 255).astype(np.uint8))


def _write(picture: Image.Image, place: tuple[int, int], text: str, size: int, colour: str | tuple[int, ...]) -> None:
    ImageDraw.Draw(picture).multiline_text(place, text, colour, ImageFont.load_default(size))


def _colour(chance: random.Random) -> tuple[int, ...]:
    return tuple(chance.randint(20, 200) for _ in range(3))


def _text(chance: random.Random, length: int) -> str:
    start = chance.randrange(len(_words()) - length)
    return " ".join(_words()[start : start + length])


@cache
def _words() -> list[str]:
    words = (data_folder() / "context/wikipedia.txt").read_text("utf-8").split()
    return [word for word in words if word.isascii() and word.isalpha()]
