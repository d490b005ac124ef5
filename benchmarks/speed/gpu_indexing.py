"""The parts of ``gpu.py`` that measure indexing. ``gpu_parts.py`` runs them, and describes their results."""

import json
import re
import shutil
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch

import gpu_hcp
from benchmarks.speed.gpu_setting import DEVICE, FOLDER, REAL_PHOTOS, seconds, size
from benchmarks.speed.loader_tagger import best_words
from benchmarks.support import stand_ins
from benchmarks.support.harness import at_least, check, run_python
from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.evaluation.speed import measure_speed
from gpu_hcp.features.names import REGIONS
from gpu_hcp.model.pipeline import ScoringOptions
from gpu_hcp.readers import Finder

CHECKPOINT = PRESETS["balanced"].checkpoint
BACKBONE = FOLDER / "hub" / f"models--{CHECKPOINT.name.replace('/', '--')}" / "snapshots" / CHECKPOINT.revision
"""Where the presets find their weights, as ``gpu.py`` makes ``hub`` the Hugging Face cache of these parts."""
COMMAND = """
import sys, numpy, gpu_hcp.cli, gpu_hcp.index.copies as copies
add = copies.SeenContent.add
copies.SeenContent.add = lambda *arguments: numpy.zeros_like(add(*arguments))
sys.exit(gpu_hcp.cli.main())
"""
"""The command line, made to score copies too. The files are hard links to a few photos, to fit on any disk.

It cannot use ``stand_ins.scoring_copies``, as importing that would add transformers to the time.
"""


def photos() -> tuple[dict, list]:
    """Write the photos and the backbone that the other parts use."""
    figures = {"real": bool(REAL_PHOTOS)}
    for kind, distinct, shape, count in (
        ("small", size(512, 8), stand_ins.SIZE, size(327_680, 16)),
        ("large", size(16, 1), (4000, 3000), size(49_152, 4)),
    ):
        written = stand_ins.write_photos(FOLDER / kind, distinct, shape, REAL_PHOTOS)
        stand_ins.write_links(FOLDER / f"many {kind}", written, count)
        figures[kind] = {"distinct": distinct, "mean_bytes": np.mean([path.stat().st_size for path in written])}
    stand_ins.write_backbone(BACKBONE, "shallow siglip" if DEVICE == "cpu" else "siglip")
    return figures, []


def preset_model(preset: str) -> gpu_hcp.Model:
    return gpu_hcp.train(method="zero-shot", preset=preset, device=DEVICE)


def index(photo_folder: Path, *options: object) -> tuple[int, float]:
    """Run ``gpu-hcp index``, and return the number of photos and the seconds from its start to its exit."""
    out = FOLDER / "photos.idx"
    shutil.rmtree(out, ignore_errors=True)
    run = run_python("-c", COMMAND, "index", photo_folder, "--out", out, "--device", DEVICE, "--quiet", *options)
    counts = json.loads(run.out)
    check(counts["indexed"] == counts["found"] > counts["copies"] == 0, "each file to be scored")
    return counts["indexed"], run.seconds


def first_run() -> tuple[dict, list]:
    """Time ``index`` on 512 photos: the first time, with the self-check and the kernels' compilation, and again."""
    (count, first), (_, later) = (index(FOLDER / "small") for _ in range(2))
    return {"images": count, "first_seconds": first, "later_seconds": later}, []


