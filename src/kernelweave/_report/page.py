"""The parts of a report, and writing them as one HTML file that needs nothing else."""

import os
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import resources
from typing import Self, TextIO

import jinja2
import numpy as np
import pandas as pd
import sklearn
from matplotlib.axes import Axes

from kernelweave._io.atomic import replacing
from kernelweave._io.spreadsheet import as_csv
from kernelweave._outcomes.reporters.reporter import Chart
from kernelweave._report.references import cited_in
from kernelweave._report.svg import as_svg, styled
from kernelweave._version import __version__

# Each split may repeat a warning with other numbers, so those that open alike count as one.
_OPENING_LENGTH = 40


@dataclass
class Answer:
    """A question at the top of the page, with its answer in a few words and in a sentence."""

    question: str
    headline: str
    detail: str


@dataclass
class Panel:
    """A figure, and any `table` of what it shows, to be saved as CSV."""

    name: str
    title: str
    caption: str
    axes: Axes
    wide: bool = False
    table: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        self.svg = as_svg(self.axes, self.name)
        self.links = {"svg": _link("image/svg+xml", self.svg.encode())}
        if self.table is not None:
            self.links["csv"] = _link("text/csv", as_csv(self.table))

    @classmethod
    def of(cls, chart: Chart) -> Self:
        return cls(chart.name, chart.title, chart.caption, chart.axes)


@dataclass
class Table:
    """A table whose `cells` are text, under a named index. Its `exact` numbers are saved as CSV."""

    name: str
    cells: pd.DataFrame
    exact: pd.DataFrame | None = None

    @property
    def link(self) -> str | None:
        return None if self.exact is None else _link("text/csv", as_csv(self.exact))


@dataclass
class Section:
    """A heading over a table, notes and figures. It is left out if it has none of them."""

    heading: str
    panels: list[Panel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    table: Table | None = None
    cautions: list[str] = field(default_factory=list)


@dataclass
class Provenance:
    """What was read, the command that makes the report again, and the warnings given so far."""

    data: str
    command: str
    warnings: list[str]

    @contextmanager
    def noting_warnings(self) -> Iterator[None]:
        """Add the warnings that are shown meanwhile, so that the report's reader sees them too."""
        show = warnings.showwarning
        openings = set()

        def note(
            message: Warning | str,
            category: type[Warning],
            filename: str,
            lineno: int,
            file: TextIO | None = None,
            line: str | None = None,
        ) -> None:
            opening = str(message)[:_OPENING_LENGTH]
            if opening not in openings:
                openings.add(opening)
                self.warnings.append(str(message))
            show(message, category, filename, lineno, file, line)

        with warnings.catch_warnings():
            warnings.showwarning = note
            yield


def write_page(
    path: str | os.PathLike[str],
    *,
    title: str,
    subtitle: str,
    answers: Iterable[Answer],
    sections: Iterable[Section],
    methods: str,
    provenance: Provenance,
) -> None:
    """Write a report. Pass the sections as a generator, so that they are drawn in its style."""
    with styled():
        shown = [
            section for section in sections if section.panels or section.notes or section.table
        ]
    methods += (
        f" The analysis used kernelweave {__version__}, scikit-learn {sklearn.__version__} "
        f"(Pedregosa et al., 2011) and NumPy {np.__version__}."
    )
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(
        title=title,
        subtitle=subtitle,
        answers=answers,
        sections=shown,
        methods=methods,
        references=cited_in(methods),
        provenance=provenance,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _link(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
