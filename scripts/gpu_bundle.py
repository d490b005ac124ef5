"""Packs what ``benchmarks/gpu.py`` needs on a GPU machine that has no network into one archive.

That machine needs a CUDA build of torch, torchvision, transformers, CuPy, numba and the usual scientific packages. The
archive has the project's tracked files, and the folder ``offline/``, which is also left in the checkout. That holds the
wheels that such a machine tends to lack, and real photos from ``GPU_HCP_DATA``, which must not be passed on.
"""

import argparse
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.support.harness import data_folder

ROOT = Path(__file__).resolve().parents[1]
OFFLINE = ROOT / "offline"
WHEELS = "defusedxml", "kornia", "kornia_rs", "platformdirs", "POT<0.9.7"  # Later wheels of POT take over 30 MiB.
PLATFORMS = "manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64"
PHOTOS, LIMIT = 48, 64 << 20


def download_wheels(python: str) -> None:
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version", python, "--dest", OFFLINE / "wheels"]
    options += [f"--platform={platform}" for platform in PLATFORMS]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, *WHEELS], check=True)


def copy_photos(data: Path) -> None:
    """Copy some everyday photos, and one with each EXIF orientation."""
    (OFFLINE / "photos").mkdir()
    for photo in [*sorted(data.glob("everyday/images/*.jpg"))[:PHOTOS], *data.glob("formats/orientation/*.jpg")]:
        shutil.copyfile(photo, OFFLINE / "photos" / photo.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="the file to write, such as bundle.tar.gz")
    parser.add_argument("--python", default="3.12", help="the version of Python on the GPU machine")
    args, data = parser.parse_args(), data_folder()
    shutil.rmtree(OFFLINE, ignore_errors=True)
    download_wheels(args.python)
    copy_photos(data)
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]
    files = [file for file in (*map(ROOT.joinpath, tracked), *OFFLINE.rglob("*")) if file.is_file()]
    if (size := sum(file.stat().st_size for file in files)) > LIMIT:
        sys.exit(f"The files take {size >> 20} MiB, which is over the limit of {LIMIT >> 20}.")
    with tarfile.open(args.archive, "w:gz") as archive:
        for file in files:
            archive.add(file, "gpu-hcp" / file.relative_to(ROOT))
    print(f"{args.archive}: {size / 2**20:.1f} MiB unpacked. Unpack it there, and run python gpu-hcp/benchmarks/gpu.py")


if __name__ == "__main__":
    main()