def indexing(model: gpu_hcp.Model, kind: str, least: int, *options: object) -> tuple[dict, list]:
    """Check the model's scores against the CPU's, time the command, and then time each stage."""
    few = sorted((FOLDER / kind).iterdir())[:8]
    ours, expected = (each.scores(few)[1] for each in (model, gpu_hcp.Model(model.record, "cpu")))
    check((difference := np.abs(ours - expected).sum() / expected.sum()) < 0.2, "about the CPU's scores")
    count, taken = index(FOLDER / f"many {kind}", *options)
    stages = measure_speed(model, Finder(FOLDER / f"many {kind}"), count // 8 or None, time.perf_counter())[0]
    figures = {"images": count, "seconds": taken, "images_per_second": count / taken, "bench": stages}
    figures["relative_difference_from_cpu"] = difference
    return figures, [at_least("images a second, from start to exit", count / taken, least)]


def preset(name: str, kind: str, least: int) -> tuple[dict, list]:
    return indexing(preset_model(name), kind, least, "--preset", name)


def peer() -> tuple[dict, list]:
    """Time a tuned ``DataLoader`` script beside ``Index.update`` on the same files, with torch imported for both."""
    files = sorted((FOLDER / "small").iterdir())
    stand_ins.write_links(folder := FOLDER / "for the peer", files, count := size(98_304, 16))
    model = preset_model("balanced")
    texts, start = model.record.lexicon.texts, time.perf_counter()
    with stand_ins.scoring_copies():
        check(gpu_hcp.Index.create(FOLDER / "peer.idx", model).update(folder).indexed == count, "a row for each file")
    ours, start = count / (time.perf_counter() - start), time.perf_counter()
    tagged = best_words(folder, BACKBONE, texts, DEVICE, size(256, 8))
    theirs = len(tagged) / (time.perf_counter() - start)
    embeddings = next(model.score_batches(Finder(folder))).embedding[:16].astype(np.float32)
    cosines = embeddings @ texts.astype(np.float32).T
    check(np.allclose(np.take_along_axis(cosines, tagged[:16, :1], 1)[:, 0], cosines.max(1), atol=0.02), "like words")
    figures = {"images_per_second": {"ours": ours, "loader": theirs}}
    return figures, [at_least("beside a tuned DataLoader script", ours / theirs, 1.5)]


def classic() -> tuple[dict, list]:
    files = sorted((FOLDER / "small").iterdir())
    stand_ins.write_links(FOLDER / "many few", files, size(49_152, 16))
    (FOLDER / "few").symlink_to("small")
    labels = stand_ins.write_labels(FOLDER / "labels.csv", files, 33)
    model = stand_ins.walking(gpu_hcp.train(labels, features="classic", device=DEVICE))
    model.save(FOLDER / "classic.h5")
    return indexing(model, "few", 3000, "--model", FOLDER / "classic.h5")


def kernel_name(signature: str) -> str:
    """Shorten a kernel's C++ signature to the part that tells what it does."""
    return re.sub(r"void |[\w:]+::|\(anonymous namespace\)::|\w*elementwise_kernel<[\d, ]*", "", signature)[:90]


def profile() -> tuple[dict, list]:
    """Time the model alone and its longest kernels, to compare with ``gpu_ceiling.py``."""
    figures = {}
    for name in ("balanced", "fast"):
        pipeline, count = preset_model(name).pipeline, size(512, 2)
        pixels = torch.randint(256, (count, *[pipeline.extractor.side] * 2, 3), dtype=torch.uint8, device=DEVICE)
        compute = partial(pipeline.compute, pixels, ScoringOptions("none", REGIONS, 16, ANALYZERS))
        rates = {
            "model": count / seconds(compute),
            "backbone": count / seconds(partial(pipeline.extractor.runtime.encode_image, pixels)),
        }
        with torch.profiler.profile() as profiler:
            seconds(compute, rounds=1)  # With its warm-up, that is two batches.
        times = Counter()
        for event in profiler.key_averages():
            if event.device_type == torch.autograd.DeviceType.CUDA:
                times[kernel_name(event.key)] += event.self_device_time_total / 2 / count
        figures[name] = {"per_second": rates, "microseconds_a_photo": dict(times.most_common(30))}
    return figures, []


def products() -> tuple[dict, list]:
    """Time the backbone's four matrix products in bfloat16 and, where the GPU has it, in FP8."""
    figures, tokens, one = {}, size(512 * 196, 32), torch.ones((), device=DEVICE)
    has_fp8 = DEVICE != "cpu" and torch.cuda.get_device_capability(DEVICE) >= (8, 9)
    for name, inputs, outputs in (("qkv", 768, 2304), ("out", 768, 768), ("up", 768, 3072), ("down", 3072, 768)):
        values, weight = (torch.randn(rows, inputs, device=DEVICE, dtype=torch.bfloat16) for rows in (tokens, outputs))
        runs = {"bfloat16": partial(torch.mm, values, weight.T)}
        if has_fp8:
            values, weight = values.to(torch.float8_e4m3fn), weight.to(torch.float8_e4m3fn)
            runs["fp8"] = partial(torch._scaled_mm, values, weight.T, one, one, out_dtype=torch.bfloat16)
        flops = 20 * 2 * tokens * inputs * outputs
        figures[name] = {
            kind: flops / seconds(lambda run=run: [run().shape for _ in range(20)]) / 1e12 for kind, run in runs.items()
        }
    return {"tflops": figures}, []
