"""Summarises a report for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import islice

from gpu_hcp.export.records import Record
from gpu_hcp.export.terminal import printable, table

TOP_CONCEPTS = 10
_Row = tuple[str, str, str, str | None]


def summary_of(report: Record) -> Iterator[str]:
    """Yield the lines of the main findings, each with its count, its share and the command that lists it."""
    yield printable(f"photos in {report['index']} {report['filters']}".rstrip() + f": {report['images']:,}")
    concepts = islice(report["concepts"].items(), TOP_CONCEPTS)
    sections = {
        "problems": _problems(report),
        "themes": (_row(f"{theme['theme']} {theme['name']}", theme) for theme in report["themes"]),
        "commonest concepts": (_row(*concept) for concept in concepts),
        "commonest sizes": (_row(f"{size['width']}x{size['height']}", size) for size in report["sizes"]["commonest"]),
        "years": (_row(year["taken"], year) for year in report["dates"]["years"]),
    }
    if "differences" in report:
        sections = {f"differences from {report['against']['index']}": _differences(report)} | sections
    for title, rows in sections.items():
        lines = list(table(rows)) or ["none"]
        yield from ("", printable(title), *(f"  {line}" for line in lines))


def _row(name: str, finding: Record) -> _Row:
    share = f"{finding['share']:.1%}" if "share" in finding else ""
    return name, f"{finding['images']:,}", share, finding["command"]


def _problems(report: Record) -> Iterable[_Row]:
    leaks = report.get("leaks")
    findings = report["flags"] | {
        "quality not measured": report["unmeasured"],
        "duplicates": report["duplicates"],
        "leaks": leaks and leaks | {"images": leaks["leaked"]},
        "outliers": report["outliers"],
        "could not be read": report["failed"],
    }
    return (_row(name, finding) for name, finding in findings.items() if finding and finding["images"])


def _differences(report: Record) -> Iterator[_Row]:
    for difference in report["differences"]:
        shares = f"{difference['index']['share']:.1%} against {difference['against']['share']:.1%}"
        where = "commoner here" if difference["commoner_in"] == "index" else "commoner there"
        yield " + ".join(difference["concepts"]), where, shares, difference[difference["commoner_in"]]["command"]
