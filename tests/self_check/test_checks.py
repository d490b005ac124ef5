"""The self-check, against stages that are broken on purpose."""

import subprocess
import sys

import pytest
import torch

import gpu_hcp
from cuda_offline.emulator import emulated_kernel
from cuda_offline.harness import simulate
from cuda_offline.simulated_gpu import SIMULATED_GPU, simulated_gpu
from gpu_hcp import DeviceError, Model
from gpu_hcp.core import kernels, self_check_results
from gpu_hcp.core.self_check_results import Verdict
from gpu_hcp.core.stages import NUMBA_KERNELS, Stage
from gpu_hcp.model.stage_report import stages_on
from gpu_hcp.self_check import solvers
from gpu_hcp.self_check.runner import check

BROKEN = """
import os, sys
if "self_check" in " ".join(sys.orig_argv):
    from gpu_hcp.self_check import runner, solvers
    solvers.emd("cpu")  # Compiling it may take longer than this limit.
    runner.STAGE_SECONDS = 3
    area, solvers._area = solvers._area, lambda a, b: area(a, b) * 1.01
    solvers.sinkhorn = lambda device: os.abort()
    solvers.support_counting = lambda device: os.read(os.pipe()[0], 1)
"""
SMALL = Stage.SUPPORT_COUNTING, Stage.EMD, Stage.SINKHORN


@pytest.fixture
def broken_gpu(monkeypatch, tmp_path):
    """torch reports a card, on which nothing can start. Gives the stages of each child that is asked."""
    asked, ask = [], self_check_results._from_a_child
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(self_check_results, "known", {})
    monkeypatch.setattr(self_check_results, "gpu_identity", lambda device: ("a card", "1", "driver 1"))
    monkeypatch.setattr(
        self_check_results, "_from_a_child", lambda device, stages: asked.append(stages[0]) or ask(device, stages)
    )
    kernels._name_once.cache_clear()
    return asked


def test_every_stage_agrees_on_this_machine(run, device):
    records = run("info", "--verify", "--device", device).records
    assert records == [{"stage": each, "device": device, "agrees": True, "reason": None} for each in stages_on(device)]
    assert {"decoding", "backbones", "SIFT", "EMD"} < {record["stage"] for record in records}


def test_the_report_names_a_stage_that_differs_crashes_or_hangs(run, in_children, monkeypatch):
    in_children(BROKEN)
    monkeypatch.setattr("gpu_hcp.model.stage_report.stages_on", lambda device: SMALL)
    records = run("info", "--verify", "--device", "cpu", code=1).records
    assert [(each["stage"], each["agrees"], each["reason"]) for each in records] == [
        ("support counting", False, "it does not finish"),
        ("EMD", False, "distances differ from the reference's by 0.99%, where 0.001% is allowed"),
        ("Sinkhorn", False, "it crashes (Aborted)"),
    ]


def test_a_card_that_cannot_start_is_named_once_and_is_an_error_if_it_was_asked_for(
    broken_gpu, model_path, model, photos, run, tmp_path, caplog, monkeypatch
):
    assert (Model.load(model_path).scores(photos)[1] == model.scores(photos)[1]).all()
    (message,) = caplog.messages
    assert "copying cannot run on cuda:0, so the whole model runs on the CPU: it cannot start" in message
    self_check_results.known.clear()  # As in a later process.
    outcome = run("index", photos, "--model", model_path, "--out", tmp_path / "i", "--device", "cuda", code=1)
    assert ("copying cannot run on cuda:0" in outcome.err, (tmp_path / "i").exists()) == (True, False)
    assert broken_gpu == [Stage.COPYING]

    self_check_results.known.clear()
    monkeypatch.setattr(self_check_results, "gpu_identity", lambda device: ("a card", "1", "driver 2"))
    monkeypatch.setattr(self_check_results, "_from_a_child", lambda device, stages: [Verdict()] * len(stages))
    assert Model.load(model_path).device == "cuda:0"


def test_a_numba_stage_that_cannot_start_runs_on_the_cpu(broken_gpu, caplog):
    problem = [[1, 0]], [[0, 1]], [[0, 2], [2, 0]]
    assert gpu_hcp.emd(*problem).tolist() == [2]
    with pytest.raises(DeviceError, match="EMD cannot run on cuda:0: it cannot start"):
        gpu_hcp.emd(*problem, device="cuda")
    assert (broken_gpu, len(caplog.messages)) == ([Stage.EMD], 1)


