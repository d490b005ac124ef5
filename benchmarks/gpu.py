"""Verifies the GPU path in one run: the self-check, the tests marked ``cuda``, and the GPU benchmarks.

It needs no network and no data, and runs from a checkout that need not be installed. It uses the wheels and the real
photos that ``scripts/gpu_bundle.py`` puts into ``offline/``, if they are there. The most valuable parts run first. Each
has its own process and time limit, so a failure does not affect the others, and the whole run ends within ten minutes.
The JSON file is rewritten after each part.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 570
LIMITS = {"photos": 90, "first": 90, "balanced": 120, "profile": 45, "decoding": 60, "fast": 75, "large": 75}
LIMITS |= {"peer": 90, "products": 20, "classic": 90, "kernels": 45, "exemplars": 40, "search": 60}
LIMITS |= {"verify": 150, "tests": 240, "accuracy": 90, "memcheck": 240, "racecheck": 240}
"""The parts in order, each with its limit in seconds. Those for which no time is left are named, to be run next."""
NEED_PHOTOS = {"first", "balanced", "profile", "decoding", "fast", "large", "peer", "classic"}
LEAST_SECONDS = 15
SANITISERS = {"memcheck", "racecheck"}
SANITISED = ("decoding", "resizing", "layer norms", "small matrices", "patch evidence", "grey planes", "mean shift")
SANITISED += (
    "edges",
    "GIST crops",
    "self-similarity",
    "SIFT",
    "pooling",
    "support counting",
    "EMD",
    "Sinkhorn",
    "search",
)
CHECKS = """
import sys
from gpu_hcp.core.self_check_results import Stage, Verdict, known
from gpu_hcp.self_check.runner import check
_, device, *names = sys.argv
known.update({(device, stage): Verdict() for stage in Stage})
sys.exit("; ".join(f"{name}: {reason}" for name in names if (reason := check(Stage(name), device).reason)) or 0)
"""
"""Checks some stages in the process that is sanitised, and fails if any of them cannot run."""
NOTICE = "Backbones have random weights and signatures are generated, so all but the part accuracy show speed alone."


def unpack_wheels(folder: Path) -> None:
    """Make the wheels in ``offline/`` importable for all child processes, except packages that are installed."""
    for wheel in ROOT.glob("offline/wheels/*.whl"):
        if not any(distributions(name=wheel.name.partition("-")[0])):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
    paths = ROOT, ROOT / "kernels", folder, os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)


def cache_bytecode(folder: Path) -> None:
    """Let child processes keep their bytecode, as pip does at installation. Some containers have none."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(folder))


