"""A table of text cells: its sample IDs, and its columns read as numbers or as words."""

import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import (
    MISSING_TEXT,
    find_decimal,
    is_missing,
    is_number,
    resembles_number,
    to_numbers,
)
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions
from kernelweave._readers.guesses.layout import Hints, counts_up, find_table, is_id_name
from kernelweave._readers.roles.columns import UNNAMED_INDEXES, Columns

FEW_CATEGORIES = 12
_QUOTED_FORMULA = re.compile(r"^'(?=[=+\-@])")


class Sheet(Columns):
    """`has_header` is False if the columns have no names, and `numbered` is as in `Block`."""

    def __init__(self, grid: Grid, options: TableOptions, hints: Hints) -> None:
        grid, self.has_header, notes = find_table(grid, options, hints)
        header = [_unquoted(cell) if self.has_header else "" for cell in grid.cells[0]]
        super().__init__(grid.source, header, grid.columns, options)
        self.notes += notes
        self._first_line = grid.rows[0] + 1 if self.has_header else 1
        self.grid = grid.take(slice(int(self.has_header), None))
        if not len(self.grid.cells):
            raise InputError(f"{self.source} has a header but no samples.")
        self.ids: pd.Index | None = None
        self.numbered = False
        if (position := self._find_ids(hints)) is not None:
            self._keep_ids(position)

    def text(self, position: int) -> list[str]:
        return [_unquoted(cell) for cell in self.grid.cells.part(np.s_[:, position]).texts()]

    def place(self, row: int, position: int) -> str:
        name = self.names[position]
        unit = "row" if self.grid.transposed else "column"
        shown = repr(name) if self.header[position] else self.numbers[position]
        return f"{self.grid.place(row)}, {unit} {shown}"

    def block(self, values: Any, columns: list[str] | None = None) -> Block:
        slots = self.grid.rows - self._first_line
        return Block(self.source, values, self.ids, columns, self.numbered, slots)

    def varies(self, position: int) -> bool:
        return len(set(self.text(position))) > 1

    def counts(self, position: int) -> Counter[str]:
        return Counter(self.text(position))

    def annotation(self, position: int, role: str) -> Block:
        """Labels are numbers if every one is. Otherwise these are words, with None for a gap."""
        stated = role != "labels" or position in self.categorical()
        if stated or any(re.match(r"0\d", cell) for cell in self.text(position)):
            words = self.read_words(position, stated=True)
        elif np.isinf(values := self.read_numbers([position])[:, 0]).any():
            # Classes such as 1, 2 and 2b are words; a few words among many numbers are typos.
            is_quantity = len(np.unique(values)) > FEW_CATEGORIES
            words = self.read_words(position, stated=False, values=values if is_quantity else None)
        else:
            return self.block(values, [self.names[position]])
        return self.block(np.array(words, object), [self.names[position]])

    def read_numbers(self, positions: list[int]) -> Array:
        adjacent = (np.diff(positions) == 1).all()
        columns = slice(positions[0], positions[-1] + 1) if adjacent else positions
        cells = self.grid.cells.part(np.s_[:, columns])
        decimal = self.options.decimal
        if decimal is None:
            decimal, doubt = find_decimal(cells, self.grid.separator)
            if doubt is not None:  # the table's other columns may settle it
                decimal, unsettled = find_decimal(self.grid.cells, self.grid.separator)
                if unsettled is not None:
                    flag = self.options.flag
                    raise InputError(
                        f"{self.place(doubt[0], positions[doubt[1]])}, holds {cells[doubt]!r}, "
                        "whose mark could separate decimals or thousands. Name the decimal mark, "
                        f"with {flag('decimal', 'comma')} or {flag('decimal', 'point')}."
                    )
        return to_numbers(cells, decimal, self.options.missing)

    def read_words(self, position: int, stated: bool, values: Array | None = None) -> list:
        """A column's cells, with None for each spelling of "missing".

        Unless the column is `stated` to hold categories, two spellings of one word are refused.
        So is a word in a column of mostly numbers, if its `values` from `read_numbers` are given.
        """
        counts = self.counts(position)
        gaps = {cell for cell in counts if cell.casefold() in MISSING_TEXT}
        gaps.update(self.options.missing)
        if not any("+" in cell for cell in counts):  # beside "+", a dash is a negative result
            gaps.add("-")
        if not stated:
            known = {cell: count for cell, count in counts.items() if not is_missing(cell)}
            numbers = sum(count for cell, count in known.items() if resembles_number(cell))
            if values is not None and 2 * numbers >= sum(known.values()):
                self.refuse_cell(int(np.isinf(values).argmax()), position)
            words = [cell for cell, _ in counts.most_common() if cell not in gaps]
            self._refuse_respellings(position, words)
        return [None if cell in gaps else cell for cell in self.text(position)]

    def refuse_cell(self, row: int, position: int) -> None:
        cell, name = self.grid.cells[row, position], self.names[position]
        if cell == self.header[position] and self.grid.cells[row, -1] == self.header[-1]:
            raise InputError(
                f"{self.grid.place(row)}, repeats the header, as when tables are pasted together. "
                "Delete it there."
            )
        raise InputError(
            f"{self.place(row, position)}, holds {cell[:60]!r} where a finite number is expected. "
            f"Correct it; or use --missing {cell[:60]!r} if it means no value, --drop {name!r} to "
            f"leave the column out, or --categorical {name!r} if the column holds categories."
        )

    def _refuse_respellings(self, position: int, words: list[str]) -> None:
        usual: dict[str, str] = {}
        for word in words:
            key = " ".join(unicodedata.normalize("NFKC", word).casefold().rstrip(".").split())
            if usual.setdefault(key, word) != word and len(key) > 1:
                raise InputError(
                    f"{self.place(self.text(position).index(word), position)}, holds {word!r}, and "
                    f"other rows hold {usual[key]!r}. Spell them alike, or keep them apart with "
                    f"--categorical {self.names[position]!r}."
                )

    def _guess_ids(self, candidates: list[int], hints: Hints) -> int | None:
        features = {name.casefold() for name in hints.features if self.has_header}
        free = [k for k in candidates if self.names[k].casefold() not in features]
        if len(self.names) == 1 or not free:
            return None
        # pandas and R write the rows' numbers under an empty name, even beside real IDs.
        unnamed_first = free[0] == 0 and self.has_header and self.header[0] in UNNAMED_INDEXES
        named = [k for k in free[unnamed_first:] if is_id_name(self.header[k])]
        named = [k for k in named if k == 0 or not all(map(_is_fraction, self.text(k)[1:3]))]
        middle_row = self.grid.cells[len(self.grid.cells) // 2].tolist()
        textual = [k for k in free if not resembles_number(middle_row[k])]
        found = [k for k in dict.fromkeys(named + textual) if _mostly_distinct(self.text(k))]
        found = [k for k in found if k in named or k == 0 or len(self.grid.cells) > 4]
        known = [k for k in found if hints.ids and any(cell in hints.ids for cell in self.text(k))]
        if unnamed_first and (found or named) and all(map(str.isdigit, self.text(0))):
            self.taken.add(0)
        elif unnamed_first:
            self.numbered = counts_up(self.text(0))
            return 0
        if best := known or found or named:
            return best[0]
        return self._numeric_ids(hints) if free[0] == 0 else None

    def _numeric_ids(self, hints: Hints) -> int | None:
        """A first column of distinct whole numbers holds IDs only if something confirms it."""
        cells = self.text(0)
        if not are_distinct_integers(cells):
            return None
        matches = 2 * sum(cell in hints.ids for cell in cells) > len(cells)
        if matches or self.options.scope in SIDE_FILES or (hints.features and self.has_header):
            return 0
        if self.names[0] in hints.features:
            return None
        raise InputError(
            f"{self.place(0, 0)}, starts a column of distinct whole numbers ({listing(cells, 3)}). "
            f"Use {self.options.flag('id-column', 1)} if they are sample IDs, or "
            f"{self.options.flag('id-column', 'none')} if they are a feature."
        )

    def _keep_ids(self, position: int) -> None:
        self.taken.add(position)
        cells = self.grid.cells
        without_id = np.flatnonzero(cells[:, position] == "").tolist()
        for row in without_id:
            if not all(map(is_missing, cells[row].tolist())):
                raise InputError(
                    f"{self.place(row, position)}, has no sample ID. Give it one or delete the "
                    f"row; for other IDs, use {self.options.flag('id-column', 'COLUMN')}."
                )
        if without_id:
            self.grid = self.grid.take(np.delete(np.arange(len(cells)), without_id))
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


def are_distinct_integers(cells: list[str]) -> bool:
    whole = all(re.fullmatch(r"-?\d+(\.0)?", cell) for cell in cells)
    return whole and len(set(cells)) >= 0.95 * len(cells)


def _mostly_distinct(cells: list[str]) -> bool:
    return len(set(cells)) > 0.8 * len(cells)
