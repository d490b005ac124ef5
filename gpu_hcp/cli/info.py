"""The ``gpu-hcp info`` command, which describes or verifies a model, an index or this installation."""

import os
import sys
from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.core.errors import StorageError
from gpu_hcp.export.records import Record, json_line
from gpu_hcp.export.terminal import table

SUMMARY = "describe a model, an index, or this installation"
EXAMPLES = """\
examples:
  gpu-hcp info
  gpu-hcp info --verify
  gpu-hcp info scenes.h5
  gpu-hcp info photos.idx --verify
"""
_PACKAGES = (
    "torch",
    "kornia",
    "numba",
    "numpy",
    "h5py",
    "pillow",
    "transformers",
    "openvino",
    "numba-cuda",
    "cupy-cuda12x",
    "cupy-cuda13x",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="?", type=options.path, metavar="MODEL|INDEX", help="leave out for versions and devices"
    )
    parser.add_argument(
        "--verify",
        action="store_true",
        help="read every byte, and name all that is damaged; with no path, check each stage on this machine",
    )
    options.add_device(parser)


def run(args: Namespace) -> int:
    if args.path is None:
        if args.verify:
            return _verify_stages(args)
        output.show_fields(args, _installation(args.device))
        return 0
    stored: gpu_hcp.Index | gpu_hcp.Model
    if not os.path.exists(args.path):
        raise StorageError(f"{args.path} does not exist. Give a model's file or an index's folder")
    if os.path.isdir(args.path):
        stored = gpu_hcp.Index.open(args.path, verify=False if args.verify else None)
        if args.verify and (problems := stored.verify()):
            for problem in problems:
                output.warn(f"error: {problem}")
            return 1
    else:
        stored = gpu_hcp.Model.load(args.path)
    output.show_fields(args, stored.info())
    if args.verify:
        output.note(args, "verified: every checksum is right")
    return 0


def _verify_stages(args: Namespace) -> int:
    """Run the self-check on every GPU, or on the device that is named. The results replace the cached ones."""
    from gpu_hcp.core.progress import progress_bar
    from gpu_hcp.core.self_check_results import gpu_identity, run_checks
    from gpu_hcp.model.stage_report import stages_on

    installation, records = _installation(args.device), []
    gpus = [gpu["device"] for gpu in installation["gpus"]] if args.device == "auto" else []
    versions = {"gpu-hcp": installation["version"], "Python": installation["python"], **installation["packages"]}
    output.note(args, ", ".join(f"{name} {version}" for name, version in versions.items() if version))
    for device in gpus or [installation["device"]]:
        if device != "cpu":
            output.note(args, f"{device}: {', '.join(filter(None, gpu_identity(device)))}")
        stages = stages_on(device)
        with progress_bar(f"checking {device}", len(stages), not args.quiet, "stage") as bar:
            for stage, (reason, _) in run_checks(device, stages):
                records.append({"stage": stage.value, "device": device, "agrees": reason is None, "reason": reason})
                bar.update()
    rows = (record.values() for record in records)
    output.show_lines(table(map(list, rows), list(records[0])) if output.for_people(args) else map(json_line, records))
    return 0 if all(record["agrees"] for record in records) else 1


def _installation(device: str) -> Record:
    """Return the versions, devices and runtimes of this installation."""
    from importlib.metadata import distributions

    import torch

    from gpu_hcp.core.devices import resolve_device
    from gpu_hcp.model.stage_report import preset_runtime, stage_paths

    def version(name: str) -> str | None:
        return next((distribution.version for distribution in distributions(name=name)), None)

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {
        "version": version("gpu-hcp"),
        "python": sys.version.split()[0],
        "packages": {name: version(name) for name in _PACKAGES},
        "device": (device := resolve_device(device)),
        "runtime": preset_runtime(device),
        "stages": stage_paths(device),
        "gpus": [{"device": f"cuda:{n}", "name": torch.cuda.get_device_name(n)} for n in range(count)],
    }
