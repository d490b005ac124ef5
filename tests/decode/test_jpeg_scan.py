"""The check of a JPEG's coded data, against a reader that takes one bit at a time."""

import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gpu_hcp.decode.jpeg_scan import prepare_for_gpu
from gpu_hcp.self_check.decoding import damaged_copies

FILES = st.builds(
    lambda *choices: jpeg(*choices),
    st.integers(0, 999),
    st.tuples(st.integers(1, 50), st.integers(1, 50)),
    st.sampled_from(["L", 0, 1, 2]),
    st.sampled_from([5, 75, 100]),
    st.booleans(),
    st.sampled_from([0, 0, 1, 3]),
)


def jpeg(seed, size, subsampling, quality=75, optimize=False, restarts=0):
    random, stream, exif = np.random.default_rng(seed), io.BytesIO(), Image.Exif()
    pixels = random.integers(256, size=(*(random.integers(1, 50, 2)), 3), dtype=np.uint8)
    image, exif[0x0112] = Image.fromarray(pixels).resize(size), 6
    options = {"quality": quality, "optimize": optimize, "restart_marker_blocks": restarts, "exif": exif}
    if subsampling == "L":
        image.convert("L").save(stream, "JPEG", **options)
    else:
        image.save(stream, "JPEG", subsampling=subsampling, **options)
    return stream.getvalue()


def length_of(content):
    return prepare_for_gpu(memoryview(bytearray(content)))


def headers(content):
    """The Huffman codes by table, the frame header, the restart interval, the scan header and where its data starts."""
    codes, interval, offset = {}, 0, 2
    while True:
        marker, end = content[offset + 1], offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        body, offset = content[offset + 4 : end], end
        if marker == 0xC4:
            code, symbols, codes[body[0]] = 0, iter(body[17:]), {}
            for length, count in enumerate(body[1:17], 1):
                codes[body[0]] |= {f"{code + each:0{length}b}": next(symbols) for each in range(count)}
                code = (code + count) * 2
        elif marker == 0xC0:
            frame = body
        elif marker == 0xDD:
            interval = int.from_bytes(body)
        elif marker == 0xDA:
            return codes, frame, interval, body, end


def holds(coded, blocks, codes):
    bits = iter("".join(f"{byte:08b}" for byte in coded.replace(b"\xff\0", b"\xff")))
    try:
        for selector in blocks:
            position = 0
            while position < 64:
                table, code = codes[16 + selector % 16 if position else selector // 16], ""
                while code not in table:
                    code += next(bits)
                if position and not table[code]:
                    break
                position += 1 + table[code] // 16
                for _ in range(table[code] % 16):
                    next(bits)
            if position > 64:
                return False
    except StopIteration:
        return False
    return len(list(bits)) < 8


def is_whole(content):
    codes, frame, interval, scan, start = headers(content)
    factors = [divmod(each, 16) for each in frame[7::3]] if frame[5] > 1 else [(1, 1)]
    units = -(-int.from_bytes(frame[3:5]) // (8 * factors[0][0])) * -(
        -int.from_bytes(frame[1:3]) // (8 * factors[0][1])
    )
    unit = [selector for selector, (x, y) in zip(scan[2:-3:2], factors, strict=True) for _ in range(x * y)]
    counts = np.diff([*range(0, units, interval or units), units]).tolist()
    parts = re.split(rb"\xff([^\0])", content[start:])
    markers = [bytes([0xD0 + number % 8]) for number in range(len(counts) - 1)] + [b"\xd9"]
    return parts[1::2][: len(counts)] == markers and all(
        map(holds, parts[::2], map(unit.__mul__, counts), [codes] * 999)
    )


@given(FILES)
def test_an_intact_file_passes_and_loses_only_its_orientation(content):
    data = bytearray(content + b"a trailer\xff\xd9")
    assert is_whole(content)
    assert prepare_for_gpu(memoryview(data)) == len(content)
    before, after = Image.open(io.BytesIO(content)), Image.open(io.BytesIO(data))
    assert (before.getexif()[0x0112], dict(after.getexif()), after.tobytes()) == (6, {}, before.tobytes())


@given(FILES, st.floats(0, 1), st.integers(0, 30), st.binary(max_size=3))
def test_changed_data_passes_exactly_if_it_still_holds_every_block(content, place, removed, inserted):
    start = headers(content)[-1]
    cut = start + int(place * (len(content) - 2 - start))
    changed = content[:cut] + inserted + content[cut + removed : -2] + content[-2:]
    assert bool(length_of(changed)) == is_whole(changed)


@given(FILES, st.floats(0, 1), st.integers(0, 255))
def test_a_changed_header_is_never_an_error(content, place, value):
    changed = bytearray(content)
    changed[2 + int(place * (headers(content)[-1] - 3))] = value
    assert length_of(changed) in (0, len(content))


def test_a_table_that_libjpeg_refuses_is_refused_though_the_scan_never_uses_its_bad_symbol():
    content = bytearray(jpeg(0, (8, 8), "L", quality=5))
    content[content.index(b"\xff\xc4") + 32] = 16  # The last of the DC table's twelve symbols.
    with pytest.raises(OSError, match="broken data"):
        Image.open(io.BytesIO(content)).load()
    assert length_of(content) == 0


@pytest.mark.parametrize("restarts", [0, 2])
def test_each_kind_of_damage_is_refused(restarts):
    copies = damaged_copies(jpeg(0, (90, 70), 2, restarts=restarts))
    assert {damage: length_of(content) for damage, content in copies.items()} == dict.fromkeys(copies, 0)
