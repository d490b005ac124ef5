"""Renders a page's template, with its styles and scripts inlined."""

import base64
import re
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gpu_hcp.core.files import StrPath, replacing
from gpu_hcp.export.terminal import printable
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.web.pages.names import caption_of

_IMPORT = re.compile(r'^import [^";]*"([\w/]+)";', re.MULTILINE)


@cache
def _environment() -> Environment:
    loader = PackageLoader(__package__, "templates")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = printable
    environment.filters["caption"] = caption_of
    environment.globals["source"] = lambda name: Markup(_source(name))
    environment.globals["synonyms_of"] = lambda concept: everyday().synonyms.get(concept, ())
    environment.globals["import_map"] = _import_map
    return environment


def _source(name: str) -> str:
    return (files(__package__) / "sources" / name).read_text("utf-8")


def _import_map(entry: str) -> dict[str, dict[str, str]]:
    """Return an import map that holds a JavaScript module, and all that it imports, as ``data:`` URLs.

    So a page is one file, which works from a disk, and its scripts are still modules and need no build step.
    """
    urls, waiting = {}, [entry]
    while waiting:
        if (name := waiting.pop()) not in urls:
            script = f"{_source(f'{name}.js')}//# sourceURL={name}.js"
            urls[name] = "data:text/javascript;base64," + base64.b64encode(script.encode()).decode()
            waiting += _IMPORT.findall(script)
    return {"imports": urls}


def page_of(template: str, **values: Any) -> bytes:
    """Render a template. With a ``nonce`` among the values, the server must send the content security policy."""
    return _environment().get_template(template).render({"nonce": None} | values).encode(errors="backslashreplace")


def write_page(path: StrPath, template: str, **values: Any) -> None:
    page = page_of(template, **values)
    with replacing(path) as stream:
        stream.write(page)
