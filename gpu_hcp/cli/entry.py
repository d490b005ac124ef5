"""Parses the command line, runs a command, and converts its result or error to an exit code.

Each module in ``COMMANDS`` has a ``SUMMARY`` and ``EXAMPLES`` for the help, ``add_arguments(parser)``, and
``run(args)``, which returns the exit code.
"""

import argparse
import atexit
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NoReturn

from gpu_hcp.cli import (
    annotate,
    audit,
    bench,
    duplicates,
    evaluate,
    export,
    index,
    info,
    merge,
    options,
    patterns,
    report,
    rescore,
    search,
    serve,
    tag,
    teach,
    train,
)
from gpu_hcp.cli.output import usable_streams, warn
from gpu_hcp.core.errors import GpuHcpError
from gpu_hcp.core.memory import is_out_of_memory
from gpu_hcp.core.thread_budget import limit_library_threads
from gpu_hcp.core.urls import without_secrets
from gpu_hcp.export.terminal import printable

COMMANDS = (
    train,
    annotate,
    index,
    search,
    report,
    duplicates,
    tag,
    teach,
    serve,
    export,
    merge,
    rescore,
    evaluate,
    audit,
    patterns,
    info,
    bench,
)
EXAMPLES = """\
examples:
  gpu-hcp annotate photos/ --out tags.html         tag a folder, with no training
  gpu-hcp index photos/ --out photos.idx           index it; run again to resume or update
  gpu-hcp search photos.idx --text "a red boat"    search by words, or --like a photo
  gpu-hcp report photos.idx --out report.html      see what it holds, and what is wrong with it
  gpu-hcp tag photos.idx dog --no cat.jpg          correct one photo's tag
  gpu-hcp teach photos.idx "our van" --yes vans/   teach it a concept with a few photos
  gpu-hcp serve photos.idx                         browse and correct it in a browser
  gpu-hcp train labels.json --out scenes.h5        learn your own concepts
  gpu-hcp audit labels.json --index photos.idx     find labels that are likely wrong
  gpu-hcp COMMAND --help                           a command's options and examples

exit codes:
  0 done    1 not done    2 wrong usage    3 done, but photos failed, labels were skipped or rows are damaged
  4 the index is locked by another writer    130, 143 interrupted
"""


class _Parser(argparse.ArgumentParser):
    """An argument parser with one-line errors that suggest corrections."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation in a user's script would break as soon as a flag is added.
        super().__init__(**settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse the arguments. A mistyped option is reported first, since it causes argparse's other complaints."""
        flags = [flag for action in self._actions for flag in action.option_strings]
        if self.get_default("run"):
            for word in takewhile("--".__ne__, args):
                flag = word.partition("=")[0]
                if re.fullmatch(r"--[\w-]+", flag) and flag not in flags:
                    self.error(f"unknown option {flag}{_suggestion(flag, flags)}")
        parsed, rest = super().parse_known_args(args, namespace)
        # argparse ends a list of IMAGES at the first option.
        if isinstance(getattr(parsed, "images", None), list) and all(w and w[0] != "-" for w in rest):
            parsed.images, rest = parsed.images + [options.path(word) for word in rest], []
        if rest:
            self.error(f"unexpected {' '.join(rest)}")
        return parsed, rest

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            choices = list(action.choices)
            message = f"{value!r} is not one of {', '.join(choices)}{_suggestion(value, choices)}"
            raise argparse.ArgumentError(action, message)

    def error(self, message: str) -> NoReturn:
        stop = "" if message.endswith("?") else "."
        self.exit(2, f"{self.prog}: error: {printable(without_secrets(message))}{stop} See {self.prog} --help\n")


def _suggestion(typed: str, known: Sequence[str]) -> str:
    close = get_close_matches(typed.lower(), known, n=1, cutoff=0.7)
    return f". Did you mean {close[0]}?" if close else ""


class _ShowVersion(argparse.Action):
    """Prints the version. It is looked up only on request, because that takes longer than the rest of start-up."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"gpu-hcp {version('gpu-hcp')}")
        parser.exit()


class _Terminated(KeyboardInterrupt):
    """Raised on SIGTERM. It unwinds like Ctrl-C, so finished work is committed and partial files are removed."""


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """Build the parser. With ``only``, just that command's options are added, which starts faster."""
    parser = _Parser(prog="gpu-hcp", description="Tag and search image collections.", epilog=EXAMPLES)
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(
            name,
            help=command.SUMMARY,
            description=f"gpu-hcp {name}: {command.SUMMARY}.",
            epilog=command.EXAMPLES,
        )
        if only in (None, name):
            command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print JSON Lines on a terminal too")
        subparser.add_argument("--quiet", action="store_true", help="show no progress; problems still show")
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. After ``--help`` or a wrong option, argparse raises SystemExit."""
    if argv is None:
        limit_library_threads()
        # The libraries' many objects live until the end, so scanning them for garbage, above all at exit, wastes time.
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
    with usable_streams():
        return _run(sys.argv[1:] if argv is None else argv)


def _run(argv: Sequence[str]) -> int:
    parser = build_parser(argv[0] if argv and not argv[0].startswith("-") else None)
    if not argv:
        parser.exit(2, parser.format_help())
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if args.quiet:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        code = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        code = 0
    except GpuHcpError as error:
        warn(f"error: {error}")
        code = error.exit_code
    except OSError as error:
        warn(f"error: {error}")
        code = 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        warn("error: out of memory. Give a smaller --batch-size or fewer --workers")
        code = 1
    except KeyboardInterrupt as interrupt:
        warn("interrupted" + ("; the same command resumes" if args.run in (index.run, rescore.run) else ""))
        code = 143 if isinstance(interrupt, _Terminated) else 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    _flush_or_discard_stdout()
    return code


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _flush_or_discard_stdout() -> None:
    """Flush standard output, or discard it if that fails, so that Python does not complain at exit."""
    with suppress(OSError):
        sys.stdout.flush()
        return
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
