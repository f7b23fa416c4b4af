"""Where a table starts and ends, which way it lies, and whether its first row holds names."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import find_decimal, is_missing, is_number, to_numbers
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions

_SAMPLED_ROWS, _SAMPLED_COLUMNS = 80, 200
_ID_NAME = re.compile(
    r"(sample|specimen|subject|patient|case|cell|participant|obs)?(id|identifier|barcode)s?"
    r"|samples?(name|no|number)?|rownames?|index|unnamed0|indexlevel0"
)
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median):?")
# These could be samples' names, so they count as statistics only below a row of _SUMMARY.
_SPREAD = re.compile(r"(?i)(sd|sem?|cv|n|count|min|max|std|st(d|andard)?\.? ?dev(iation|\.)?):?")


@dataclass
class Hints:
    """What the other files, the flags or a model lead us to expect of a table."""

    ids: set[str] = field(default_factory=set)
    claimed: Collection[str] = ()  # columns that flags name as labels, groups or splits
    features: Collection[str] = ()  # the columns that a model was fitted on

    @cached_property
    def columns(self) -> set[str]:
        return {*self.claimed, *self.features}


def is_id_name(name: str) -> bool:
    return _ID_NAME.fullmatch(re.sub(r"[\W_]", "", name.casefold())) is not None


def find_table(grid: Grid, options: TableOptions, hints: Hints) -> tuple[Grid, bool, list[str]]:
    """The table without title or totals, with samples in rows.

    Also returns whether its first row is a header, and a note on each guess for the summary.
    """
    has_header, top, notes = grid.header, grid.rows[0], []
    if has_header is None and not options.skip_rows:
        grid = grid.take(slice(_title_rows(grid), None))
    if grid.rows[0] > top:
        notes.append(f"the table starts in row {grid.rows[0]}")
    grid = _rectangular(grid, options).trimmed()
    if (options.samples_in or _find_samples(grid, options, hints)) == "columns":
        grid, has_header = _without_descriptions(grid.turned(), hints), None
        notes.append("samples are in columns")
    if options.header is not None:
        has_header = options.header
    elif has_header is None:
        has_header = _has_header(grid, options, hints)
    if not has_header:
        notes.append("no header")
    if names := _summary_rows(grid.take(slice(int(has_header), None))):
        rows, are = ("row", "is") if len(names) == 1 else ("rows", "are")
        notes.append(f"the last {rows}, {listing(names)}, {are} left out")
        grid = grid.take(slice(-len(names)))
    return grid, has_header, notes


def _without_descriptions(grid: Grid, hints: Hints) -> Grid:
    """Between the features' names and the first sample there may be more about each feature."""
    names, first = grid.cells[:, 0].tolist(), 1
    while first < len(names) - 1 and names[0] not in hints.ids and names[first] not in hints.ids:
        cells = grid.cells[first, 1:_SAMPLED_COLUMNS].tolist()
        if any(map(is_number, cells)) and not re.search(r"(?i)[\W_]id$", names[first]):
            break
        first += 1
    return grid.take(np.r_[0, first : len(names)])


