"""``gpu-hcp info``"""

import os
import sys
from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.app.cli import options, output
from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.exports.records import Record

SUMMARY = "describe a model, an index, or this installation"
EXAMPLES = """\
examples:
  gpu-hcp info
  gpu-hcp info scenes.h5
  gpu-hcp info photos.idx --verify
"""
_PACKAGES = ("torch", "torchvision", "kornia", "numba", "numpy", "h5py", "pillow", "transformers", "openvino")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="?", type=options.path, metavar="MODEL|INDEX", help="leave out for versions and devices"
    )
    parser.add_argument("--verify", action="store_true", help="read every byte, and name all that is damaged")
    options.add_device(parser)


def run(args: Namespace) -> int:
    if args.path is None:
        if args.verify:
            raise UsageError("--verify needs a model or an index to check")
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


def _installation(device: str) -> Record:
    from importlib.metadata import distributions, version

    import torch

    from gpu_hcp.core.devices import resolve_device
    from gpu_hcp.model.paths import preset_runtime, stage_paths

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {
        "version": version("gpu-hcp"),
        "python": sys.version.split()[0],
        "packages": {name: next((each.version for each in distributions(name=name)), None) for name in _PACKAGES},
        "device": (device := resolve_device(device)),
        "runtime": preset_runtime(device),
        "stages": stage_paths(device),
        "gpus": [{"device": f"cuda:{n}", "name": torch.cuda.get_device_name(n)} for n in range(count)],
    }
