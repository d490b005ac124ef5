"""Prints results to standard output or a file, and everything else to standard error.

A job must not fail because a message cannot be delivered, as with a closed stream, a full disk or a lost terminal.
"""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from select import PIPE_BUF
from typing import TYPE_CHECKING, Any, TextIO

from gpu_hcp.cli.options import DEFAULT_TAGS
from gpu_hcp.core.errors import UsageError
from gpu_hcp.export.records import BOX_COLUMNS, Record, json_line, write_records
from gpu_hcp.export.terminal import cell, printable, summary, table

if TYPE_CHECKING:
    from gpu_hcp.collection import Index
    from gpu_hcp.index.exported_photos import IndexedPhoto
    from gpu_hcp.model.tags import Annotation
    from gpu_hcp.readers.container_listings import Listings

DONE_WITH_PROBLEMS = 3


def field_columns() -> list[str]:
    """Return the columns of a table that a row's fields fill, after ``image``."""
    from gpu_hcp.index.schema import table_columns

    return table_columns()[1:]


def record_of(result: object, *first: str) -> Record:
    """Return the fields of a search result or a duplicate, with those named in ``first`` in front."""
    return dict.fromkeys(first) | vars(result)


def warn(message: str) -> None:
    """Print a problem to standard error, even with ``--quiet``."""
    _write_line(f"gpu-hcp: {printable(message)}", sys.stderr)


def note(args: Namespace, message: str) -> None:
    """Print a message to standard error, unless ``--quiet`` is given."""
    if not args.quiet:
        _write_line(printable(message), sys.stderr)


def note_lines(args: Namespace, lines: Iterable[str]) -> None:
    for line in lines:
        note(args, line)


def report_problems(verb: str, problems: Iterable[tuple[str, str]]) -> int:
    """Print each item with its reason, and return the command's exit code."""
    code = 0
    for item, reason in problems:
        warn(f"{verb} {item}: {reason}")
        code = DONE_WITH_PROBLEMS
    return code


def code_after_reading(index: "Index") -> int:
    """Return the exit code of a command that has read an index. The index has already reported any damage."""
    return DONE_WITH_PROBLEMS if index.damage else 0


def for_people(args: Namespace) -> bool:
    """Tell whether to print tables rather than JSON Lines."""
    return sys.stdout.isatty() and not args.json


def show_fields(args: Namespace, fields: Record) -> None:
    """Print one record, as a line for each field on a terminal, and otherwise as JSON."""
    show_lines(summary(fields) if for_people(args) else [json_line(fields)])


def show_records(
    args: Namespace,
    records: Iterable[Record],
    tabulate: Callable[[Iterable[Record]], Iterable[str]],
    columns: Sequence[str] = (),
) -> None:
    """Write records to ``--out``, or print them: through ``tabulate`` on a terminal, and otherwise as JSON Lines."""
    if args.out:
        write_records(args.out, records, columns)
        note_written(args)
    else:
        show_lines(tabulate(records) if for_people(args) else map(json_line, records))


def show_tags(args: Namespace, records: Iterable[Record], columns: Sequence[str], listings: "Listings") -> None:
    """Output tagged photos as ``show_records`` does, or as a gallery if ``--out`` is an HTML file."""
    if wants(args, ".html"):
        from gpu_hcp.web.pages.gallery import write_gallery

        write_gallery(args.out, records, args.top or DEFAULT_TAGS, args.confident, listings)
        note_written(args)
    else:
        if args.boxes:
            columns = [*columns, "width", "height", *BOX_COLUMNS]
        tabulate = _change_table if "change" in columns else _tag_table
        show_records(args, records, tabulate, list(dict.fromkeys(columns)))


def wants(args: Namespace, suffix: str) -> bool:
    """Tell whether ``--out`` names a file that ends in ``suffix``."""
    return args.out is not None and args.out.lower().endswith(suffix)


def note_written(args: Namespace) -> None:
    note(args, f"wrote {args.out}")


def note_partial_labels(args: Namespace, left_out: int) -> None:
    note(
        args,
        f"the labels may be partial, so precision is a lower bound. Photos left out with none: {left_out}",
    )


