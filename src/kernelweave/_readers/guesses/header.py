"""Whether a table's first row holds names."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.converters.gaps import is_missing
from kernelweave._data.converters.numbers import Number
from kernelweave._data.converters.numerals import find_marks, is_number
from kernelweave._data.leaks.names import names_sample_id
from kernelweave._data.settled import FileLayout
from kernelweave._readers.formats.cells import Cells
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import cells_with_marks, to_numbers
from kernelweave._readers.formats.options import TableOptions

SAMPLED_ROWS = 80
_SAMPLED_COLUMNS = 200


@dataclass
class Hints:
    """What the other files, the flags or a model lead us to expect of a table."""

    ids: set[str] = field(default_factory=set)
    claimed: Collection[str] = ()  # columns that flags name as labels, groups or splits
    picked: Collection[str] = ()  # what --columns selects, if it names a single view
    raw: bool = False  # whether dates and texts may be features
    is_for_model: bool = False
    features: Collection[str] = ()  # the columns that the model was fitted on
    levels: Collection[str] = ()  # those of its categories
    earlier: FileLayout | None = None  # how its training table lay
    every_record: bool = False  # whether each row is to be predicted

    @cached_property
    def columns(self) -> set[str]:
        return {*self.claimed, *self.features}


def count_typical_cells(grid: Grid) -> tuple[Array, Array]:
    """For each of the first rows, how many cells are like those further down, and how many not."""
    corner = grid.cells[:SAMPLED_ROWS, :_SAMPLED_COLUMNS]
    numeric = np.vectorize(is_number, [bool])(corner)
    known = ~np.vectorize(is_missing, [bool])(corner)
    lower = slice(len(corner) // 2, None)
    informative = 2 * numeric[lower].sum(axis=0) > known[lower].sum(axis=0)
    alike = numeric
    if not informative.any():  # among words, a category recurs and a column's name does not
        columns = grid.cells[: 100 * SAMPLED_ROWS, :_SAMPLED_COLUMNS].T.tolist()
        counts = [Counter(column) for column in columns]
        recurs = [[n[cell] > 1 for n, cell in zip(counts, row, strict=True)] for row in corner]
        alike = np.array(recurs)
        informative = 2 * (alike & known)[lower].sum(axis=0) > known[lower].sum(axis=0)
    return (alike & known)[:, informative].sum(axis=1), (~alike & known)[:, informative].sum(axis=1)


def has_header(grid: Grid, options: TableOptions, hints: Hints) -> bool:
    first = grid.cells[0].tolist()
    if first[0] in hints.ids and not is_number(first[0]):
        return len(first) > 2 and first[1] in hints.ids  # as in a kernel
    if any(cell in hints.columns and not is_number(cell) for cell in first):
        return True
    over_ids = first[0] not in hints.ids and not hints.features and len(first) > 1
    if over_ids and counts_up(first[1:]) and not hints.ids.isdisjoint(grid.cells[1:, 0].tolist()):
        return True  # numbered columns, beside a word that is no sample's ID
    alike, unlike = (count[0] for count in count_typical_cells(grid))
    # An empty corner above whole numbers may be a gap, or stand above IDs as pandas writes them.
    below = grid.cells[1:, 0].tolist() if first[0] == "" else []
    over_numbers = bool(below) and all(map(str.isdigit, below)) and hints.ids.isdisjoint(below)
    is_explained = counts_up(below) or counts_up(first[1:]) or set(below) <= set(first)
    is_header = has_numeric_header(grid)
    is_unclear = over_numbers and not is_explained and not set(first) & set(hints.features)
    if alike <= unlike or (is_header and not is_unclear):
        return len(grid.cells) > 1 or not any(map(is_number, first))
    if unlike or is_header or _first_row_is_unusual(grid) or _names_a_category(grid):
        raise InputError(
            f"{grid.place(0)}, could hold the columns' names or a sample: {listing(first)}. "
            f"Say which, with {options.flag('header', 'yes')} or {options.flag('header', 'no')}."
        )
    return False


def has_numeric_header(grid: Grid) -> bool:
    """Whether the first row is a header although it holds numbers, as pandas writes one."""
    first = grid.cells[0].tolist()
    if len(grid.cells) < 2 or len(set(first)) < len(first):
        return False
    below = grid.cells[1:SAMPLED_ROWS, 0].tolist()
    has_decimals = any("." in cell for cell in below if is_number(cell))
    over_ids = len(set(below)) == len(below) and not has_decimals
    if names_sample_id(first[0]) or (not first[0] and over_ids):
        return True
    numbers = [cell for cell in first if is_number(cell)]
    are_numbered = len(numbers) > 1 and counts_up(numbers)
    return are_numbered and (len(numbers) > 4 or _first_row_is_unusual(grid))


def counts_up(cells: list[str]) -> bool:
    """Whether these count up from 0 or from 1."""
    return any(cells == [str(k + start) for k in range(len(cells))] for start in (0, 1))


def rough_numbers(cells: Cells) -> Array:
    """The values of cells whose table is not yet understood, under their likeliest mark."""
    decimal = find_marks(cells_with_marks(cells), "\t").decimal or "point"
    return to_numbers(cells, Number(decimal=decimal))


def _names_a_category(grid: Grid) -> bool:
    """Whether the first row has a unique word above a column of words that all recur."""
    for column in grid.cells[:, [0, -1]].T.tolist():
        counts = Counter(column)
        lone = [cell for cell, count in counts.items() if count == 1]
        is_word = not (is_number(column[0]) or is_missing(column[0]))
        if is_word and lone == column[:1] and len(column) > 2:
            return True
    return False


def _first_row_is_unusual(grid: Grid) -> bool:
    """Whether the first row's numbers are ordered, or whole, as those of no other row are."""
    cells = grid.cells.part(np.s_[:20, :_SAMPLED_COLUMNS])
    cells = cells.part(np.s_[:, np.vectorize(is_number, [bool])(cells[:]).all(axis=0)])
    corner = cells[:]
    if len(corner) < 3 or corner.shape[1] < 2 or len(set(corner[0].tolist())) < corner.shape[1]:
        return False
    whole = np.strings.isdigit(corner)
    if whole[0].all() and whole[1:].mean() < 0.2:
        return True
    values = np.nan_to_num(rough_numbers(cells), posinf=0)
    ordered = np.abs(np.sign(np.diff(values)).sum(axis=1)) == corner.shape[1] - 1
    even = corner.shape[1] > 2 and np.allclose(np.diff(values[0], 2), 0)
    return bool((even or corner.shape[1] > 7) and ordered[0] and not ordered[1:].any())
