import json
import os
import shutil
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

import gpu_hcp
from gpu_hcp.cli import main
from gpu_hcp.core import kernels, self_check_results
from gpu_hcp.core.stages import Stage
from gpu_hcp.index import compaction, writer
from gpu_hcp.model import pipeline
from gpu_hcp.readers.worker_jobs import places_in, read_file, read_piece
from gpu_hcp.workers import WorkerPool, pool, prefetch
from needs import lacking, program
from scenes import write_scenes

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Tests run in two processes. Threads that spin while they wait would slow both down many times.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
kernels.patch_numpy_for_numba()


def pytest_collection_modifyitems(items):
    """Marks most runs in Firefox as slow, and starts the longest files first, so that both processes end together."""
    for item in items:
        in_firefox = "browser" in item.fixturenames and item.callspec.params["browser"] == "firefox"
        if in_firefox and not item.get_closest_marker("always_in_firefox"):
            item.add_marker("slow")
    longest = {
        "test_ray.py",
        "test_real_backbones.py",
        "test_index_faults.py",
        "test_served_search.py",
        "test_checks.py",
    }
    items.sort(key=lambda item: item.path.name not in longest)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
        # A stage that is wrong must fail its own test, not go to the CPU.
        self_check_results.known.update({("cuda:0", stage): self_check_results.Verdict() for stage in Stage})


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests' text embeddings out of the user's cache, but shares downloaded backbones."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(shared / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _segments_close_by_rows():
    """A first batch that compiles its kernels can outlast a commit's time, which would change what tests count."""
    writer.COMMIT_SECONDS = float("inf")


@pytest.fixture(autouse=True)
def _listings_stay_here(monkeypatch):
    """Tests that alter the file system's calls would otherwise depend on how fast the machine is."""
    monkeypatch.setattr(prefetch, "IN_PROCESS_SECONDS", float("inf"))


@pytest.fixture
def in_children(tmp_path, monkeypatch):
    """Makes every child process that starts from now on run some code first."""

    def run_first(code):
        (tmp_path / "hook").mkdir()
        (tmp_path / "hook/sitecustomize.py").write_text(code)
        monkeypatch.setattr(sys, "path", [str(tmp_path / "hook"), *sys.path])
        pool.end_idle()

    yield run_first
    pool.end_idle()


@pytest.fixture
def segments_of(monkeypatch):
    """Makes batches and segments of that many rows."""

    def choose(rows):
        monkeypatch.setattr(compaction, "SEGMENT_ROWS", rows)
        monkeypatch.setattr(pipeline, "CPU_BATCH", rows)
        monkeypatch.setattr(pipeline, "CPU_PHOTOS_PER_THREAD", 0)

    return choose


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if not os.environ.get("GPU_HCP_DATA"):
        lacking("GPU_HCP_DATA is not set")
    return Path(os.environ["GPU_HCP_DATA"]).resolve()


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(params=["pretend", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def gpu(request):
    from cuda_offline.simulated_gpu import SIMULATED_GPU, simulated_gpu

    with simulated_gpu() if request.param == "pretend" else nullcontext():
        yield SIMULATED_GPU if request.param == "pretend" else request.param


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder of generated, labelled photos of nine concepts; see ``write_scenes``."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder)
    return folder


@pytest.fixture(scope="session")
def model_path(scenes, tmp_path_factory):
    """Exemplar SVMs on two classic features, trained on ``scenes``."""
    path = tmp_path_factory.mktemp("model") / "scenes.h5"
    gpu_hcp.train(scenes / "train.json", features="gist,phog", refine="walk", device="cpu").save(path)
    return path


@pytest.fixture
def model(model_path):
    return gpu_hcp.Model.load(model_path, device="cpu")


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The value of ``--features`` for a tiny SigLIP with random weights."""
    from tiny_backbones import write_siglip

    return f"hf:{write_siglip(tmp_path_factory.mktemp('backbone'))}"


@pytest.fixture(scope="session")
def linear_path(scenes, backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "linear.h5"
    gpu_hcp.train(scenes / "train.csv", features=backbone, device="cpu").save(path)
    return path


@pytest.fixture
def photos(scenes, tmp_path):
    """A folder of its own with 0.jpg to 5.jpg."""
    folder = tmp_path / "photos"
    folder.mkdir()
    for number, photo in enumerate(sorted((scenes / "images").iterdir())[:6]):
        shutil.copy(photo, folder / f"{number}.jpg")
    return folder


@pytest.fixture
def index(model, photos, tmp_path):
    """``photos``, in photos.idx beside them."""
    index = gpu_hcp.Index.create(tmp_path / "photos.idx", model)
    index.update([photos])
    return index


@pytest.fixture
def decoded(monkeypatch):
    """Gets the bytes of each file that is given to a worker to decode from now on."""
    files, submit = [], WorkerPool.submit

    def content(path, member):
        with suppress(OSError, ValueError):
            return read_file(path, member)

    def noting(pool, function, *arguments, **options):
        if function is read_piece:
            files.extend(filter(None, (content(*place) for place in places_in(arguments[2], os.getpid()) if place[0])))
        return submit(pool, function, *arguments, **options)

    monkeypatch.setattr(WorkerPool, "submit", noting)
    return files


@pytest.fixture(scope="module", params=os.environ.get("GPU_HCP_BROWSERS", "chromium firefox").split())
def browser(request):
    """A headless browser of the system's, which can look up no host name."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if request.param == "firefox":
            path, settings = program("firefox-esr", "firefox"), {"network.dns.disabled": True}
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path, firefox_user_prefs=settings)
        else:
            flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            path = program("chromium", "chromium-browser", "google-chrome")
            yield playwright.chromium.launch(executable_path=path, args=flags)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def fields(self):
        (record,) = self.records
        return record


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and checks its exit code."""

    def run(*words, code=0):
        capsys.readouterr()
        try:
            actual = main(list(map(str, words)))
        except SystemExit as stop:
            actual = stop.code
        outcome = Outcome(actual, *capsys.readouterr())
        assert outcome.code == code, outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def animals_model(backbone, tmp_path_factory):
    """Finds words by name with the tiny backbone. A beagle is a dog, and dogs and cats are animals."""
    words = tmp_path_factory.mktemp("animals") / "words.txt"
    words.write_text("animal\n\tdog\n\t\tbeagle\n\tcat\n" + "".join(f"thing {number}\n" for number in range(20)))
    return gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=words, device="cpu")