def test_a_verdict_on_a_full_card_is_not_kept(broken_gpu, monkeypatch):
    def full(device):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(solvers, "emd", full)
    monkeypatch.setattr(self_check_results, "_from_a_child", lambda device, stages: [check(stages[0], device)])
    assert kernels.device_for_stage(Stage.EMD, "cuda:0") == "cpu"
    self_check_results.known.clear()
    monkeypatch.setattr(solvers, "emd", lambda device: None)
    assert kernels.device_for_stage(Stage.EMD, "cuda:0") == "cuda:0"


def test_every_other_stage_agrees_on_the_pretend_card():
    stages = [stage for stage in stages_on(SIMULATED_GPU) if stage not in NUMBA_KERNELS.values()]
    with simulated_gpu():
        assert {stage: check(stage, SIMULATED_GPU) for stage in stages} == dict.fromkeys(stages, Verdict())


@pytest.mark.parametrize(
    ("stage", "right", "wrong"),
    [
        (Stage.DECODING, "91881 * cr", "91881 * cb"),
        (Stage.LAYER_NORMS, "/ width + epsilon", "/ width"),
        (Stage.PATCH_EVIDENCE, "fminf(best, probability)", "probability"),
        (Stage.RESIZING, "orientation % 4 >= 2", "orientation % 4 >= 3"),
        (Stage.GREY_PLANES, "0.25f * sum", "0.26f * sum"),
        (Stage.GIST_CROPS, "(y * SIDE + x) * 3", "(x * SIDE + y) * 3"),
        (Stage.EDGES, "return y < 0 ? 1 - angle : angle", "return angle"),
    ],
)
def test_a_kernel_with_a_fault_in_its_source_is_caught(stage, right, wrong):
    with simulated_gpu(lambda source, name: emulated_kernel(source.replace(right, wrong), name)):
        assert "differ from the reference's" in check(stage, SIMULATED_GPU).reason


@pytest.mark.parametrize(
    ("stage", "operation"),
    [
        (Stage.COPYING, "Tensor.copy_"),
        (Stage.BACKBONES, "nn.functional.scaled_dot_product_attention"),
        (Stage.REGIONS, "Tensor.round"),
        (Stage.SCORERS, "log"),
        (Stage.CONTEXT, "Tensor.contiguous"),
        (Stage.GIST_FILTERS, "fft.ifft2"),
        (Stage.VISUAL_WORDS, "addmm"),
    ],
)
def test_a_fault_in_torch_on_the_card_is_caught(stage, operation, monkeypatch):
    """The card's results have their last axis reversed. It is the first to compute, and the twin stays sound."""
    *path, name = operation.split(".")
    owner = getattr(torch, path[0]) if len(path) == 1 else torch.nn.functional if path else torch
    sound, calls = getattr(owner, name), iter(range({Stage.GIST_FILTERS: 1, Stage.REGIONS: 99}.get(stage, 2)))

    def faulty(*arguments, **options):
        result = sound(*arguments, **options)
        if name == "copy_":
            return sound(result, result.flip(-1))
        return result.flip(-1) if next(calls, None) is not None else result

    with simulated_gpu():
        monkeypatch.setattr(owner, name, faulty)
        assert "differ from the reference's" in check(stage, SIMULATED_GPU).reason


def checked_in_the_simulator(stage):
    solvers.PAIRS = 3
    kernels.resolve_device = str
    self_check_results.known["cuda:0", stage] = Verdict()
    return check(stage, "cuda:0")


@pytest.mark.parametrize("stage", SMALL)
def test_numbas_stages_agree_in_its_simulator(stage):
    assert simulate(checked_in_the_simulator, stage) == Verdict()


def test_numba_cuda_loads_beside_a_numpy_that_has_no_row_stack():
    script = """
import numpy
vars(numpy).pop("row_stack", None)
from gpu_hcp.core.kernels import load_kernel
load_kernel("support", "counter", "cuda:0")
import numba.cuda.np.arrayobj
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
