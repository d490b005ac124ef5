"""Renders a page's template, with its styles and scripts inlined."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gpu_hcp.core.files import StrPath, replacing
from gpu_hcp.export.terminal import printable
from gpu_hcp.web.pages.names import caption_of


@cache
def _environment() -> Environment:
    loader = PackageLoader(__package__, "templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = printable
    environment.filters["caption"] = caption_of
    environment.globals["source"] = lambda name: Markup((files(__package__) / "sources" / name).read_text("utf-8"))
    return environment


def page_of(template: str, **values: Any) -> bytes:
    """Render a template. With a ``nonce`` among the values, the server must send the content security policy."""
    return _environment().get_template(template).render({"nonce": None} | values).encode(errors="backslashreplace")


def write_page(path: StrPath, template: str, **values: Any) -> None:
    page = page_of(template, **values)
    with replacing(path) as stream:
        stream.write(page)
