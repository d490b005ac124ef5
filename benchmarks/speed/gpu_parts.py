"""The measurements of ``gpu.py``, each run in its own process as ``gpu_parts.py PART DEVICE FOLDER``.

Each part checks its answers against the CPU's, and prints its figures and targets as JSON. With the device ``cpu``, it
is a rehearsal at a size that takes seconds.
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import gpu_hcp
from benchmarks.speed.loader_tagger import best_words
from benchmarks.support import stand_ins
from benchmarks.support.generated_signatures import dense, generate_ground, generate_signatures
from benchmarks.support.harness import at_least, at_most, check, race, rounded
from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.backbones.spec import PRESETS, ModelSpec
from gpu_hcp.core.transport import nearest
from gpu_hcp.core.transport.exact import solve_exactly
from gpu_hcp.decode.nvjpeg import decode_jpegs
from gpu_hcp.evaluation.speed import measure_speed
from gpu_hcp.features.names import REGIONS
from gpu_hcp.model.pipeline import ScoringOptions
from gpu_hcp.papers.feng_bhanu.exemplar import COSTS
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars
from gpu_hcp.readers import Finder
from gpu_hcp.tagging.word_choice import WordChoice
from gpu_hcp.training.from_words import from_words

PART, DEVICE, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])


def size(full: int, rehearsed: int) -> int:
    return rehearsed if DEVICE == "cpu" else full


def seconds(run: Callable[[], object], rounds: int = 3) -> float:
    """Return the median time of ``run``, after one round to warm up."""

    def waited() -> None:
        run()
        if DEVICE != "cpu":
            torch.cuda.synchronize(DEVICE)

    waited()
    return race({"run": waited}, size(rounds, 1))["run"]["median"]


def photos() -> tuple[dict, list]:
    """Write the photos and the backbone that the other parts use."""
    figures = {}
    for kind, distinct, shape, count in (
        ("small", size(1024, 16), stand_ins.SIZE, size(196_608, 32)),
        ("large", size(16, 1), (4000, 3000), size(16_384, 4)),
    ):
        written = stand_ins.write_photos(FOLDER / kind, distinct, shape)
        stand_ins.write_links(FOLDER / f"many {kind}", written, count)
        figures[kind] = {"distinct": distinct, "mean_bytes": np.mean([path.stat().st_size for path in written])}
    stand_ins.write_backbone(FOLDER / "siglip", "tiny siglip" if DEVICE == "cpu" else "siglip")
    return figures, []


def preset_like(preset: str) -> gpu_hcp.Model:
    """Return a model of the built-in words, on a random backbone of that preset's shape."""
    features, like = f"hf:{FOLDER / 'siglip'}", PRESETS[preset]
    spec = replace(ModelSpec.named(features), input_side=like.input_side, grid=like.grid, resized=like.resized)
    return from_words(WordChoice(built_in=True), features, spec, DEVICE, False)


