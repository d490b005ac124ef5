"""The GPU's JPEG decoder: its pixels against Pillow's, and what it refuses against a reader of single bits."""

import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cuda_offline.emulator import GuardedMemory
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.jpeg_tables import header_for_gpu
from gpu_hcp.self_check.decoding import damaged_copies, decoded_by_pillow, decoded_on
from gpu_hcp_kernels.jpeg import layout
from needs import module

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


def is_accepted(content, gpu, reduction=1):
    """An accepted file must have Pillow's pixels, and no file may make a kernel write outside its buffers."""
    if not (plain_header(content) and header_for_gpu(content)):
        return False
    with GuardedMemory() as memory:
        (pixels,) = decoded_on(gpu, [content], reduction)
    assert memory.intact()
    if pixels is not None:
        np.testing.assert_array_equal(pixels, decoded_by_pillow(content, reduction))
    return pixels is not None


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


def test_intact_files_get_pillows_pixels_whatever_their_neighbours_and_trailers(gpu):
    @given(st.lists(FILES, min_size=1, max_size=3))
    def check(files):
        assert all(map(is_whole, files))
        found = decoded_on(gpu, [file + b"a trailer\xff\xd9\xff" for file in files], 1)
        for pixels, file in zip(found, files, strict=True):
            np.testing.assert_array_equal(pixels, decoded_by_pillow(file, 1))

    check()


@pytest.mark.parametrize("sampling", ["444", "422", "420", "440", "411"])
@pytest.mark.parametrize("restarts", [0, 5])
def test_every_sampling_at_every_reduction(gpu, sampling, restarts):
    cv2 = module("cv2")
    options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
    pixels = decoded_by_pillow(jpeg(1, (203, 131), 0), 1)
    content = cv2.imencode(".jpg", pixels, [*options, cv2.IMWRITE_JPEG_RST_INTERVAL, restarts])[1].tobytes()
    assert [is_accepted(content, gpu, reduction) for reduction in (1, 2, 4, 8)] == [True] * 4


@pytest.mark.parametrize("quality", [1, 100])
@pytest.mark.parametrize("kind", ["noise", "white", "half white"])
def test_the_longest_and_the_shortest_blocks(gpu, kind, quality):
    pixels = 255 * np.random.default_rng(0).integers(2, size=(160, 200, 3), dtype=np.uint8)
    pixels[{"noise": 160, "white": 0, "half white": 80}[kind] :] = 255
    for mode in ("RGB", "L"):
        Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), "JPEG", quality=quality, optimize=quality == 1)
        assert is_accepted(file.getvalue(), gpu, 2)


def test_a_file_of_many_chunks_whose_guesses_never_fall_into_step_is_given_up(gpu, monkeypatch):
    """If all components have the same tables, nothing in the data tells which component a block belongs to."""
    pixels = np.random.default_rng(0).integers(256, size=(300, 320, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", keep_rgb=True, quality=90)
    content = file.getvalue().replace(b"\xff\xee", b"\xff\xfe", 1).replace(b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3")
    content = content.replace(b"R\0G\0B\0", b"\1\0\2\0\3\0")
    assert is_accepted(content, gpu)
    monkeypatch.setattr(layout, "CHUNK_BYTES", 1 << 14)
    assert not is_accepted(content, gpu)


@pytest.mark.parametrize("restarts", [0, 7])
def test_a_file_of_many_chunks(gpu, restarts, monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_BYTES", 1 << 14)
    content = jpeg(0, (900, 700), 2, quality=98, restarts=restarts)
    assert len(content) > 6 * layout.CHUNK_BYTES
    assert is_accepted(content, gpu, 4)
    assert is_accepted(content + bytes(100_000), gpu, 4)
    assert not is_accepted(content[:50_000] + content[50_100:], gpu, 4)


def test_a_missing_block_makes_no_later_thread_write_out_of_place(gpu):
    content = jpeg(0, (400, 16), 2, quality=100, restarts=3)
    first, second = (content.index(marker, headers(content)[-1]) for marker in (b"\xff\xd0", b"\xff\xd1"))
    for end in range(second - 200, second, 9):
        assert first < end
        assert not is_accepted(content[:end] + content[second:], gpu, 8)


def test_changed_data_passes_only_if_it_still_holds_every_block(gpu, capfd):
    verdicts = []

    @given(FILES, st.floats(0, 1), st.integers(0, 3) | st.integers(0, 30), st.binary(max_size=3))
    @settings(max_examples=120)
    def check(content, place, removed, inserted):
        start = headers(content)[-1]
        cut = start + int(place * (len(content) - 2 - start))
        changed = content[:cut] + inserted + content[cut + removed : -2] + content[-2:]
        verdicts.append((is_accepted(changed, gpu), is_whole(changed)))

    check()
    # A whole file may still be refused, for values out of range or for padding that is not all ones.
    assert set(verdicts) - {(False, True)} == {(False, False), (True, True)}
    assert capfd.readouterr().err == ""  # The emulator's sanitiser reports there.


def test_a_file_with_a_changed_header_is_refused_or_gets_pillows_pixels(gpu, capfd):
    verdicts = set()

    @given(FILES, st.floats(0, 1), st.integers(0, 255))
    @settings(max_examples=120)
    def check(content, place, value):
        changed = bytearray(content)
        changed[2 + int(place * (headers(content)[-1] - 3))] = value
        verdicts.add(is_accepted(bytes(changed), gpu))

    check()
    assert (verdicts, capfd.readouterr().err) == ({False, True}, "")


def test_a_table_that_libjpeg_refuses_is_refused_though_the_scan_never_uses_its_bad_symbol():
    content = bytearray(jpeg(0, (8, 8), "L", quality=5))
    content[content.index(b"\xff\xc4") + 32] = 16  # The last of the DC table's twelve symbols.
    with pytest.raises(OSError, match="broken data"):
        Image.open(io.BytesIO(content)).load()
    assert header_for_gpu(content) is None


@pytest.mark.parametrize("restarts", [0, 2])
def test_each_kind_of_damage_is_refused(gpu, restarts):
    copies = damaged_copies(jpeg(0, (90, 70), 2, restarts=restarts))
    assert [damage for damage, content in copies.items() if is_accepted(content, gpu)] == []


def test_blocks_in_the_wrong_restart_interval_are_refused(gpu):
    content = jpeg(0, (32, 8), "L", restarts=1)
    for marker in (b"\xff\xd0", b"\xff\xd1", b"\xff\xd2"):
        before, after = content.rsplit(marker, 1)
        blocks, rest = re.split(rb"(?=\xff[^\0])", after, maxsplit=1)
        assert not is_accepted(before + blocks + marker + rest, gpu)
