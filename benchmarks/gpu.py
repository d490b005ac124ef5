"""Proves the GPU path in one run, with no network and no data: the tests marked ``cuda``, then every benchmark.

It runs from a checkout, installed or not. Each part has a process and a time limit of its own, so one that
fails costs no other, and the run ends within 8 minutes. The JSON is rewritten after each part.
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
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 465
LIMITS = {"photos": 30, "dinov2": 75, "siglip": 75, "classic": 75, "exemplars": 40, "kernels": 45, "search": 60}
"""Seconds. The last parts get what the others leave of the total."""
TESTS_LIMIT = 180
NOTICE = "Photos and signatures are generated and backbones have random weights, so these figures show speed alone."


def run(words: list[object], limit: float) -> dict:
    """``out`` is the last line of the output. A part that fails has an ``error``."""
    start, paths = time.monotonic(), [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, words)]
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
    """Only the files that have such tests, since others import packages that a GPU machine may lack."""
    marked = re.compile(r"mark\.cuda|def \w+\([^)]*\bdevice\b")
    on_a_card = (file for file in sorted(ROOT.glob("tests/*/test_*.py")) if file.parent.name != "cuda_offline")
    files = [file for file in on_a_card if marked.search(file.read_text())]
    workers = ["--collect-only"] if rehearsal else ["-n", min(8, os.cpu_count() or 1)]
    return ["-m", "pytest", "-q", "-m", "cuda", "--tb=short", "--continue-on-collection-errors", *workers, *files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of tests, {', '.join(LIMITS)} (default all)")
    parser.add_argument("--device", default="cuda:0", help="cpu rehearses the script at a tiny size")
    parser.add_argument("--out", type=Path, help="default results/gpu.json; a rehearsal has no default")
    args = parser.parse_args()
    rehearsal, deadline = args.device == "cpu", time.monotonic() + TOTAL_SECONDS
    if unknown := set(args.parts) - {"tests", *LIMITS}:
        parser.error(f"there is no part {unknown.pop()}")
    out = args.out or (Path(os.devnull) if rehearsal else ROOT / "benchmarks/results/gpu.json")
    machine = run(["-m", "gpu_hcp", "info", "--device", args.device], 60)
    if "error" in machine:
        sys.exit(machine["error"].strip())
    record = {"notice": NOTICE, "rehearsal": rehearsal, "machine": json.loads(machine["out"]), "parts": {}}
    with tempfile.TemporaryDirectory() as folder:
        for name, limit in {"tests": TESTS_LIMIT, **LIMITS}.items():
            if args.parts and name not in ("photos", *args.parts):
                continue
            script = ["-m", "benchmarks.speed.gpu_parts", name, args.device, folder]
            part = run(parity_tests(rehearsal) if name == "tests" else script, min(limit, deadline - time.monotonic()))
            if name != "tests" and "error" not in part:
                part |= json.loads(part.pop("out"))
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
