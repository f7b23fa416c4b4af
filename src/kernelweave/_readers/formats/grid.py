"""A table as cells, before anything is known of what they mean."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._readers.formats.files import InputError, check_cells

TEXT = "T"  # NumPy's strings of any length; arrays must not share one instance of the dtype


def as_text(cell: Any) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    return str(int(cell) if is_whole else cell)


@dataclass(frozen=True)
class Cells:
    """Indexing gives text without spaces around it, as from an array; `part` converts nothing.

    `values` holds the numbers that are stored as such, and infinity where `words` has the cell.
    """

    words: Array
    values: Array

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, key: Any) -> Any:
        values = np.asarray(self.values[key])
        texts = np.array(np.strings.strip(np.asarray(self.words[key], TEXT)), TEXT)
        if (stored := np.isfinite(values)).any():
            texts[stored] = list(map(as_text, values[stored].tolist()))
        return texts[()]

    def part(self, key: Any) -> Self:
        return type(self)(self.words[key], self.values[key])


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
        numbers, counts = [], []

        def fields() -> Iterator[str]:
            width = 0
            for number, row in rows:
                if any(map(str.strip, row)):
                    numbers.append(number)
                    counts.append(len(row))
                    check_cells(source, len(counts) * (width := max(width, len(row))))
                    yield from row

        words, lengths = np.fromiter(fields(), TEXT), np.array(counts)
        if not numbers:
            raise InputError(f"{source} is empty.")
        columns = np.arange(1, lengths.max() + 1)
        if words.size < len(lengths) * len(columns):
            given, words = words, np.zeros((len(lengths), len(columns)), TEXT)
            words[columns <= lengths[:, None]] = given
        words = words.reshape(len(lengths), -1)
        cells = Cells(words, np.broadcast_to(np.inf, words.shape))
        return cls(source, cells, np.array(numbers), columns, lengths)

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
        cells = Cells(self.cells.words.T, self.cells.values.T)
        lengths = np.full(len(self.columns), len(self.rows))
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