def run(words: list[object], limit: float, under: Sequence[str] = (), **settings: str) -> dict:
    """Run Python with a time limit, and return its ``seconds``, its last line as ``out``, and any ``error``."""
    start, environment = time.monotonic(), os.environ | {"HF_HUB_OFFLINE": "1", "GPU_HCP_RUNTIME": "torch"} | settings
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*under, sys.executable, *map(str, words)]
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **pipes) as child:
        try:
            out, err = child.communicate(timeout=max(limit, 0))
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(child.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            out, err = child.communicate()[0], f"stopped after {limit:.0f} seconds"
    outcome = {"seconds": round(time.monotonic() - start, 1), "out": out.strip().rpartition("\n")[2]}
    return outcome | ({"error": (out + err)[-6000:]} if child.returncode else {})


def parity_tests(rehearsal: bool) -> list[object]:
    """Return pytest's arguments. They name only files with GPU tests, as others import packages that may be missing."""
    marked = re.compile(r"mark\.cuda|def \w+\([^)]*\b(device|gpu)\b")
    candidates = (file for file in sorted(ROOT.glob("tests/*/test_*.py")) if file.parent.name != "cuda_offline")
    files = [file for file in candidates if marked.search(file.read_text())]
    workers = ["--collect-only"] if rehearsal else ["-n", min(8, os.cpu_count() or 1)]
    return ["-m", "pytest", "-q", "-m", "cuda", "--tb=short", "--continue-on-collection-errors", *workers, *files]


def run_part(name: str, device: str, folder: str, limit: float) -> dict:
    if name == "verify":
        return run(["-m", "gpu_hcp", "info", "--verify", "--quiet", "--device", device], limit)
    if name == "tests":
        return run(parity_tests(device == "cpu"), limit, GPU_HCP_RUNTIME="auto")
    if name == "accuracy":
        part, result = (
            run(["-m", "benchmarks.accuracy.gpu_tags"], limit, GPU_HCP_RESULTS=folder),
            Path(folder, "gpu_tags.json"),
        )
        return part | (json.loads(result.read_text()) if result.exists() else {})
    if name in SANITISERS:
        # CUDA's Python bindings ask the driver for functions that it may lack, which would count as errors of the API.
        under = ["compute-sanitizer", "--tool", name, "--error-exitcode", "1", "--report-api-errors", "no"]
        # With torch's cache of memory, an access just outside a tensor would go unseen.
        return run(["-c", CHECKS, device, *SANITISED], limit, under, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    part = run(["-m", "benchmarks.speed.gpu_parts", name, device, folder], limit, HF_HUB_CACHE=f"{folder}/hub")
    return part if "error" in part else {"seconds": part["seconds"]} | json.loads(part["out"])


def chosen_parts(named: list[str], rehearsal: bool) -> list[str]:
    """Return the parts to run, in order."""
    chosen = set(named or set(LIMITS) - SANITISERS)
    if "accuracy" in chosen and (rehearsal or not os.environ.get("GPU_HCP_DATA")):
        print("accuracy: left out, as it needs a GPU, the real weights and GPU_HCP_DATA", flush=True)
        chosen.remove("accuracy")
    if chosen & NEED_PHOTOS:
        chosen.add("photos")
    return [name for name in LIMITS if name in chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(LIMITS)} (default all but the last two)"
    )
    parser.add_argument("--device", default="cuda:0", help="cpu rehearses the script at a tiny size")
    parser.add_argument("--out", type=Path, help="a JSON file or a folder (default results/; none for a rehearsal)")
    args = parser.parse_args()
    rehearsal, deadline = args.device == "cpu", time.monotonic() + TOTAL_SECONDS
    if unknown := set(args.parts) - set(LIMITS):
        parser.error(f"there is no part {unknown.pop()}")
    out = args.out or (Path(os.devnull) if rehearsal else ROOT / "benchmarks/results")
    out = out / "gpu.json" if out.is_dir() else out
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        unpack_wheels(Path(folder, "packages"))
        cache_bytecode(Path(folder, "bytecode"))
        machine = run(["-m", "gpu_hcp", "info", "--device", args.device], 60)
        if "error" in machine:
            sys.exit(machine["error"].strip())
        record = {"notice": NOTICE, "rehearsal": rehearsal, "machine": json.loads(machine["out"]), "parts": {}}
        waiting = chosen_parts(args.parts, rehearsal)
        while waiting and (left := deadline - time.monotonic()) > LEAST_SECONDS:
            name = waiting.pop(0)
            record["parts"][name] = part = run_part(name, args.device, folder, min(LIMITS[name], left))
            if rehearsal:
                part.pop("targets", None)
            out.write_text(json.dumps(record, indent=1) + "\n")
            print(f"{name}, {part['seconds']} s: {part.get('error') or part.get('out', 'done')}", flush=True)
            for row in part.get("targets", []):
                print(f"  {'met   ' if row['met'] else 'MISSED'} {row['what']}: {row['measured']} ({row['target']})")
    if waiting:
        sys.exit(f"No time was left for these parts. Name them in the next run: {' '.join(waiting)}")
    parts = record["parts"].values()
    sys.exit(any("error" in part or not all(row["met"] for row in part.get("targets", [])) for part in parts))


if __name__ == "__main__":
    main()
