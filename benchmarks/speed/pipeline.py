"""Times mean shift, Canny and SIFT against OpenCV's, and also the whole classic pipeline and its training.

OpenCV gets as many pixels as we do: 64 a side for mean shift, 256 for Canny, and 128 for SIFT, which it doubles itself.
It has a thread on each core, and its time on the training photos is extrapolated from the test photos.
"""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2

import gpu_hcp
from benchmarks.support import corpus
from benchmarks.support.harness import at_least, at_most, check, finish, race, run_command
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.features.regions.meanshift import segment
from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp.papers.feng_bhanu.features.phog import edges
from gpu_hcp.papers.feng_bhanu.features.sift import sift
from gpu_hcp.readers import Finder, read_batches
from gpu_hcp_kernels.planes import SIDE
from gpu_hcp_kernels.threads import thread_count

PHOTOS = 200


def opencv(path: Path) -> int:
    """Run the three steps with OpenCV, and return the number of SIFT points."""
    picture = cv2.imread(str(path))
    grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
    cv2.pyrMeanShiftFiltering(cv2.resize(picture, (64, 64), interpolation=cv2.INTER_AREA), 3, 16, maxLevel=0)
    cv2.Canny(grey, 100, 200)
    half = cv2.resize(grey, (128, 128), interpolation=cv2.INTER_AREA)
    return len(cv2.SIFT_create(256).detectAndCompute(half, None)[0])


def same_steps(paths: list[Path]) -> int:
    """Run our three steps, and return the total number of SIFT points."""
    points = 0
    for batch in read_batches(Finder(paths), DecodeOptions(SIDE), 32, thread_count()):
        segment(pictures := Pictures.on("cpu", batch.pixels))
        edges(pictures)
        points += int(sift(pictures).used.sum())
    return points


def main() -> None:
    cv2.setNumThreads(1)
    paths = [image.path for image in corpus.labels("osr", "test").images]
    paths = paths[:: len(paths) // PHOTOS][:PHOTOS]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(thread_count()) as pool:
        file, options = (
            Path(folder, "osr.h5"),
            ("--method", "exemplar-svm", "--features", "classic", "--refine", "walk"),
        )
        training = run_command("train", corpus.label_file("osr", "train"), *options, "--device", "cpu", "--out", file)
        model = gpu_hcp.Model.load(file, "cpu")
        accuracy = gpu_hcp.evaluate(corpus.label_file("osr", "test"), model).metrics
        points = {"ours": same_steps(paths) / PHOTOS, "opencv": sum(pool.map(opencv, paths)) / PHOTOS}
        check(accuracy["f05"] > 0.6 and points["ours"] > points["opencv"] / 2 > 0, "good tags, and SIFT points")
        runners = {"ours": lambda: list(model.annotate(paths)), "opencv": lambda: list(pool.map(opencv, paths))}
        seconds = race(runners | {"same_steps": lambda: same_steps(paths)})
        stages = json.loads(run_command("bench", *paths, "--model", file, "--device", "cpu").out)["stage_seconds"]
    rates = {name: PHOTOS / times["median"] for name, times in seconds.items()}
    baseline = model.info()["training_images"] / rates["opencv"]
    figures = {
        "images_per_second": rates,
        "seconds": seconds,
        "sift_points_a_photo": points,
        "stage_seconds": stages,
        "training": {"seconds": training.seconds, "peak_bytes": training.peak_bytes, "opencv_seconds": baseline},
        "accuracy": accuracy,
    }
    targets = [
        at_least("the same three steps' speed over OpenCV's", rates["same_steps"] / rates["opencv"], 2),
        at_least("the whole pipeline's over those", rates["ours"] / rates["opencv"], 2),
        at_most("training's memory, GB", training.peak_bytes / 1e9, 4),
        at_most("training's time over OpenCV's", training.seconds / baseline, 5),
    ]
    finish("pipeline", figures, targets, peers=("opencv-python-headless",))


if __name__ == "__main__":
    main()
