"""A table whose header and sample IDs are known, and whose columns can be picked."""

import re
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._checks import listing
from kernelweave._readers.formats.block import Block, distinct_names
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import is_missing, is_number, resembles_number
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions
from kernelweave._readers.guesses.layout import Hints, counts_up, find_table, is_id_name

UNNAMED = "column "
_QUOTED_FORMULA = re.compile(r"^'(?=[=+\-@])")


class Sheet:
    """`spent` holds the columns that are not features: IDs, labels, groups and those dropped."""

    def __init__(self, grid: Grid, options: TableOptions, hints: Hints) -> None:
        self.source, self.options = grid.source, options
        grid, self.named, self.notes = find_table(grid, options, hints)
        self.header = (
            list(map(_unquoted, grid.cells[0])) if self.named else [""] * len(grid.columns)
        )
        self.names = distinct_names(
            [name or f"{UNNAMED}{k}" for name, k in zip(self.header, grid.columns, strict=True)]
        )
        self._first_line = grid.rows[0] + 1 if self.named else 1
        self.grid = grid.take(slice(int(self.named), None))
        if not len(self.grid.cells):
            raise InputError(f"{self.source} has a header but no samples.")
        self.spent: set[int] = set()
        self.ids: pd.Index | None = None
        self.numbered = False
        if (position := self._find_ids(hints)) is not None:
            self._keep_ids(position)

    def text(self, position: int) -> list[str]:
        return [_unquoted(cell) for cell in self.grid.cells.part(np.s_[:, position]).texts()]

    def place(self, row: int, position: int) -> str:
        name = self.names[position]
        unit = "row" if self.grid.transposed else "column"
        own = repr(name) if self.header[position] else self.grid.columns[position]
        return f"{self.grid.place(row)}, {unit} {own}"

    def block(self, values: Any, columns: list[str] | None = None) -> Block:
        slots = self.grid.rows - self._first_line
        return Block(self.source, values, self.ids, columns, self.numbered, slots)

    def position(self, column: str, by_number: bool = True) -> int | None:
        """A column by its name, or by its number: from 1, or from -1 for the last."""
        for fold in (str, str.casefold):
            found = [k for k, name in enumerate(self.names) if fold(name) == fold(column.strip())]
            if len(found) == 1:
                return found[0]
        number = {"first": "1", "last": "-1"}.get(column, column).strip()
        if not by_number or not re.fullmatch(r"-?\d{1,9}", number):
            return None
        if -len(self.names) <= int(number) < 0:
            return len(self.names) + int(number)
        return next(iter(np.flatnonzero(self.grid.columns == int(number)).tolist()), None)

    def select(self, columns: str) -> list[int]:
        """The columns of a name, number, range or pattern, or of a list of them; [] if none."""
        if (position := self.position(columns)) is not None:
            return [position]
        if "," in columns:
            parts = [self.select(part) for part in columns.split(",")]
            return list(dict.fromkeys(k for part in parts for k in part)) if all(parts) else []
        for mark in re.finditer(r"[:-]|\.\.", columns):
            first, last = map(self.position, (columns[: mark.start()], columns[mark.end() :]))
            if first is not None and last is not None:
                return list(range(min(first, last), max(first, last) + 1))
        pattern = columns.strip().casefold()
        return [k for k, name in enumerate(self.names) if fnmatchcase(name.casefold(), pattern)]

    def unspent(self) -> list[int]:
        return [k for k in range(len(self.names)) if k not in self.spent]

    def _find_ids(self, hints: Hints) -> int | None:
        stated = self.options.id_column
        if isinstance(stated, str) and stated.casefold() == "none":
            return None
        if stated is not None and (position := self.position(str(stated))) is not None:
            return position
        claimed = {self.position(name) for name in hints.claimed}
        claimed |= {
            k for own in self.options.drop + self.options.categorical for k in self.select(own)
        }
        if hints.features and self.named:
            features = {name.casefold() for name in hints.features}
            claimed |= {k for k, name in enumerate(self.names) if name.casefold() in features}
        free = [k for k in range(len(self.names)) if k not in claimed]
        if len(self.names) == 1 or not free:
            return None
        # pandas and R write the rows' numbers under an empty name, even beside real IDs.
        unnamed_first = free[0] == 0 and self.named and _is_blank_name(self.header[0])
        named = [k for k in free[unnamed_first:] if is_id_name(self.header[k])]
        named = [k for k in named if k == 0 or not all(map(_is_fraction, self.text(k)[1:3]))]
        probe = self.grid.cells[len(self.grid.cells) // 2].tolist()
        worded = [k for k in free if not resembles_number(probe[k])]
        found = [k for k in dict.fromkeys(named + worded) if _mostly_distinct(self.text(k))]
        found = [k for k in found if k in named or k == 0 or len(self.grid.cells) > 4]
        known = [k for k in found if hints.ids and any(cell in hints.ids for cell in self.text(k))]
        if unnamed_first and (found or named) and all(map(str.isdigit, self.text(0))):
            self.spent.add(0)
        elif unnamed_first:
            self.numbered = counts_up(self.text(0))
            return 0
        if best := known or found or named:
            return best[0]
        return self._whole_numbers_first(hints) if free[0] == 0 else None

    def _whole_numbers_first(self, hints: Hints) -> int | None:
        cells = self.text(0)
        if not counts_like_ids(cells):
            return None
        matches = 2 * sum(cell in hints.ids for cell in cells) > len(cells)
        if matches or self.options.scope in SIDE_FILES or (hints.features and self.named):
            return 0
        if self.names[0] in hints.features:
            return None
        raise InputError(
            f"{self.place(0, 0)}, starts a column of distinct whole numbers ({listing(cells, 3)}). "
            f"Use {self.options.flag('id-column', 1)} if they are sample IDs, or "
            f"{self.options.flag('id-column', 'none')} if they are a feature."
        )

    def _keep_ids(self, position: int) -> None:
        self.spent.add(position)
        cells = self.grid.cells
        nameless = np.flatnonzero(cells[:, position] == "").tolist()
        for row in nameless:
            if not all(map(is_missing, cells[row].tolist())):
                raise InputError(
                    f"{self.place(row, position)}, has no sample ID. Give it one or delete the "
                    f"row; for other IDs, use {self.options.flag('id-column', 'COLUMN')}."
                )
        if nameless:
            self.grid = self.grid.take(np.delete(np.arange(len(cells)), nameless))
        self.ids = pd.Index(self.text(position), dtype=object)
        for row in np.flatnonzero(self.ids.duplicated()).tolist():
            raise InputError(
                f"{self.place(row, position)}, repeats the sample ID {self.ids[row]!r}. Give each "
                f"sample one row, or use {self.options.flag('id-column', 'COLUMN')} (or none)."
            )


def _unquoted(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return _QUOTED_FORMULA.sub("", cell) if cell.startswith("'") else cell


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and re.search(r"[.,]\d*[1-9]", cell) is not None


def counts_like_ids(cells: list[str]) -> bool:
    whole = all(re.fullmatch(r"-?\d+(\.0)?", cell) for cell in cells)
    return whole and len(set(cells)) >= 0.95 * len(cells)


def _is_blank_name(name: str) -> bool:
    return name in ("", "Unnamed: 0", "__index_level_0__")


def _mostly_distinct(cells: list[str]) -> bool:
    return len(set(cells)) > 0.8 * len(cells)
