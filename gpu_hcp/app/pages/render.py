"""Fills a template and writes it."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpu_hcp.core.files import StrPath, replacing
from gpu_hcp.exports.terminal import printable


@cache
def _environment() -> Environment:
    loader = PackageLoader(__package__, "templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = printable
    return environment


def write_page(path: StrPath, template: str, **values: Any) -> None:
    page = _environment().get_template(template).render(values)
    with replacing(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))
