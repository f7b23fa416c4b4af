"""A table of cells: which of its rows are samples, and which column holds their IDs."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing, warn
from kernelweave._data.converters.gaps import is_missing
from kernelweave._data.converters.images import look_like_images
from kernelweave._data.converters.numerals import is_fraction, resembles_number
from kernelweave._data.converters.words import count_words
from kernelweave._data.converters.written_dates import is_date
from kernelweave._data.leaks.identifiers import are_codes
from kernelweave._data.leaks.names import names_any_id, names_sample_id, names_time
from kernelweave._data.settled import FileLayout
from kernelweave._readers.formats.block import Block
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions
from kernelweave._readers.guesses.header import Hints, counts_up
from kernelweave._readers.guesses.layout import find_annotations, find_table
from kernelweave._readers.guesses.margins import describing_rows
from kernelweave._readers.roles.cells import SheetCells
from kernelweave._readers.roles.columns import UNNAMED_INDEXES, Names
from kernelweave._readers.roles.values import read_labels, read_times, read_words

_SAMPLED_ROWS = 1000
_WHOLE = re.compile(r"-?\d+(\.0)?")
_NAME = re.compile(r"[\w .,'’&/-]{1,40}")
_CONTENT = re.compile(r"(?i)title|text|smiles|seq|peptide|review|comment|note|descri|headline|word")
# HTSeq and STAR list the reads that they could not assign among the genes.
_UNASSIGNED = re.compile(
    r"__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)


class Sheet(SheetCells):
    """`numbered` is as in `Block`. `possible_ids` also has those of other columns of IDs."""

    def __init__(self, grid: Grid, options: TableOptions, hints: Hints) -> None:
        table = find_table(grid, options, hints)
        super().__init__(table, options, is_for_model=hints.is_for_model)
        self.earlier = hints.earlier
        self._first_line = table.rows[0] + 1 if self.has_header else 1
        if table.transposed and len(self.grid.cells):
            self._keep_samples(hints)
        if not (len(self.grid.cells) or (hints.every_record and grid.blanks)):
            raise InputError(f"{self.source} has a header but no samples.")
        self.ids: pd.Index | None = None
        self.numbered = False
        self.possible_ids: set[str] = set()
        self.lies_as_before = self._number_as_before(hints)
        position = self._find_ids(hints) if len(self.grid.cells) else None
        if position is not None:
            self._keep_ids(position, hints)
        elif hints.every_record and not table.transposed:
            self._restore_empty_records(grid)
        if not len(self.grid.cells):
            raise InputError(f"{self.source} has a header but no samples.")
        self.notes.append("no IDs" if position is None else f"IDs in {self.named([position])}")
        if position is not None and not hints.is_for_model and self._ids_name_images():
            self.notes.append(f"{self.flag_for('images', position)} would read them as images")
        declared = range(1, table.metadata[1] + 1) if table.metadata else range(table.n_index)
        self._leave_out([k for k in declared if k < len(self.names)], "metadata or an index", hints)
        unassigned = [k for k, name in enumerate(self.names) if _UNASSIGNED.fullmatch(name)]
        self._leave_out(unassigned, "counts of unassigned reads", hints)
        if self.has_header and not (table.transposed or hints.is_for_model):
            self._refuse_describing_rows()

    def block(self, values: Array | pd.DataFrame, columns: list[str] | None = None) -> Block:
        slots = self.grid.rows - self._first_line
        return Block(self.source, values, self.ids, columns, self.numbered, slots, notes=self.notes)

    def annotation(self, position: int, role: str) -> Block:
        self.notes.append(f"{role} in {self.named([position])}")
        values = {"labels": read_labels, "order": read_times}.get(role, read_words)(self, position)
        block = self.block(values, [self.names[position]])
        gaps = (
            np.compress(pd.isna(values), self.text(position)).tolist() if role == "labels" else ()
        )
        block.gap_spellings = sorted(set(gaps) - {"", *self.options.missing})
        return block

    def file_layout(self) -> FileLayout:
        """How this table lies, once its columns have their roles."""
        ids = [self.names[position] for position in self.identifying]
        return FileLayout(
            self.options.scope,
            notation=self.stated.over(self.shown),
            separator=self.grid.separator,
            has_header=self.has_header,
            samples_in="columns" if self.grid.transposed else "rows",
            id_column=ids[0] if ids else None,
            passed_over=tuple(self.names[k] for k in sorted(self.taken - self.identifying)),
            width=int(self.numbers[-1]),
            label_numbers=tuple(int(self.numbers[k]) for k in sorted(self.annotating)),
        )

    def _ids_name_images(self) -> bool:
        is_view = self.options.scope not in SIDE_FILES
        return is_view and look_like_images(pd.Series(self.ids, dtype=object))

    def _leave_out(self, positions: list[int], reason: str, hints: Hints) -> None:
        spared = self.taken | {self.position(name) for name in hints.claimed}
        found = [k for k in positions if k not in spared and self.names[k] not in hints.features]
        found = [k for k in found if k not in self.select_all(self.options.keep)]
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
                kept = found
                self.reached = {columns}
        for columns in self.options.drop:
            found = set(across.select(columns))
            if found and (found <= annotations or not self.select(columns)):
                kept -= found
                self.reached.add(columns)
        drop = [columns for columns in self.options.drop if columns not in self.reached]
        self.options = replace(self.options, drop=drop)
        others = [name for k, name in enumerate(across.names) if k not in kept]
        if others:
            self.notes.append(f"left out, as they are no samples: {listing(others, len(others))}")
            self.grid = self.grid.take(np.array(sorted(kept), int))

    def _number_as_before(self, hints: Hints) -> bool:
        """Give a table without a header the training file's columns, with or without labels."""
        earlier = hints.earlier
        if earlier is None or earlier.has_header or self.has_header:
            return False
        numbers = np.arange(1, earlier.width + 1)
        if self.numbers[-1] != earlier.width:
            numbers = np.setdiff1d(numbers, earlier.label_numbers)
        if self.numbers[-1] != len(numbers):
            return False
        names = Names(self.header, numbers[self.numbers - 1]).names
        flagged = self.select_all([*self.options.drop, *hints.claimed])
        if self.options.id_column is not None:
            flagged |= self.select_all([str(self.options.id_column)])
        if any(names[position] in hints.features for position in flagged):
            return False
        self.names = names
        return True

    def _restore_empty_records(self, whole: Grid) -> None:
        """Without IDs, a row of empty cells is a record, as is a blank line in one column."""
        last = self.grid.rows[-1] if len(self.grid.rows) else self._first_line - 1
        has_footer = whole.rows[-1] > last
        is_narrow = len(self.names) == 1
        records = [
            number
            for number, n_fields in whole.blanks.items()
            if number >= self._first_line and (number < last or not has_footer)
            if n_fields > 1 or (is_narrow and (n_fields or number < last))
        ]
        self.grid = self.grid.with_empty_rows(records)

    def _refuse_describing_rows(self) -> None:
        aside = self.taken | self.categorical() | self.select_all(self.options.drop)
        positions = [k for k in range(len(self.names)) if k not in aside]
        rows, position = describing_rows(self.grid, positions, self.options.missing)
        if rows:
            raise InputError(
                f"{self.place(rows[0], position)}, holds {self.text(position)[rows[0]]!r}. "
                f"The rows that start with {listing(self.grid.cells[rows, 0].tolist(), 10)} seem "
                f"to describe the columns, and are no samples: delete {self.grid.lines(rows)}."
            )

    def _guess_ids(self, candidates: list[int], hints: Hints) -> int | None:
        earlier = hints.earlier
        if earlier is not None:
            as_before = [k for k in candidates if self.names[k] == earlier.id_column]
            if self.lies_as_before or (as_before and self.has_header):
                return next(iter(as_before), None)
        known = {*hints.features, *(earlier.passed_over if earlier else ())}
        known = {name.casefold() for name in known if self.has_header}
        free = [k for k in candidates if self.names[k].casefold() not in known]
        unnamed = [k for k in free[:1] if self.has_header and self.header[k] in UNNAMED_INDEXES]
        # An index that repeats is left out, unless its name says that it should hold IDs.
        index = [k for k in free if k < self.grid.n_index]
        stated = [k for k in index if names_sample_id(self.header[k]) and k not in unnamed]
        repeating = [k for k in index if k not in stated and max(self.counts(k).values()) > 1]
        free = [k for k in free if k not in repeating]
        if len(self.names) == 1 or not free:
            return None
        # pandas and R write the rows' numbers under an empty name, even beside real IDs.
        unnamed_first = 0 in unnamed and free[0] == 0
        named = [k for k in free if k in index or names_sample_id(self.header[k])]
        named = [k for k in named if not (k == 0 and unnamed_first)]
        named = [k for k in named if k == 0 or not any(map(is_fraction, self.grid.cells[:9, k]))]
        found = self._distinct_columns(named, free, hints)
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

    def _distinct_columns(
        self, named: list[int], free: list[int], hints: Hints
    ) -> dict[int, set[str]]:
        """The cells of each column that may hold IDs, by its name or by the look of them."""
        n_rows = len(self.grid.cells)
        glimpse = self.grid.cells[:: n_rows // 3 + 1].T.tolist()
        textual = [k for k in free if any(map(_is_word if k else _may_be_id, glimpse[k]))]
        cells = {k: set(self.text(k)) for k in named + textual}
        distinct = [k for k in cells if len(cells[k]) > 0.8 * n_rows]
        return {k: cells[k] for k in distinct if k in named or self._reads_as_ids(k, hints)}

    def _reads_as_ids(self, position: int, hints: Hints) -> bool:
        """Whether a column whose cells mostly differ holds IDs, and not numbers, dates or text."""
        cells = self.text(position)
        words = list(filter(_is_word, cells[:_SAMPLED_ROWS]))
        if not words:
            return False
        if 2 * sum(cell in hints.ids for cell in cells) > min(len(cells), len(hints.ids) or 1):
            return True
        n_words = np.mean(list(map(count_words, words)))
        if position == 0 and (self.grid.transposed or self._first_is_no_feature(hints)):
            return bool(n_words <= 4)
        if 2 * len(words) <= len(cells[:_SAMPLED_ROWS]) or (position and len(cells) <= 4):
            return False
        if hints.raw and is_date(words[0]):
            return False
        is_key = len(set(cells) - {""}) == len(cells) or (position == 0 and n_words < 1.5)
        # The first column may hold names. Elsewhere only codes count.
        are_names = position == 0 and n_words < 2.2 and all(map(_NAME.fullmatch, words))
        is_content = _CONTENT.search(self.header[position]) is not None
        return bool(is_key and not is_content and (are_names or are_codes(words)))

    def _first_is_no_feature(self, hints: Hints) -> bool:
        return self.options.scope in SIDE_FILES or bool(hints.features and self.has_header)

    def _numeric_ids(self, hints: Hints) -> int | None:
        """A first column of distinct whole numbers holds IDs only if something confirms it."""
        if not all(map(_WHOLE.fullmatch, self.grid.cells[:9, 0])):  # saves reading them all
            return None
        cells = self.text(0)
        if not all(map(_WHOLE.fullmatch, cells)) or len(set(cells)) < 0.95 * len(cells):
            return None
        is_shared = 2 * sum(cell in hints.ids for cell in cells) > len(cells)
        is_named = names_any_id(self.header[0]) and len(set(cells)) == len(cells)
        if is_shared or is_named or self._first_is_no_feature(hints):
            return 0
        if self.names[0] in hints.features or names_time(self.header[0]):
            return None
        if counts_up(cells) and len(cells) >= 10:
            warn(f"{self.source}: {self.named([0])} only counts the rows, so it is no feature.")
            self.numbered = True
            return 0
        self.problems.append(
            f"{self.place(0, 0)}, starts a column of distinct whole numbers ({listing(cells, 3)}). "
            f"Use {self.options.flag('id-column', 1)} if they are sample IDs, or "
            f"{self.options.flag('id-column', 'none')} if they are a feature."
        )
        return None

    def _keep_ids(self, position: int, hints: Hints) -> None:
        self.taken.add(position)
        self.identifying.add(position)
        ids = pd.Index(self.text(position), dtype=object)
        lacking = np.flatnonzero(ids == "").tolist()
        rows = [row for row in lacking if not all(map(is_missing, self.grid.cells[row]))]
        if len(rows) < len(lacking):  # a row with neither an ID nor a value is no sample
            kept = np.setdiff1d(np.arange(len(ids)), np.setdiff1d(lacking, rows))
            self.grid = self.grid.take(kept)
            ids = ids[kept]
            rows = np.flatnonzero(ids == "").tolist()
        if hints.every_record:  # which needs no ID of its own
            self.ids = pd.Index([name or str(k) for k, name in enumerate(ids, 1)], dtype=object)
            return
        flag = self.options.flag("id-column", "COLUMN")
        if rows:
            self.problems.append(
                f"{self.place(rows[0], position)}, has no sample ID{self.grid.also(rows)}. Give it "
                f"one or delete the row; for other IDs, use {flag}."
            )
        if len(rows) == len(ids):
            raise InputError(f"{self.source}, {self.named([position])}, has no IDs. Use {flag}.")
        self.ids = ids
        rows = np.flatnonzero(ids.duplicated() & (ids != "")).tolist()
        if rows:
            remedy = "Give each sample one row"
            if 2 * len(rows) >= len(self.ids):
                remedy = "If the table is in long form, pivot it to one row for each sample"
            self.problems.append(
                f"{self.place(rows[0], position)}, repeats the sample ID {self.ids[rows[0]]!r}"
                f"{self.grid.also(rows)}. {remedy}, or use {flag} (or none)."
            )


def _may_be_id(cell: str) -> bool:
    return not (is_fraction(cell) or is_missing(cell))


def _is_word(cell: str) -> bool:
    """A code such as 12a is a word here, though it could be an amount."""
    is_numeric = resembles_number(cell) and not re.search(r"\d[a-zA-Z]+$", cell)
    return not (is_numeric or is_missing(cell))
