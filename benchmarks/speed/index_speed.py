"""Times ``index`` on the CPU from start to exit, beside its network alone, and with half of the photos being copies.

It also times the network's operators, beside the highest 8-bit rate that one large product reaches on this processor.
"""

import json
import shutil
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import gpu_hcp
from benchmarks.support.harness import at_least, check, data_folder, finish, race, run_command
from benchmarks.support.stand_ins import write_photos
from gpu_hcp.backbones.openvino_graphs import TowerBuilder
from gpu_hcp.backbones.openvino_import import openvino
from gpu_hcp.backbones.openvino_runtime import float_type
from gpu_hcp.backbones.runtime_choice import ChosenRuntime
from gpu_hcp.backbones.siglip_weights import FoldedTower
from gpu_hcp.backbones.spec import PRESETS

PHOTOS, ROUNDS, SPEC = 384, 2, PRESETS["balanced"]


def index(photos: Path, out: Path) -> dict:
    shutil.rmtree(out, ignore_errors=True)
    return json.loads(run_command("index", photos, "--out", out, "--device", "cpu").out)


def operator_times(graph: object, values: np.ndarray) -> tuple[Counter, float]:
    """Run a graph on one core. Return the seconds of each kind of operator, and the 8-bit products' GOP a second."""
    settings = {"NUM_STREAMS": "1", "INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": float_type()}
    request = openvino().Core().compile_model(graph, "CPU", settings | {"PERF_COUNT": True}).create_infer_request()
    for _ in range(10):
        request.infer(values)
    seconds = Counter()
    for step in request.profiling_info:
        seconds[step.node_type] += step.real_time.total_seconds()
    products = (node for node in graph.get_ops() if node.get_type_name() == "Convolution")
    operations = sum(2 * np.prod(node.get_output_shape(0)) * node.get_input_tensor(1).shape[1] for node in products)
    return +seconds, operations / seconds["Convolution"] / 1e9


def one_product(tokens: int = 1024, width: int = 2048) -> tuple[object, np.ndarray]:
    """Return a graph of nothing but one large 8-bit product, and an input for it."""
    op, random = openvino().opset13, np.random.default_rng(0)
    values = op.parameter([1, 1, tokens, width], np.uint8)
    weight = op.convert(op.constant(random.integers(-64, 64, (width, width, 1, 1), np.int8)), "f32")
    weight = op.multiply(weight, op.constant(np.full((width, 1, 1, 1), 0.01, np.float32)))
    scaled = op.multiply(op.convert(op.transpose(values, np.array([0, 3, 1, 2])), "f32"), op.constant(np.float32(0.5)))
    limits = (op.constant(np.float32(limit)) for limit in (0, 127.5, 0, 127.5))
    product = op.convolution(op.fake_quantize(scaled, *limits, 256), weight, [1, 1], [0, 0], [0, 0], [1, 1])
    return openvino().Model([product], [values]), random.integers(256, size=(1, 1, tokens, width), dtype=np.uint8)


def main() -> None:
    pixels = np.random.default_rng(0).integers(256, size=(128, 224, 224, 3), dtype=np.uint8)
    network = partial(ChosenRuntime(SPEC, "cpu").encode_image, pixels)
    with tempfile.TemporaryDirectory() as name:
        distinct, halved, out = (Path(name, part) for part in ("distinct", "halved", "index"))
        photos = write_photos(distinct, PHOTOS, real=sorted((data_folder() / "everyday/images").iterdir()))
        halved.mkdir()
        for number, source in enumerate(np.random.default_rng(0).permutation(PHOTOS) // 2):
            shutil.copy(photos[source], halved / f"{number}.jpg")
        counts = index(halved, out)
        check((counts["indexed"], counts["copies"]) == (PHOTOS, PHOTOS // 2), "half of the photos to be copies")
        stored = list(gpu_hcp.Index.open(out).annotations())[-8:]
        fresh = gpu_hcp.Index.open(out).model.annotate([photo.image for photo in stored])
        for copy, photo in zip(stored, fresh, strict=True):
            check(abs(copy.tags[0].score - photo.tags[0].score) < 1e-3, "a copy's tags to be those of its photo")
        network()
        runners = {
            "index": partial(index, distinct, out),
            "network": network,
            "half copies": partial(index, halved, out),
        }
        seconds = race(runners, ROUNDS)
    rates = {each: (len(pixels) if each == "network" else PHOTOS) / times["median"] for each, times in seconds.items()}
    tower = TowerBuilder(FoldedTower.of(SPEC.checkpoint, "vision", rotated=True))
    operators, reached = operator_times(tower.image_encoder(SPEC, 1), pixels[:1])
    figures = {
        "photos": PHOTOS,
        "images_per_second": rates,
        "seconds": seconds,
        "operator_milliseconds": {kind: 1e3 * taken for kind, taken in operators.most_common()},
        "int8_gop_a_second_a_core": {"network": reached, "one large product": operator_times(*one_product())[1]},
    }
    targets = [
        at_least("index beside the network alone", rates["index"] / rates["network"], 0.9),
        at_least("with half copies, beside none", rates["half copies"] / rates["index"], 1.9),
    ]
    finish("index_speed", figures, targets, peers=("openvino",))


if __name__ == "__main__":
    main()
