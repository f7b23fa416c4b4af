"""A table as cells of text, before anything is known of what they mean."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._readers.formats.cells import Cells
from kernelweave._readers.formats.files import InputError

_PROBED_ROWS = 50


@dataclass
class Grid:
    """The rows and columns that are not empty, with their numbers in the file, from 1.

    `lengths` is how many fields each row had. `header` is whether the format says there is one.
    """

    source: str
    cells: Cells
    rows: Array
    columns: Array
    lengths: Array
    separator: str | None = None
    header: bool | None = None
    transposed: bool = False

    @classmethod
    def of(cls, source: str, rows: Iterable[tuple[int, str]]) -> Self:
        """From each row's number in the file, and its packed cells."""
        numbers = []

        def with_text() -> Iterator[str]:
            for number, row in rows:
                if row and not row.isspace():
                    numbers.append(number)
                    yield row

        cells, lengths = Cells.of(source, with_text())
        if not numbers:
            raise InputError(f"{source} is empty.")
        return cls(source, cells, np.array(numbers), np.arange(1, cells.shape[1] + 1), lengths)

    def take(self, rows: Array | slice) -> Self:
        return replace(
            self, cells=self.cells.part(rows), rows=self.rows[rows], lengths=self.lengths[rows]
        )

    def trimmed(self) -> Self:
        """Without the columns that are empty from top to bottom."""
        blank = np.flatnonzero(~self.cells.part(0).filled())
        blank = blank[~self.cells.part(np.s_[:, blank]).filled().any(axis=0)]
        if not len(blank):
            return self
        kept = np.delete(np.arange(len(self.columns)), blank)
        return replace(self, cells=self.cells.part(np.s_[:, kept]), columns=self.columns[kept])

    def turned(self) -> Self:
        cells, lengths = self.cells.turned(), np.full(len(self.columns), len(self.rows))
        return type(self)(
            self.source, cells, self.columns, self.rows, lengths, self.separator, None, True
        )

    def mentions(self, name: str | None) -> bool:
        """Whether a name stands along the top or down the side."""
        edges = (np.s_[:_PROBED_ROWS], np.s_[:, 0])
        return name is not None and any(name in self.cells.part(own).texts() for own in edges)

    def place(self, row: int) -> str:
        unit = "column" if self.transposed else "line" if self.separator else "row"
        return f"{self.source}, {unit} {self.rows[row]}"
