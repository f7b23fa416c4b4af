"""A table of cells: which of its rows are samples, and which column holds their IDs."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.dates import is_date
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import (
    find_decimal,
    is_fraction,
    is_missing,
    resembles_number,
    to_numbers,
)
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions
from kernelweave._readers.guesses.header import Hints, counts_up, is_id_name
from kernelweave._readers.guesses.layout import find_annotations, find_table
from kernelweave._readers.roles.columns import UNNAMED_INDEXES, Columns, Names
from kernelweave._readers.roles.values import Column

_SAMPLED_ROWS, _LONGEST_ID = 1000, 60
_WHOLE = re.compile(r"-?\d+(\.0)?")
_ID_SUFFIX = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$")


class Sheet(Columns):
    """`numbered` is as in `Block`. `possible_ids` also has those of other columns of IDs."""

    def __init__(self, grid: Grid, options: TableOptions, hints: Hints) -> None:
        grid = find_table(grid, options, hints)
        self.has_header = bool(grid.header)
        header = [_unquoted(cell) if self.has_header else "" for cell in grid.cells[0]]
        header[0] = header[0].removeprefix("#" if grid.separator == " " else "")
        super().__init__(grid.source, header, grid.columns, options)
        self.notes, self.problems = grid.notes, grid.problems
        self._first_line = grid.rows[0] + 1 if self.has_header else 1
        self.grid = grid.take(slice(int(self.has_header), None))
        if grid.transposed and len(self.grid.cells):
            self._keep_samples(hints)
        if not len(self.grid.cells):
            raise InputError(f"{self.source} has a header but no samples.")
        self.ids: pd.Index | None = None
        self.date_order: str | None = None  # that of a model, or of the dates read so far
        self.numbered, self.possible_ids = False, set[str]()
        if (position := self._find_ids(hints)) is not None:
            self._keep_ids(position)
        self.notes.append("no IDs" if position is None else f"IDs in {self.named([position])}")
        declared = range(1, grid.metadata[1] + 1) if grid.metadata else range(grid.n_index)
        self._leave_out([k for k in declared if k < len(header)], "metadata or an index", hints)

    def text(self, position: int) -> list[str]:
        cells = self.grid.cells.part(np.s_[:, position]).texts()
        return list(map(_unquoted, cells)) if "'" in "".join(cells) else cells

    def named(self, positions: list[int]) -> str:
        shown = [self.names[k] if self.header[k] else self.numbers[k] for k in positions]
        unit = ("row" if self.grid.transposed else "column") + "s" * (len(shown) > 1)
        return f"{unit} {listing(shown, len(shown))}"

    def place(self, row: int, position: int) -> str:
        return f"{self.grid.place(row)}, {self.named([position])}"

    def block(self, values: Any, columns: list[str] | None = None) -> Block:
        slots = self.grid.rows - self._first_line
        return Block(self.source, values, self.ids, columns, self.numbered, slots)

    def varies(self, position: int) -> bool:
        return len(set(self.text(position))) > 1

    def counts(self, position: int) -> Counter[str]:
        return Counter(self.text(position))

    def annotation(self, position: int, role: str) -> Block:
        self.notes.append(f"{role} in {self.named([position])}")
        column, is_text = Column(self, position), role != "labels" or position in self.categorical()
        values = column.words().to_numpy(object, na_value=None) if is_text else column.labels()
        return self.block(values, [column.name])

    def read_numbers(self, positions: list[int]) -> Array:
        adjacent, grid, flag = (np.diff(positions) == 1).all(), self.grid, self.options.flag
        columns = slice(positions[0], positions[-1] + 1) if adjacent else positions
        cells = grid.cells.part(np.s_[:, columns])
        decimal, doubt = find_decimal(cells, grid.separator)
        if doubt is not None and self.options.decimal is None:  # the other columns may settle it
            decimal, unsettled = find_decimal(grid.cells, grid.separator)
            if unsettled is not None:
                self.problems.append(
                    f"{self.place(doubt[0], positions[doubt[1]])}, holds {cells[doubt]!r}, whose "
                    "mark could separate decimals or thousands. Name the decimal mark, with "
                    f"{flag('decimal', 'comma')} or {flag('decimal', 'point')}."
                )
        return to_numbers(cells, self.options.decimal or decimal, self.options.missing)

    def warn_of_ids(self, features: list[int]) -> None:
        suspects = [k for k in features if _ID_SUFFIX.search(self.header[k])]
        first, is_guessed = features[0], self.options.id_column is None and not self.problems
        is_first = first == 0 or (self.ids is None and first <= len(self.taken))
        if is_guessed and is_first and self._holds_distinct_integers(first):
            suspects.append(first)
        if found := sorted(set(suspects) - self.categorical()):
            warn(
                f"{self.source}: {self.named(found)} may hold IDs, but is used as a feature. To "
                "change that, use --drop, --id-column or --groups."
            )

    def _leave_out(self, positions: list[int], reason: str, hints: Hints) -> None:
        spared = self.taken | {self.position(name) for name in hints.claimed}
        found = [k for k in positions if k not in spared and self.names[k] not in hints.features]
        if found:
            self.taken.update(found)
            self.notes.append(f"left out, as {reason}: {self.named(found)}")

    def _keep_samples(self, hints: Hints) -> None:
        """Where samples are in columns, --drop and --columns may also name the file's columns."""
        across = Names(self.text(0), self.grid.rows)
        annotations = set(np.flatnonzero(find_annotations(self.grid, hints)).tolist())
        samples = set(range(len(across.names))) - annotations
        kept = set(samples)
        for columns in hints.picked if self.options.scope == "data" else ():
            found = set(across.select_or_prefix(columns))
            if found and (found == samples or not self.select_or_prefix(columns)):
                kept, self.reached = found, {columns}
        for columns in self.options.drop:
            found = set(across.select(columns))
            if found and (found <= annotations or not self.select(columns)):
                kept, self.reached = kept - found, self.reached | {columns}
        drop = [columns for columns in self.options.drop if columns not in self.reached]
        self.options = replace(self.options, drop=drop)
        if others := [name for k, name in enumerate(across.names) if k not in kept]:
            self.notes.append(f"left out, as they are no samples: {listing(others, len(others))}")
            self.grid = self.grid.take(np.array(sorted(kept), int))

    def _guess_ids(self, candidates: list[int], hints: Hints) -> int | None:
        features = {name.casefold() for name in hints.features if self.has_header}
        free = [k for k in candidates if self.names[k].casefold() not in features]
        unnamed = [k for k in free[:1] if self.has_header and self.header[k] in UNNAMED_INDEXES]
        # An index that repeats is left out, unless its name says that it should hold IDs.
        index = [k for k in free if k < self.grid.n_index]
        stated = [k for k in index if is_id_name(self.header[k]) and k not in unnamed]
        repeating = [k for k in index if k not in stated and max(self.counts(k).values()) > 1]
        if len(self.names) == 1 or not (free := [k for k in free if k not in repeating]):
            return None
        # pandas and R write the rows' numbers under an empty name, even beside real IDs.
        unnamed_first = free[0] == 0 and 0 in unnamed
        named = [k for k in free[unnamed_first:] if k in index or is_id_name(self.header[k])]
        named = [k for k in named if k == 0 or not any(map(is_fraction, self.grid.cells[:9, k]))]
        glimpse = self.grid.cells[:: len(self.grid.cells) // 3 + 1].T.tolist()
        textual = [k for k in free if any(map(_is_word if k else _may_be_id, glimpse[k]))]
        found = {k: set(self.text(k)) for k in named + textual}
        found = {k: ids for k, ids in found.items() if len(ids) > 0.8 * len(self.grid.cells)}
        found = {k: ids for k, ids in found.items() if k in named or self._reads_as_ids(k, hints)}
        if unnamed_first and (found or named) and all(map(str.isdigit, self.text(0))):
            self._leave_out([0], "row numbers", hints)
        elif unnamed_first:
            self.numbered = counts_up(self.text(0))
            return 0
        if not found:
            return named[0] if named else self._numeric_ids(hints) if free[0] == 0 else None
        best = max(found, key=lambda k: len(found[k] & hints.ids))
        self.possible_ids.update(*found.values())
        others = [k for k in found if k != best and (k in named or found[k] == found[best])]
        self._leave_out([k for k in others if any(map(_is_word, found[k]))], "other IDs", hints)
        return best

    def _reads_as_ids(self, position: int, hints: Hints) -> bool:
        """Whether a column whose cells mostly differ holds IDs, and not numbers, dates or prose."""
        cells = self.text(position)
        if not (words := list(filter(_is_word, cells[:_SAMPLED_ROWS]))):
            return False
        if 2 * sum(cell in hints.ids for cell in cells) > min(len(cells), len(hints.ids) or 1):
            return True
        n_words = np.mean([len(word.split()) for word in words])
        is_no_feature = self.options.scope in SIDE_FILES or (hints.features and self.has_header)
        if position == 0 and (self.grid.transposed or is_no_feature):
            return bool(n_words <= 4)
        if 2 * len(words) <= len(cells[:_SAMPLED_ROWS]) or (position and len(cells) <= 4):
            return False
        if words[0].startswith("[") or (hints.raw and is_date(words[0])):
            return False
        is_key = len(set(cells) - {""}) == len(cells) or (position == 0 and n_words < 1.5)
        # "Patient 7" is an ID, and so is a name in the first column.
        most = 1 + (position == 0) + all(re.search(r"\d", word) for word in words)
        return bool(is_key and n_words < most + 0.2 and np.mean([*map(len, words)]) < _LONGEST_ID)

    def _holds_distinct_integers(self, position: int) -> bool:
        if not all(map(_WHOLE.fullmatch, self.grid.cells[:9, position])):  # saves reading them all
            return False
        cells = self.text(position)
        return all(map(_WHOLE.fullmatch, cells)) and len(set(cells)) >= 0.95 * len(cells)

    def _numeric_ids(self, hints: Hints) -> int | None:
        """A first column of distinct whole numbers holds IDs only if something confirms it."""
        if not self._holds_distinct_integers(0):
            return None
        cells = self.text(0)
        matches = 2 * sum(cell in hints.ids for cell in cells) > len(cells)
        matches |= bool(_ID_SUFFIX.search(self.header[0])) and len(set(cells)) == len(cells)
        if matches or self.options.scope in SIDE_FILES or (hints.features and self.has_header):
            return 0
        if self.names[0] not in hints.features:
            self.problems.append(
                f"{self.place(0, 0)}, starts a column of distinct whole numbers "
                f"({listing(cells, 3)}). Use {self.options.flag('id-column', 1)} if they are "
                f"sample IDs, or {self.options.flag('id-column', 'none')} if they are a feature."
            )
        return None

    def _keep_ids(self, position: int) -> None:
        self.taken.add(position)
        cells, flag = self.grid.cells, self.options.flag("id-column", "COLUMN")
        blank = (ids := pd.Index(self.text(position), dtype=object)) == ""
        if rows := [int(k) for k in np.flatnonzero(blank) if not all(map(is_missing, cells[k]))]:
            self.problems.append(
                f"{self.place(rows[0], position)}, has no sample ID{self.grid.also(rows)}. Give it "
                f"one or delete the row; for other IDs, use {flag}."
            )
        if blank.all():
            raise InputError(f"{self.place(0, position)}, has no sample IDs. Use {flag}.")
        self.grid = self.grid.take(~blank) if blank.any() else self.grid
        self.ids = ids[~blank]
        if rows := np.flatnonzero(self.ids.duplicated()).tolist():
            remedy = "Give each sample one row"
            if 2 * len(rows) >= len(self.ids):
                remedy = "If the table is in long form, pivot it to one row for each sample"
            self.problems.append(
                f"{self.place(rows[0], position)}, repeats the sample ID {self.ids[rows[0]]!r}"
                f"{self.grid.also(rows)}. {remedy}, or use {flag} (or none)."
            )


def _unquoted(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", cell) if cell.startswith("'") else cell


def _may_be_id(cell: str) -> bool:
    return not (is_fraction(cell) or is_missing(cell))


def _is_word(cell: str) -> bool:
    return not (resembles_number(cell) or is_missing(cell))
