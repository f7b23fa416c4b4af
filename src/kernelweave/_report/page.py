"""The parts of a report, and writing them as one HTML file that needs nothing else."""

import os
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata, resources
from typing import Any

import jinja2
import pandas as pd

from kernelweave import __version__
from kernelweave._io.atomic import replacing
from kernelweave._io.spreadsheet import as_csv
from kernelweave._report import figures
from kernelweave._report.references import cited_in


@dataclass
class Answer:
    question: str
    headline: str
    detail: str


@dataclass
class Panel:
    """A figure, and any `table` of what it shows, to be saved as CSV."""

    name: str
    title: str
    caption: str
    axes: Any
    wide: bool = False
    table: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        self.svg = figures.as_svg(self.axes, self.name)
        self.links = {"svg": _link("image/svg+xml", self.svg.encode())}
        if self.table is not None:
            self.links["csv"] = _link("text/csv", as_csv(self.table))


@dataclass
class Table:
    """`cells` are text, under a named index. `exact` holds the numbers, to be saved as CSV."""

    name: str
    cells: pd.DataFrame
    exact: pd.DataFrame | None = None

    @property
    def link(self) -> str | None:
        return None if self.exact is None else _link("text/csv", as_csv(self.exact))


@dataclass
class Section:
    heading: str
    panels: list[Panel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    table: Table | None = None


@dataclass
class Provenance:
    """What was read, the command that makes the report again, and the warnings given so far."""

    data: str
    command: str
    warnings: list[str]

    @contextmanager
    def noting_warnings(self) -> Iterator[None]:
        """The report's reader should see the warnings that its author saw."""
        with warnings.catch_warnings():
            show, origins = warnings.showwarning, set()

            def note(message: Any, category: Any, file: str, line: int, *rest: Any) -> None:
                if (opening := str(message)[:40]) not in origins:  # each split may repeat it
                    origins.add(opening)
                    self.warnings.append(str(message))
                show(message, category, file, line, *rest)

            warnings.showwarning = note  # type: ignore[assignment]
            yield


def write_page(
    path: str | os.PathLike[str],
    title: str,
    subtitle: str,
    answers: Iterable[Answer],
    sections: Iterable[Section],
    methods: str,
    provenance: Provenance,
) -> None:
    """The sections may be a generator, which then draws its figures in the report's style."""
    with figures.styled():
        shown = [one for one in sections if one.panels or one.notes or one.table]
    scikit_learn, numpy = map(metadata.version, ("scikit-learn", "numpy"))
    methods += (
        f" The analysis used kernelweave {__version__}, scikit-learn {scikit_learn} (Pedregosa et "
        f"al., 2011) and NumPy {numpy}."
    )
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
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


def _link(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
