"""Verifies the GPU path in one run: the self-check, the tests marked ``cuda``, and the GPU benchmarks.

It needs no network and no data, and runs from a checkout that need not be installed. Each part has its own process and
time limit, so a failure does not affect the others, and the whole run ends within ten minutes. The JSON file is
rewritten after each part.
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
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 570
LIMITS = {"verify": 150, "photos": 40, "balanced": 100, "fast": 50, "large": 60, "classic": 75, "tests": 180}
LIMITS |= {"kernels": 45, "exemplars": 40, "search": 60, "accuracy": 90, "sanitizer": TOTAL_SECONDS}
"""Each part's limit in seconds. The last parts get less if the total is nearly used up."""
SANITISED = "resizing", "grey planes", "mean shift", "edges", "GIST crops", "self-similarity", "SIFT", "pooling"
SANITISED += "support counting", "EMD", "Sinkhorn", "search"
NOTICE = "Photos and signatures are generated and backbones have random weights, so these figures show speed alone."


def run(words: list[object], limit: float, under: Sequence[str] = ()) -> dict:
    """Run Python with a time limit, and return its ``seconds``, its last line as ``out``, and any ``error``."""
    start, paths = time.monotonic(), [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"}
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
        return run(parity_tests(device == "cpu"), limit)
    if name == "accuracy":
        return run(["-m", "benchmarks.accuracy.gpu_tags"], limit)
    if name == "sanitizer":
        checks = "-c", "from gpu_hcp.self_check.runner import main; main()", device, *SANITISED
        return run([*checks], limit, under=["compute-sanitizer", "--error-exitcode", "1"])
    part = run(["-m", "benchmarks.speed.gpu_parts", name, device, folder], limit)
    return part if "error" in part else {"seconds": part["seconds"]} | json.loads(part["out"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(LIMITS)} (default all but the last)"
    )
    parser.add_argument("--device", default="cuda:0", help="cpu rehearses the script at a tiny size")
    parser.add_argument("--out", type=Path, help="default results/gpu.json; a rehearsal has no default")
    args = parser.parse_args()
    rehearsal, deadline = args.device == "cpu", time.monotonic() + TOTAL_SECONDS
    if unknown := set(args.parts) - set(LIMITS):
        parser.error(f"there is no part {unknown.pop()}")
    out = args.out or (Path(os.devnull) if rehearsal else ROOT / "benchmarks/results/gpu.json")
    machine = run(["-m", "gpu_hcp", "info", "--device", args.device], 60)
    if "error" in machine:
        sys.exit(machine["error"].strip())
    record = {"notice": NOTICE, "rehearsal": rehearsal, "machine": json.loads(machine["out"]), "parts": {}}
    with tempfile.TemporaryDirectory() as folder:
        chosen = set(args.parts or set(LIMITS) - {"sanitizer"})
        if rehearsal or not os.environ.get("GPU_HCP_DATA"):
            print("accuracy: left out, as it needs a GPU, the real weights and GPU_HCP_DATA", flush=True)
            chosen.discard("accuracy")
        if chosen & {"balanced", "fast", "large", "classic"}:
            chosen.add("photos")
        for name in (name for name in LIMITS if name in chosen):
            part = run_part(name, args.device, folder, min(LIMITS[name], deadline - time.monotonic()))
            if rehearsal:
                part.pop("targets", None)
            record["parts"][name] = part
            out.write_text(json.dumps(record, indent=1) + "\n")
            print(f"{name}, {part['seconds']} s: {part.get('error') or part.get('out', 'done')}", flush=True)
            for row in part.get("targets", []):
                print(f"  {'met   ' if row['met'] else 'MISSED'} {row['what']}: {row['measured']} ({row['target']})")
    parts = record["parts"].values()
    sys.exit(any("error" in part or not all(row["met"] for row in part.get("targets", [])) for part in parts))


if __name__ == "__main__":
    main()
