"""Where a table starts and ends, which way it lies, and which of its columns are no samples."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import counted, listing
from kernelweave._data.ids import pair_ids
from kernelweave._readers.formats.block import distinct_names
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import is_fraction, is_number
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions
from kernelweave._readers.guesses import margins
from kernelweave._readers.guesses.header import Hints, count_typical_cells, has_header, is_id_name

_OUTER_COLUMNS = 40  # at either side, where columns of words are looked for
_NUMBERED = re.compile(r"(?i)(?<![a-z]{2})\d|\d(?![a-z]{2})")  # as S01 is, and log2FC is not
_ANNOTATION = re.compile(r"(?i).*[\W_](id|length)|length|start|end|description")


def find_table(grid: Grid, options: TableOptions, hints: Hints) -> Grid:
    """The table without its margins, with samples in rows, and with a note on each guess."""
    top, notes = grid.rows[0], list[str]()
    grid = replace(grid, notes=notes, problems=[])
    if grid.header is None:
        if comments := margins.comment_rows(grid):
            notes.append(f"passed over {counted(len(comments), 'line')} of comments or metadata")
            grid = grid.take(np.delete(np.arange(len(grid.rows)), comments))
        if not options.skip_rows:
            grid = grid.take(slice(margins.title_rows(grid), None))
        if grid.rows[0] > top:
            notes.append(f"the table starts in row {grid.rows[0]}")
        if count := margins.footnote_rows(grid):
            notes.append(f"the rows from {grid.rows[-count]} on are footnotes")
            grid = grid.take(slice(-count))
    grid = _rectangular(grid, options).trimmed()
    declared = "columns" if grid.metadata else None
    if (options.samples_in or declared or _find_samples(grid, options, hints)) == "columns":
        if (last := grid.cells[-1, 0]).casefold() == "total" and last not in hints.columns:
            notes.append(f"the last row, {last!r}, is left out")
            grid = grid.take(slice(-1))
        grid = grid.turned()
        if grid.cells[0, 0] in hints.ids and find_annotations(grid, hints)[-1]:
            grid = grid.take(np.roll(np.arange(len(grid.rows)), 1))  # the features' names come last
        notes.append("samples are in columns")
        corner, *codes = grid.cells[0].tolist()
        are_codes = all(map(str.isdigit, codes)) and len(set(codes)) == len(codes) > 2
        is_no_sample = corner not in hints.ids if hints.ids else {*codes} & {*hints.features}
        if declared or (are_codes and is_no_sample) or _named_as_annotations(grid, hints)[0]:
            grid.header = True  # the features' names, even if they are numbers
    if options.header is not None:
        grid.header = options.header
    elif grid.header is None:
        grid.header = has_header(grid, options, hints)
    if not grid.header:
        notes.append("no header")
    if names := margins.summary_rows(grid.take(slice(int(grid.header), None))):
        rows, are = ("row", "is") if len(names) == 1 else ("rows", "are")
        notes.append(f"the last {rows}, {listing(names, len(names))}, {are} left out")
        grid = grid.take(slice(-len(names)))
    return grid


def find_annotations(grid: Grid, hints: Hints) -> Array:
    """Which rows of a turned table, below its header, describe the features and are no samples."""
    if grid.metadata:
        return np.arange(len(grid.rows)) < grid.metadata[0]
    found, half = _named_as_annotations(grid, hints), _OUTER_COLUMNS
    ends = np.union1d(np.arange(len(found))[:half], np.arange(len(found))[-half:])
    alike, unlike = count_typical_cells(grid.take(ends))
    found[ends] |= (unlike > 2 * alike) & [name not in hints.ids for name in grid.cells[ends, 0]]
    return found


def _named_as_annotations(grid: Grid, hints: Hints) -> Array:
    """By a usual name, or at either end by a name without a number among samples that have one."""
    names = grid.cells[:, 0].tolist()
    unknown = np.array([name not in hints.ids and not is_number(name) for name in names])
    usual = np.array([_ANNOTATION.fullmatch(name) is not None for name in names])
    odd = usual | [_NUMBERED.search(name) is None for name in names]
    at_ends = np.logical_and.accumulate(odd) | np.logical_and.accumulate(odd[::-1])[::-1]
    return unknown & (usual | (at_ends & np.array_equal(odd, at_ends) & ((~odd).sum() > 2)))


def _rectangular(grid: Grid, options: TableOptions) -> Grid:
    """Set aside, as problems, the rows whose fields may have slipped out of their columns."""
    lengths = grid.lengths
    if (lengths == lengths[0]).all():
        return grid
    usual = Counter(lengths[1:].tolist()).most_common(1)[0][0]
    if lengths[0] == usual - 1 and _has_row_names(grid, usual):
        numbers, lengths = grid.cells.numbers.copy(), np.r_[usual, lengths[1:]]
        numbers[0] = np.roll(numbers[0], 1)
        grid = replace(grid, cells=replace(grid.cells, numbers=numbers), lengths=lengths)
    width = min(lengths[0], usual if (grid.cells[0, usual:] == "").all() else lengths[0])
    uneven = (grid.cells[:, width:] != "").any(axis=1) | ((lengths < width) & (lengths > 1))
    if not (rows := np.flatnonzero(uneven).tolist()):
        return grid
    grid.problems.append(
        f"{grid.place(rows[0])}, has {lengths[rows[0]]} fields, where line {grid.rows[0]} has "
        f"{lengths[0]}{grid.also(rows)}. Mend that; or pass over a title with "
        f"{options.flag('skip-rows', 'N')}; or name the separator with "
        f"{options.flag('separator', 'CHARACTER')}."
    )
    if uneven.mean() > 0.25:  # the rest would be misread
        raise InputError(grid.problems[-1])
    return grid.take(~uneven)


def _has_row_names(grid: Grid, width: int) -> bool:
    """Whether a header that is one name short is R's, which has none above the rows' names."""
    if not grid.cells[0, 0] or (grid.cells[1:, width - 1] == "").all():
        return False
    names, ids = grid.cells[1:, :2].T.tolist()
    precede_ids = names == ids or (all(map(str.isdigit, names)) and not any(map(is_fraction, ids)))
    return precede_ids or not is_id_name(grid.cells[0, 0])


def _find_samples(grid: Grid, options: TableOptions, hints: Hints) -> str:
    if not (hints.ids or hints.columns or options.scope in SIDE_FILES):
        return "rows"
    top, left, right = (grid.cells.part(edge).texts() for edge in (0, np.s_[:, 0], np.s_[:, -1]))
    ids, names = ({name.casefold() for name in known} for known in (hints.ids, hints.columns))
    across, down = _overlap(top[1:], ids), max(_overlap(edge[1:], ids) for edge in (left, right))
    if hints.ids and not (across or down):
        across, down = (_loose_overlap(edge[1:], hints.ids) for edge in (top, left))
    if across or down:  # a kernel has IDs on both sides
        return "columns" if across > down and down < 0.5 else "rows"
    if (along := _overlap(top[1:], names)) != (beside := _overlap(distinct_names(left[1:]), names)):
        is_kernel = _loose_overlap(top[1:], set(hints.features)) if beside > along else 0
        return "columns" if beside > along and not is_kernel else "rows"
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


def _loose_overlap(edge: list[str], known: set[str]) -> bool:
    """Whether most of an edge spells known IDs in another way. Small numbers do so by chance."""
    pairs = pair_ids([cell for cell in edge if not is_number(cell)], known)
    found = {name for _, name in pairs if not name.isdecimal() or float(name) > len(edge)}
    return 2 * len(found) > max(min(len(edge), len(known)), 2)
