"""A sheet's cells by column, how they are written, and where each stands in its file."""

import os
import re
from abc import ABC
from collections import Counter
from functools import cached_property

import numpy as np
import pandas as pd

from kernelweave._checks import listing
from kernelweave._data.converters.base import Notation
from kernelweave._data.converters.column import Column
from kernelweave._data.converters.images import Pictures
from kernelweave._data.converters.numerals import Marks, find_marks
from kernelweave._readers.formats.cells import Cells
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import cells_with_marks
from kernelweave._readers.formats.options import TableOptions, quoted
from kernelweave._readers.roles.columns import Columns


class SheetCells(Columns, ABC):
    """The rows below a header, in `grid`. `is_for_model` says that they are a model's new rows."""

    def __init__(self, table: Grid, options: TableOptions, is_for_model: bool) -> None:
        self.has_header = bool(table.header)
        header = [_unquoted(cell) if self.has_header else "" for cell in table.cells[0]]
        if table.separator == " ":
            header[0] = header[0].removeprefix("#")
        super().__init__(table.source, header, table.columns, options)
        self.notes = table.notes
        self.problems = table.problems
        self.grid = table.take(slice(int(self.has_header), None))
        self.is_for_model = is_for_model

    def cells(self, positions: list[int]) -> Cells:
        is_run = (np.diff(positions) == 1).all()
        columns = slice(positions[0], positions[-1] + 1) if is_run else positions
        return self.grid.cells.part(np.s_[:, columns])

    def text(self, position: int) -> list[str]:
        cells = self.grid.cells.part(np.s_[:, position]).texts()
        return list(map(_unquoted, cells)) if "'" in "".join(cells) else cells

    def counts(self, position: int) -> Counter[str]:
        return Counter(self.text(position))

    def varies(self, position: int) -> bool:
        return len(set(self.text(position))) > 1

    def column(self, position: int) -> Column:
        """As its format stores it, or as categories if a flag says so."""
        stored = self.grid.typed.get(self.numbers[position])
        name = self.names[position]
        if position in self.categorical():
            return Column(pd.Series(self.text(position), dtype="category", name=name))
        if stored is not None:
            return Column(stored[self.grid.rows].reset_index(drop=True).rename(name))
        cells = np.array(self.text(position), object)
        if self.grid.cells.values is not None:
            values = self.grid.cells.values[:, position]
            cells[np.isfinite(values)] = values[np.isfinite(values)]
        series = pd.Series(cells, dtype=object, name=name)
        return Column(series, typed=False, separator=self._separator)

    def column_of_text(self, position: int) -> Column:
        """As it is written, whatever its format stores."""
        return Column(pd.Series(self.text(position), dtype=object, name=self.names[position]))

    def column_of_images(self, position: int) -> Column:
        """A relative path starts at the table's folder if a file is there, or else where we are."""

        def found(cell: object) -> object:
            if not isinstance(cell, str):
                return cell
            beside = os.path.join(self.grid.folder, cell)
            return beside if os.path.isfile(beside) or not os.path.isfile(cell) else cell

        is_typed = self.numbers[position] in self.grid.typed
        cells = (self.column if is_typed else self.column_of_text)(position).series.astype(object)
        is_gap = cells.map(Pictures(self.stated.missing).is_gap)
        return Column(cells.mask(is_gap).map(found))

    @property
    def stated(self) -> Notation:
        """What the flags say."""
        options = self.options
        return Notation(tuple(options.missing), options.decimal, options.date_order)

    @property
    def shown(self) -> Notation:
        """What the cells show."""
        return Notation() if self.options.decimal else Notation(decimal=self.marks.decimal)

    @cached_property
    def marks(self) -> Marks:
        aside = self.select_all(self.options.drop) | self.categorical() | self.identifying
        positions = [k for k in range(len(self.names)) if k not in aside]
        cells = cells_with_marks(self.cells(positions)) if positions else ()
        return find_marks(cells, self._separator)

    @property
    def _separator(self) -> str | None:
        """None where a cell such as 1,3 had to be text, whatever else separates the cells."""
        return None if self.grid.quotes_commas else self.grid.separator

    def named(self, positions: list[int]) -> str:
        shown = [self.names[k] if self.header[k] else self.numbers[k] for k in positions]
        unit = "row" if self.grid.transposed else "column"
        return f"{unit}{'s' if len(shown) > 1 else ''} {listing(shown, len(shown))}"

    def place(self, row: int, position: int) -> str:
        return f"{self.grid.place(row)}, {self.named([position])}"

    def flag_for(self, name: str, position: int) -> str:
        """A flag that names a column, as it can be pasted into a shell."""
        column = self.names[position]
        scope = f"{self.options.scope}=" if re.search("=.", column) else ""
        return f"--{name} {quoted(scope + column)}"


def _unquoted(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", cell) if cell.startswith("'") else cell