def indexing(model: gpu_hcp.Model, kind: str, least: int) -> tuple[dict, list]:
    """Time JPEG files to a committed index with a model that has not run yet, and then time each stage."""
    update = gpu_hcp.Index.create(FOLDER / f"{PART}.idx", model).update(FOLDER / f"many {kind}")
    check(update.indexed == update.found > 0, "a row for each file")
    shutil.rmtree(FOLDER / f"{PART}.idx")
    few = sorted((FOLDER / kind).iterdir())[:8]
    ours, expected = (each.scores(few)[1] for each in (model, gpu_hcp.Model(model.record, "cpu")))
    check(np.abs(ours - expected).sum() < 0.2 * expected.sum(), "about the CPU's scores")
    stages = measure_speed(model, FOLDER / f"many {kind}", update.indexed // 8 or None, time.perf_counter())[0]
    files = [torch.from_numpy(np.fromfile(path, np.uint8)) for path in few] * size(32 if kind == "small" else 4, 1)
    bare = {"nvjpeg": len(files) / seconds(partial(decode_jpegs, files, DEVICE))}
    pixels = torch.randint(
        256, (size(512, 8), *[model.pipeline.extractor.side] * 2, 3), dtype=torch.uint8, device=DEVICE
    )
    bare["model"] = len(pixels) / seconds(
        partial(model.pipeline.compute, pixels, ScoringOptions("none", REGIONS, 16, ANALYZERS))
    )
    if model.spec:
        bare["backbone"] = len(pixels) / seconds(partial(model.pipeline.extractor.runtime.encode_image, pixels))
    rate = update.indexed / update.seconds
    figures = {"images": update.indexed, "images_per_second": rate, "bare_per_second": bare, "bench": stages}
    return figures, [at_least(f"{PART}: images a second", rate, least)]


def balanced() -> tuple[dict, list]:
    figures, targets = indexing(model := preset_like("balanced"), "small", 8000)
    start, texts = time.perf_counter(), model.record.lexicon.texts
    tagged = best_words(FOLDER / "many small", FOLDER / "siglip", texts, DEVICE, size(256, 8))
    figures["loader_per_second"] = len(tagged) / (time.perf_counter() - start)
    embeddings = next(model.score_batches(Finder(FOLDER / "many small"))).embedding[:32].astype(np.float32)
    cosines = embeddings @ texts.astype(np.float32).T
    check(np.allclose(np.take_along_axis(cosines, tagged[:32, :1], 1)[:, 0], cosines.max(1), atol=0.02), "like words")
    ratio = figures["images_per_second"] / figures["loader_per_second"]
    return figures, [*targets, at_least("beside a tuned DataLoader script", ratio, 2)]


def classic() -> tuple[dict, list]:
    labels = stand_ins.write_labels(FOLDER / "labels.csv", sorted((FOLDER / "small").iterdir()), 33)
    for folder in sorted((FOLDER / "many small").iterdir())[size(48, 1) :]:
        shutil.rmtree(folder)
    return indexing(stand_ins.walking(gpu_hcp.train(labels, features="classic", device=DEVICE)), "small", 3000)


def exemplars() -> tuple[dict, list]:
    """Time exemplar SVMs on unit vectors of 320 values with falling variances, like the classic features."""
    count, others = size(10_000, 8), size(100_000, 2000)
    noise = torch.randn(count + others, 5, 64, generator=torch.Generator().manual_seed(0))
    rows = torch.nn.functional.normalize((noise * torch.arange(1, 65) ** -0.5).flatten(1))
    problem = rows, torch.arange(count), torch.zeros(count, dtype=int), torch.arange(len(rows))[None] >= count
    placed = [part.to(DEVICE) for part in problem]

    def objectives(weights: torch.Tensor) -> torch.Tensor:
        margins = weights[:, :-1] @ rows.T + weights[:, -1:]
        hinges = (1 - margins.diagonal()).relu(), (1 + margins[:, count:]).relu().sum(1)
        return weights.square().sum(1) / 2 + COSTS[0] * hinges[0] + COSTS[1] * hinges[1]

    few = [
        train_exemplars(x, e[:4], g[:4], n, COSTS, fused).cpu()
        for (x, e, g, n), fused in ((placed, False), (problem, True))
    ]
    check(torch.allclose(*map(objectives, few), rtol=0.01), "the objectives of the CPU's kernel")
    taken = race({"all": lambda: train_exemplars(*placed, COSTS, fused=False).cpu()}, rounds=1)["all"]["median"]
    return {"exemplars": count, "negatives": others, "seconds": taken}, [at_most("exemplar SVMs: seconds", taken, 10)]


def kernels() -> tuple[dict, list]:
    """Time EMD, Sinkhorn and itemset mining, including the copies to and from the GPU."""
    ground, count, few = generate_ground(), size(1_000_000, 2000), size(50_000, 200)
    a, b = (generate_signatures(count, seed) for seed in (1, 2))
    problems = a.ids, a.mass.astype(float), b.ids, b.mass.astype(float), ground
    rows = dense(a[:few]), dense(b[:few]), ground
    exact = gpu_hcp.emd(*rows, device="cpu")
    check(np.allclose(solve_exactly(problems, DEVICE)[:few], exact, atol=1e-6), "the CPU's distances")
    check(np.allclose(gpu_hcp.sinkhorn(*rows, device=DEVICE).cost, exact, 0.02, 0.002), "Sinkhorn near them")
    baskets = [np.flatnonzero(row).tolist() for row in np.random.default_rng(0).random((few, 40)) < 0.4]
    mine = {on: partial(gpu_hcp.frequent_itemsets, baskets, few // 50, max_size=4, device=on) for on in (DEVICE, "cpu")}
    check(mine[DEVICE]() == mine["cpu"](), "the CPU's itemsets")
    rates = {
        "emd": count / seconds(partial(solve_exactly, problems, DEVICE)),
        "emd_of_dense_rows": few / seconds(partial(gpu_hcp.emd, *rows, device=DEVICE)),
        "sinkhorn": few / seconds(partial(gpu_hcp.sinkhorn, *rows, device=DEVICE), rounds=1),
    }
    figures = {"pairs_per_second": rates, "itemsets_seconds": {on: seconds(run) for on, run in mine.items()}}
    return figures, [at_least("exact EMD: pairs a second", rates["emd"], 1e7)]


def search() -> tuple[dict, list]:
    rows, queries = generate_signatures(size(10_000_000, 5000), 1), generate_signatures(size(100, 5), 2)
    top_ten = partial(nearest, rows=rows, ground=generate_ground(), top=10)
    check(np.array_equal(*(top_ten(queries[:2], device=on)[0] for on in (DEVICE, "cpu"))), "the CPU's top 10")
    each = race({n: partial(top_ten, queries[n], device=DEVICE) for n in range(len(queries))}, rounds=1)
    median, p95 = np.percentile([1e3 * times["median"] for times in each.values()], (50, 95))
    return {"rows": len(rows), "median_ms": median, "p95_ms": p95}, [at_most("search: median ms", median, 10)]


PARTS = {
    "photos": photos,
    "balanced": balanced,
    "fast": lambda: indexing(preset_like("fast"), "small", 16_700),
    "large": lambda: indexing(preset_like("balanced"), "large", 1200),
    "classic": classic,
    "exemplars": exemplars,
    "kernels": kernels,
    "search": search,
}

if __name__ == "__main__":
    print(json.dumps(rounded(dict(zip(("figures", "targets"), PARTS[PART](), strict=True)))))