def _count_typical_cells(grid: Grid) -> tuple[Array, Array]:
    """For each of the first rows, how many cells are like those further down, and how many not."""
    corner = grid.cells[:_SAMPLED_ROWS, :_SAMPLED_COLUMNS]
    numeric = np.vectorize(is_number, [bool])(corner)
    known = ~np.vectorize(is_missing, [bool])(corner)
    lower = slice(len(corner) // 2, None)
    informative = 2 * numeric[lower].sum(axis=0) > known[lower].sum(axis=0)
    alike = numeric
    if not informative.any():  # among words, a category recurs and a column's name does not
        columns = grid.cells[:, :_SAMPLED_COLUMNS].T.tolist()
        counts = [Counter(column) for column in columns]
        recurs = [[n[cell] > 1 for n, cell in zip(counts, row, strict=True)] for row in corner]
        alike = np.array(recurs)
        informative = 2 * (alike & known)[lower].sum(axis=0) > known[lower].sum(axis=0)
    return (alike & known)[:, informative].sum(axis=1), (~alike & known)[:, informative].sum(axis=1)


def _title_rows(grid: Grid) -> int:
    alike, unlike = _count_typical_cells(grid)
    filled = grid.cells.part(np.s_[:_SAMPLED_ROWS]).filled()
    counts, width = filled.sum(axis=1), filled[len(filled) // 2 :].any(axis=0).sum()
    wide = (2 * counts > width) | ((width == 2) & ~filled[:, 0])
    if grid.separator and width == 2:  # R leaves out the name of the column of IDs
        wide[0] |= grid.lengths[0] == 1 and " " not in grid.cells[0, 0] and not unlike[1:2].any()
    is_data = (alike > unlike) & wide
    first = int(is_data.argmax()) if is_data.any() else min(int(wide.argmax()) + 1, len(wide))
    # Details of an export stand apart from the table, above an empty row.
    breaks = np.flatnonzero(np.diff(grid.rows[:first]) > 1) + 1
    start = max((row for row in breaks if wide[row:first].any()), default=0)
    headers = [row for row in range(start, first) if wide[row]]
    if headers:
        return max(headers, key=lambda row: (is_id_name(grid.cells[row, 0]), filled[row, 1:].sum()))
    if _has_numeric_header(grid.take(slice(first, None))):
        return first
    # With no header, a row with few cells is a sample with gaps if they are like those below.
    return next((row for row in range(first) if alike[row] > unlike[row]), first % len(wide))


def _rectangular(grid: Grid, options: TableOptions) -> Grid:
    """Refuse rows whose fields may have slipped out of their columns."""
    lengths = grid.lengths
    if (lengths == lengths[0]).all():
        return grid
    usual = Counter(lengths[1:].tolist()).most_common(1)[0][0]
    one_short = lengths[0] == usual - 1 and (grid.cells[1:, usual - 1] != "").any()
    if one_short and grid.cells[0, 0] and not is_id_name(grid.cells[0, 0]):  # R's header
        lengths = np.r_[usual, lengths[1:]]
        grid = replace(grid, cells=grid.cells.with_first_row_shifted(), lengths=lengths)
    width = min(lengths[0], usual if (grid.cells[0, usual:] == "").all() else lengths[0])
    long = grid.cells.part(np.s_[:, width:]).filled().any(axis=1)
    for row in np.flatnonzero(long | ((lengths < width) & (lengths > 1))).tolist():
        raise InputError(
            f"{grid.place(row)}, has {lengths[row]} fields, where line {grid.rows[0]} has "
            f"{lengths[0]}. Mend that line; or pass over a title with "
            f"{options.flag('skip-rows', 'N')}; or name the separator with "
            f"{options.flag('separator', 'CHARACTER')}."
        )
    return grid


def _find_samples(grid: Grid, options: TableOptions, hints: Hints) -> str:
    top, left = grid.cells[0].tolist(), grid.cells[:, 0].tolist()
    ids, names = ({name.casefold() for name in known} for known in (hints.ids, hints.columns))
    across = _overlap(top[1:], ids)
    down = max(_overlap(edge[1:], ids) for edge in (left, grid.cells[:, -1].tolist()))
    if across or down:  # a kernel has IDs on both sides
        return "columns" if across > down and down < 0.5 else "rows"
    if (along := _overlap(top[1:], names)) != (beside := _overlap(left[1:], names)):
        return "columns" if beside > along else "rows"
    wanted = {name.casefold() for name in hints.columns if not is_number(name)}
    if any(cell.casefold() in wanted for cell in top):
        return "rows"
    is_strip = options.scope in SIDE_FILES and len(left) <= 2 and len(top) > 3
    return "columns" if is_strip else "rows"


def _overlap(edge: list[str], known: set[str]) -> float:
    """How well a first row or column matches known names; 0 if it could be chance."""
    cells = {cell.casefold() for cell in edge}
    shared = cells & known
    is_weak = len(cells) < len(edge) or 2 * len(shared) < len(cells)
    if is_weak and all(map(is_number, shared)):
        return 0
    return len(shared) / max(len(cells | known), 1)


def _has_header(grid: Grid, options: TableOptions, hints: Hints) -> bool:
    first = grid.cells[0].tolist()
    if first[0] in hints.ids and not is_number(first[0]):
        return len(first) > 2 and first[1] in hints.ids  # as in a kernel
    if any(cell in hints.columns and not is_number(cell) for cell in first):
        return True
    over_ids = first[0] not in hints.ids and not hints.features and len(first) > 1
    if over_ids and counts_up(first[1:]) and not hints.ids.isdisjoint(grid.cells[1:, 0].tolist()):
        return True  # numbered columns, beside a word that is no sample's ID
    alike, unlike = (count[0] for count in _count_typical_cells(grid))
    if alike <= unlike or _has_numeric_header(grid):
        return len(grid.cells) > 1 or not any(map(is_number, first))
    if unlike or _first_row_is_unusual(grid) or _names_a_category(grid):
        raise InputError(
            f"{grid.place(0)}, could hold the columns' names or a sample: {listing(first)}. "
            f"Say which, with {options.flag('header', 'yes')} or {options.flag('header', 'no')}."
        )
    return False


def _has_numeric_header(grid: Grid) -> bool:
    """Whether the first row is a header although it holds numbers, as pandas writes one."""
    if len(grid.cells) < 2 or len(set(first := grid.cells[0].tolist())) < len(first):
        return False
    below = grid.cells[1:_SAMPLED_ROWS, 0].tolist()
    has_decimals = any("." in cell for cell in below if is_number(cell))
    over_ids = len(set(below)) == len(below) and not has_decimals
    if is_id_name(first[0]) or (not first[0] and over_ids):
        return True
    numbers = [cell for cell in first if is_number(cell)]
    are_numbered = len(numbers) > 1 and counts_up(numbers)
    return are_numbered and (len(numbers) > 4 or _first_row_is_unusual(grid))


def counts_up(cells: list[str]) -> bool:
    """Whether these count up from 0 or from 1."""
    return any(cells == [str(k + start) for k in range(len(cells))] for start in (0, 1))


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
    values = np.nan_to_num(to_numbers(cells, find_decimal(cells, None)[0], ()), posinf=0)
    ordered = np.abs(np.sign(np.diff(values)).sum(axis=1)) == corner.shape[1] - 1
    even = corner.shape[1] > 2 and np.allclose(np.diff(values[0], 2), 0)
    return bool((even or corner.shape[1] > 7) and ordered[0] and not ordered[1:].any())


def _summary_rows(grid: Grid) -> list[str]:
    """The names of the rows of statistics below the table, such as Total, from the top."""
    words: list[str] = []
    found: list[str] = []
    for row in range(len(grid.cells) - 1, 1, -1):
        words.insert(0, _statistic_in(grid, row))
        if _SUMMARY.fullmatch(words[0]):
            found = words.copy()
        elif not _SPREAD.fullmatch(words[0]):
            break
    return found


def _statistic_in(grid: Grid, row: int) -> str:
    """The name of a statistic, if it is the row's only word and no other row has it there."""
    cells = grid.cells.part(row).texts()
    words = [k for k, cell in enumerate(cells) if not (is_number(cell) or is_missing(cell))]
    if len(words) != 1 or len(cells) == 1:
        return ""
    word = cells[words[0]]
    is_summary = _SUMMARY.fullmatch(word) or _SPREAD.fullmatch(word)
    return word if is_summary and (grid.cells[:, words[0]] == word).sum() == 1 else ""
