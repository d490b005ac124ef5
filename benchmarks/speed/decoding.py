"""Whether colour management slows plain photos: JPEGs with no profile and with sRGB's, beside the first release."""

import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from PIL import Image, ImageCms

from benchmarks.support.harness import at_most, check, data_folder, finish, first_release, race

SIDE, ROUNDS, PROCESSES = 224, 5, 9
SIZES = {"web": ((640, 480), 300), "camera": ((4000, 3000), 12)}
NOISE = 1.02
"""What is allowed for chance. Two processes can differ by more in all their rounds, so each side has several."""
# For each line of its input, it decodes the folder and prints a checksum.
DECODE = f"""
import pathlib, sys, zlib
files = [path.read_bytes() for path in sorted(pathlib.Path(sys.argv[1]).iterdir())]
for line in sys.stdin:
    decoded = (decode(data, {SIDE}) for data in files)
    print([(zlib.crc32(each.pixels), each.size) if line.strip() else 0 for each in decoded], flush=True)
"""


def write_photos(folder: Path, size: tuple[int, int], count: int, profile: bytes | None) -> None:
    for path in sorted((data_folder() / "everyday/images").glob("*.jpg"))[:count]:
        with Image.open(path) as image:
            image.convert("RGB").resize(size).save(folder / path.name, quality=90, icc_profile=profile)


def ask(process: "subprocess.Popen[str]", line: str = "") -> str:
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline()


def measure(size: tuple[int, int], count: int, profile: bytes | None) -> dict[str, dict[str, float]]:
    """Milliseconds a photo, on one core."""
    imports = {
        "first_release": f"{first_release()}; from gpu_hcp.images.decoder import decode",
        "now": "from gpu_hcp.decode.decoder import decode",
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        write_photos(Path(folder), size, count, profile)
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        processes = {
            (name, number): stack.enter_context(start([sys.executable, "-c", line + DECODE, folder]))
            for number in range(PROCESSES)
            for name, line in imports.items()
        }
        sums = {ask(process, "checksums") for process in processes.values()}
        check(len(sums) == 1 and all(sums), "the first release's pixels")
        seconds = race({str(key): partial(ask, process) for key, process in processes.items()}, ROUNDS)
    each = {name: [1000 * seconds[str((name, n))]["median"] / count for n in range(PROCESSES)] for name in imports}
    return {name: {"median": statistics.median(ms), "min": min(ms), "max": max(ms)} for name, ms in each.items()}


def main() -> None:
    profiles = {"untagged": None, "sRGB": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()}
    figures = {
        f"{name}, {tag}": measure(size, count, profile)
        for name, (size, count) in SIZES.items()
        for tag, profile in profiles.items()
    }
    targets = [
        at_most(f"{name}: time beside the first release's", ms["now"]["median"] / ms["first_release"]["median"], NOISE)
        for name, ms in figures.items()
    ]
    finish("decoding", {"milliseconds_a_photo": figures}, targets, ("pillow",))


if __name__ == "__main__":
    main()
