"""Times a folder of photos to tags on the CPU, from start to exit, for both presets and a stock script.

With the argument ``avx2``, oneDNN, MKL, torch, OpenBLAS and NumPy are all restricted to AVX2.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support.harness import Run, at_least, at_most, check, data_folder, finish, race, run_command, run_python
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.text_embeddings import SHIPPED

AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
LARGE_PHOTOS = 48


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Write ``count`` photos of ``everyday/``, resized and with added noise."""
    folder.mkdir()
    noise = np.random.default_rng(0).normal(0, 4, (size[1], size[0], 1)).astype(np.int16)
    for path in sorted((data_folder() / "everyday/images").iterdir())[:count]:
        pixels = np.asarray(Image.open(path).convert("RGB").resize(size, Image.Resampling.BILINEAR)) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path.name, quality=90)
    return folder


def check_tags(ours: Run, stock: Run, count: int) -> None:
    """Check that our tags usually include one of the stock script's, which name the photo's subject."""
    words, tagged = everyday().concepts, list(map(json.loads, ours.out.splitlines()))
    best = [{words[row] for row in json.loads(line)} for line in stock.out.splitlines()]
    check(len(tagged) == len(best) == count, "tags for every photo")
    shared = [bool(theirs & {tag["concept"] for tag in row["tags"]}) for row, theirs in zip(tagged, best, strict=True)]
    check(np.mean(shared) > 0.8, "some of the stock script's tags in most photos")


def main() -> None:
    only_avx2 = sys.argv[1:] == ["avx2"]
    os.environ.update(AVX2 if only_avx2 else {})
    flags = set() if only_avx2 else set(Path("/proc/cpuinfo").read_text().split())
    vnni, bfloat16 = bool(flags & {"avx512_vnni", "avx_vnni"}), "avx512_bf16" in flags
    count, spec = 256 if vnni else 96, PRESETS["balanced"]
    dtypes = ("float32", "bfloat16") if bfloat16 else ("float32",)
    with tempfile.TemporaryDirectory() as name:
        np.save(texts := Path(name, "texts.npy"), np.load(SHIPPED)["embeddings"])

        def stock(dtype: str, folder: Path) -> Run:
            return run_python("-m", "benchmarks.speed.stock_tagger", folder, dtype, *spec.checkpoint, texts)

        def annotate(preset: str, folder: Path) -> Run:
            return run_command("annotate", folder, "--preset", preset, "--device", "cpu")

        taggers: dict[str, Callable[[Path], Run]] = {
            **{preset: partial(annotate, preset) for preset in PRESETS},
            **{f"stock, {dtype}": partial(stock, dtype) for dtype in dtypes},
        }
        last: dict[str, Run] = {}

        def timed(folder: Path, names: list[str], rounds: int) -> dict[str, dict[str, float]]:
            return race({each: lambda each=each: last.update({each: taggers[each](folder)}) for each in names}, rounds)

        one = write_photos(Path(name, "one"), 1, (640, 480))
        timed(one, list(taggers), 1)  # Fills every cache.
        seconds = {"one_photo": timed(one, ["balanced", *(f"stock, {dtype}" for dtype in dtypes)], 3)}
        small = write_photos(Path(name, "small"), count, (640, 480))
        # The stock scripts are far from any target, so they run once.
        peers = [each for each in taggers if each not in PRESETS]
        seconds["640x480"] = timed(small, list(PRESETS), 3) | timed(small, peers, 1)
        check_tags(last["balanced"], last["stock, float32"], count)
        check(all(len(run.out.splitlines()) == count for run in last.values()), "every tagger to finish")
        peaks = {each: run.peak_bytes for each, run in last.items()}
        if not only_avx2:
            large = write_photos(Path(name, "large"), LARGE_PHOTOS, (4000, 3000))
            seconds["12_megapixels"] = timed(large, ["balanced", f"stock, {dtypes[-1]}"], 1)
    rates = {each: count / times["median"] for each, times in seconds["640x480"].items()}
    ours, least = rates["balanced"], 1.5 if vnni else 1.15
    alone = {each: times["median"] for each, times in seconds["one_photo"].items()}
    targets = [
        at_least("beside the faster stock script", ours / max(rates[f"stock, {dtype}"] for dtype in dtypes), least),
        at_least("fast beside balanced", rates["fast"] / ours, 1.8),
        at_most("one photo's time beside the script's", alone.pop("balanced") / min(alone.values()), 0.5),
        at_most("peak GB", peaks["balanced"] / 1e9, 1.5),
    ]
    figures = {"photos": count, "640x480_per_second": rates, "seconds": seconds, "peak_bytes": peaks}
    finish(
        "backbone_speed_avx2" if only_avx2 else "backbone_speed", figures, targets, peers=("transformers", "openvino")
    )


if __name__ == "__main__":
    main()