def show_lines(lines: Iterable[str]) -> None:
    if sys.stdout.isatty():
        for line in lines:
            _write_line(line, sys.stdout)
    else:
        sys.stdout.writelines(line + "\n" for line in lines)


def show_ascii(chunks: Iterable[memoryview]) -> None:
    """Print large chunks of ASCII, in pieces that a pipe takes whole.

    If output is unbuffered and the process is suspended during a larger write, Python drops the rest of it.
    """
    for chunk in chunks:
        text = str(chunk, "ascii")
        sys.stdout.writelines(text[start : start + PIPE_BUF] for start in range(0, len(text), PIPE_BUF))


def show_paths(paths: Sequence[str], null: bool) -> None:
    """Print paths as the file system's own bytes, or escaped on a terminal. With ``null``, a zero byte ends each."""
    if sys.stdout.isatty() and not null:
        return show_lines(map(printable, paths))
    if not null and (broken := next((path for path in paths if "\n" in path), None)):
        raise UsageError(f"{broken} has a line break in its name, and would be read as two paths. Use --null")
    sys.stdout.flush()
    sys.stdout.buffer.writelines(os.fsencode(path) + (b"\0" if null else b"\n") for path in paths)


def tag_record(photo: "Annotation | IndexedPhoto") -> Record:
    """Return the output record of a tagged photo, with its tags' reasons and boxes if it has them."""
    tags: list[Record] = [{"concept": concept, "score": score} for concept, score in photo.tags]
    for tag, (blobs, measure) in zip(tags, getattr(photo, "reasons", None) or (), strict=False):
        tag["reasons"] = {"measure": measure, "blobs": [blob._asdict() for blob in blobs]}
    if photo.boxes is None or photo.size is None:
        return {"image": photo.image, "tags": tags}
    boxed = [tag | {"box": list(box)} for tag, box in zip(tags, photo.boxes, strict=True)]
    return {"image": photo.image, "tags": boxed, "width": photo.size[0], "height": photo.size[1]}


def with_key(records: Iterable[Record]) -> Iterator[Record]:
    """Add the ``key`` to the records of tar members and of tables' rows."""
    from gpu_hcp.readers import member_key

    for record in records:
        key = member_key(record["image"])
        yield record if key is None else record | {"key": key}


def _tag_table(records: Iterable[Record]) -> Iterable[str]:
    return table(((record["image"], list(map(_tag_cell, record["tags"]))) for record in records), ("image", "tags"))


def _change_table(records: Iterable[Record]) -> Iterable[str]:
    rows = ((record["change"], record["image"], list(map(_tag_cell, record["tags"]))) for record in records)
    return table(rows, ("change", "image", "tags"))


def _tag_cell(tag: Record) -> str:
    box = " [{} {} {} {}]".format(*tag["box"]) if "box" in tag else ""
    why = f" ({' + '.join(blob['name'] for blob in tag['reasons']['blobs'])})" if "reasons" in tag else ""
    return f"{tag['concept']} {cell(tag['score'])}{box}{why}"


def _write_line(line: str, stream: TextIO) -> None:
    """Write a line above any progress bar instead of through it."""
    from tqdm import tqdm

    tqdm.write(line, file=stream)


class _BestEffortFile(io.FileIO):
    """A file that silently discards whatever cannot be written."""

    def write(self, content: Any, /) -> int:
        with suppress(OSError):
            return super().write(content) or len(content)
        return len(content)


@contextmanager
def usable_streams() -> Iterator[None]:
    """Point closed standard streams at the null device, and make writes to standard error never fail."""
    # Otherwise a file of the index could get a closed stream's descriptor, and libraries would write messages into it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    with ExitStack() as stack:
        if sys.stdout is None:
            stack.enter_context(redirect_stdout(stack.enter_context(open(1, "w", closefd=False))))
        if sys.stderr is sys.__stderr__:
            encoding = sys.stderr.encoding if sys.stderr else None
            raw = _BestEffortFile(2, "w", closefd=False)
            stream = io.TextIOWrapper(raw, encoding, "backslashreplace", write_through=True)
            stack.enter_context(redirect_stderr(stream))
        yield
