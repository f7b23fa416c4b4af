"""A table as cells, before anything is known of what they mean."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._readers.formats.cells import Cells
from kernelweave._readers.formats.files import InputError


@dataclass
class Grid:
    """The rows that are not empty. `rows` and `columns` hold their numbers in the file, from 1.

    `lengths` is how many fields each row had, and `header` is whether the first row holds names,
    if that is known. `blanks` has the number of fields of each empty row, by the row's number. The
    last four fields hold what only some formats declare.
    """

    source: str
    cells: Cells
    rows: Array
    columns: Array
    lengths: Array
    separator: str | None = None
    header: bool | None = None
    transposed: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    blanks: dict[int, int] = field(default_factory=dict)
    folder: Path = Path()  # the file's own, where the paths in its cells start
    quotes_commas: bool = False  # a cell such as "1,3" stands between quotes
    n_index: int = 0  # the first columns, which are a data frame's index
    typed: dict[int, pd.Series] = field(default_factory=dict)  # by column number; not numbers
    metadata: tuple[int, int] | None = None  # how many columns and rows only describe the matrix

    @classmethod
    def of(cls, source: str, rows: Iterable[tuple[int, list[str]]]) -> Self:
        """From each row's number in the file, and its cells."""
        numbers = []
        blanks = {}

        def with_text() -> Iterator[list[str]]:
            for number, row in rows:
                if any(map(str.strip, row)):
                    numbers.append(number)
                    yield row
                else:
                    blanks[number] = len(row)

        cells, lengths = Cells.of(source, with_text())
        if not numbers:
            raise InputError(f"{source} is empty.")
        columns = np.arange(1, lengths.max() + 1)
        return cls(source, cells, np.array(numbers), columns, lengths, blanks=blanks)

    def take(self, rows: Array | slice) -> Self:
        cells = self.cells.part(rows)
        return replace(self, cells=cells, rows=self.rows[rows], lengths=self.lengths[rows])

    def with_empty_rows(self, numbers: list[int]) -> Self:
        """With rows of these numbers in their places."""
        if not numbers:
            return self
        places = np.searchsorted(self.rows, numbers)
        values = self.cells.values
        cells = replace(
            self.cells,
            numbers=np.insert(self.cells.numbers, places, 0, axis=0),
            values=None if values is None else np.insert(values, places, np.nan, axis=0),
        )
        lengths = np.insert(self.lengths, places, len(self.columns))
        return replace(
            self, cells=cells, rows=np.insert(self.rows, places, numbers), lengths=lengths
        )

    def trimmed(self) -> Self:
        """Without the columns that are empty from top to bottom."""
        blank = self.cells[0] == ""
        blank[blank] = (self.cells[:, blank] == "").all(axis=0)
        if not blank.any():
            return self
        return replace(self, cells=self.cells.part(np.s_[:, ~blank]), columns=self.columns[~blank])

    def turned(self) -> Self:
        return replace(
            self,
            cells=self.cells.turned(),
            rows=self.columns,
            columns=self.rows,
            lengths=np.full(len(self.columns), len(self.rows)),
            header=None,
            transposed=True,
            n_index=0,
            typed={},
        )

    def mentions(self, name: str | None) -> bool:
        """Whether a name stands along the top or down the side."""
        return name is not None and (name in self.cells[:, 0] or name in self.cells[:50, :2000])

    @property
    def _unit(self) -> str:
        return "column" if self.transposed else "line" if self.separator else "row"

    def place(self, row: int) -> str:
        return f"{self.source}, {self._unit} {self.rows[row]}"

    def lines(self, rows: list[int]) -> str:
        return f"{self._unit} {listing(self.rows[rows], 10)}"

    def also(self, rows: list[int]) -> str:
        """Words to follow a fault in the first of these rows, which name the rest."""
        return f" (also {self.lines(rows[1:])})" if len(rows) > 1 else ""
