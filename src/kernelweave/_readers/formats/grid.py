"""A table as cells, before anything is known of what they mean."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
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
    if that is known. The last three fields hold what only some formats declare.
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
    n_index: int = 0  # the first columns, which are a data frame's index
    typed: dict[int, pd.Series] = field(default_factory=dict)  # by column number; not numbers
    metadata: tuple[int, int] | None = None  # how many columns and rows only describe the matrix

    @classmethod
    def of(cls, source: str, rows: Iterable[tuple[int, list[str]]]) -> Self:
        """From each row's number in the file, and its cells."""
        numbers = []

        def with_text() -> Iterator[list[str]]:
            for number, row in rows:
                if any(map(str.strip, row)):
                    numbers.append(number)
                    yield row

        cells, lengths = Cells.of(source, with_text())
        if not numbers:
            raise InputError(f"{source} is empty.")
        return cls(source, cells, np.array(numbers), np.arange(1, lengths.max() + 1), lengths)

    def take(self, rows: Array | slice) -> Self:
        cells = self.cells.part(rows)
        return replace(self, cells=cells, rows=self.rows[rows], lengths=self.lengths[rows])

    def trimmed(self) -> Self:
        """Without the columns that are empty from top to bottom."""
        blank = self.cells[0] == ""
        blank[blank] = (self.cells[:, blank] == "").all(axis=0)
        if not blank.any():
            return self
        return replace(self, cells=self.cells.part(np.s_[:, ~blank]), columns=self.columns[~blank])

    def turned(self) -> Self:
        cells, lengths = self.cells.turned(), np.full(len(self.columns), len(self.rows))
        turned = replace(self, cells=cells, rows=self.columns, columns=self.rows, lengths=lengths)
        return replace(turned, header=None, transposed=True, n_index=0, typed={})

    def mentions(self, name: str | None) -> bool:
        """Whether a name stands along the top or down the side."""
        return name is not None and (name in self.cells[:, 0] or name in self.cells[:50, :2000])

    @property
    def _unit(self) -> str:
        return "column" if self.transposed else "line" if self.separator else "row"

    def place(self, row: int) -> str:
        return f"{self.source}, {self._unit} {self.rows[row]}"

    def also(self, rows: list[int]) -> str:
        """Words to follow a fault in the first of these rows, which name the rest."""
        return f" (also {self._unit} {listing(self.rows[rows[1:]], 10)})" * (len(rows) > 1)
