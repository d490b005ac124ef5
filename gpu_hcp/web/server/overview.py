"""An index's report as the served page shows it, with filters in place of commands, and the photos of its themes."""

from functools import cached_property
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from gpu_hcp.model.model import Model
from gpu_hcp.reporting.findings import Finding, examples_in
from gpu_hcp.reporting.outliers import find_outliers
from gpu_hcp.reporting.photos import Photos
from gpu_hcp.reporting.report import make_report
from gpu_hcp.reporting.themes import find_themes
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Query
from gpu_hcp.search.request import Hit, hits_at
from gpu_hcp.web.server.messages import summary_of

TOP_CONCEPTS = 20


class Overview:
    """The findings about one commit of the index. Each part is worked out when it is first asked for."""

    def __init__(self, catalogue: Catalogue, model: Model) -> None:
        self._catalogue, self._model, self._photos = catalogue, model, Photos.of(Query(), catalogue, model)

    @cached_property
    def findings(self) -> dict[str, list[dict[str, Any]]]:
        """The findings that have photos, by section."""
        report, dates = self._report, self._report["dates"]
        years = [self._shown(each["taken"], each, where=[f"taken = {each['taken']}"]) for each in dates["years"]]
        flags = [self._shown(name, each, flag=[name]) for name, each in report["flags"].items() if each]
        concepts = list(report["concepts"].items())[:TOP_CONCEPTS]
        sections = {
            "themes": list(map(self._theme, report["themes"])),
            "problems": [
                *flags,
                self._shown("outliers", report["outliers"], outliers=["1"]),
                self._shown("quality not measured", report["unmeasured"], where=["brightness = null"]),
            ],
            "concepts": [self._shown(name, each, **{"with": [name]}) for name, each in concepts],
            "years": [*years, self._shown("no date", dates["undated"], where=["taken = null"])],
            "widths": list(map(self._width, report["sizes"]["widths"])),
        }
        return {section: [each for each in findings if each["images"]] for section, findings in sections.items()}

    def theme_hits(self, title: str, query: Query, top: int) -> list[Hit]:
        """Return the most typical photos of the theme with this number and name, among those that pass the query."""
        if title not in self._theme_rows:
            raise HTTPException(404, "The themes have changed with the index. Choose one again in the overview.")
        return self._hits(self._theme_rows[title], query, top)

    def outlier_hits(self, query: Query, top: int) -> list[Hit]:
        """Return the most unusual of the outliers that pass the query."""
        return self._hits(self._outlier_rows, query, top)

    @cached_property
    def _report(self) -> dict[str, Any]:
        return make_report(self._photos, failures=(), other=None, duplicates=False, progress=False)

    @cached_property
    def _example_rows(self) -> dict[str, int]:
        return self._catalogue.rows_at({example["image"] for example in examples_in(self._report)})

    @cached_property
    def _theme_rows(self) -> dict[str, np.ndarray]:
        themes = (each for theme in find_themes(self._photos) for each in (theme, *theme.parts))
        return {f"{each.number} {each.name}": each.rows[np.argsort(-each.typicality, kind="stable")] for each in themes}

    @cached_property
    def _outlier_rows(self) -> np.ndarray:
        distances = find_outliers(self._photos).distances
        return np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]

    def _hits(self, rows: np.ndarray, query: Query, top: int) -> list[Hit]:
        allowed = select(query, self._catalogue, self._model).allowed
        return hits_at(None, rows[allowed[rows]][:top], None, self._catalogue, self._model, None, None)

    def _theme(self, theme: Finding) -> dict[str, Any]:
        shown = self._shown(theme["name"], theme, theme=[f"{theme['theme']} {theme['name']}"])
        return shown | {"parts": list(map(self._theme, theme["themes"]))}

    def _width(self, finding: Finding) -> dict[str, Any]:
        start, end = finding["from"], finding["below"]
        if end is None:
            return self._shown(f"{start} or more", finding, where=[f"width >= {start}"])
        return self._shown(f"{start}\N{EN DASH}{end - 1}", finding, where=[f"width >= {start}", f"width < {end}"])

    def _shown(self, name: str, finding: Finding, **filters: list[str]) -> dict[str, Any]:
        rows = [self._example_rows[example["image"]] for example in finding.get("examples", ())]
        examples = list(map(summary_of, self._catalogue.describe(np.array(rows, int))[0]))
        counts = {"images": finding["images"], "share": finding["share"]}
        return {"name": name, "filters": filters, "examples": examples, "parts": []} | counts
