"""The lines around a table: comments, titles, footnotes and rows of statistics."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from kernelweave._data.converters.gaps import is_missing
from kernelweave._data.converters.numerals import is_number
from kernelweave._data.leaks.names import names_sample_id
from kernelweave._readers.formats.delimited import COMMENT_MARKS
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.guesses.header import (
    SAMPLED_ROWS,
    Hints,
    count_typical_cells,
    has_numeric_header,
    rough_numbers,
)

_SAMPLED_COLUMNS = 2000
_DESCRIBED_COLUMNS = 50
_MOST_DESCRIBING = 4  # rows
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median):?")
# These could be samples' names, so they count as statistics only below a row of _SUMMARY.
_SPREAD = re.compile(r"(?i)(sd|sem?|cv|n|count|min|max|std|st(d|andard)?\.? ?dev(iation|\.)?):?")


def comment_rows(grid: Grid) -> list[int]:
    """The rows that start with # or !, unless they are the header, or samples with such IDs."""
    firsts = grid.cells[:, 0]
    marked = np.any([np.strings.startswith(firsts, mark) for mark in COMMENT_MARKS], axis=0)
    marked[marked] = [not is_missing(cell) for cell in firsts[marked].tolist()]
    plain = np.flatnonzero(~marked)
    if not marked.any() or len(plain) < 2:
        return []
    width = np.sort(grid.lengths[plain])[len(plain) // 2]

    def is_wide(row: int | np.integer, least: float = width / 2) -> bool:
        filled = int(np.count_nonzero(grid.cells[row]))
        return width - 1 <= grid.lengths[row] <= width and filled > min(least, width - 1)

    start = next(filter(is_wide, plain), plain[0])
    body = plain[plain >= start][:SAMPLED_ROWS]
    rows = np.flatnonzero(marked).tolist()
    above = [row for row in rows if row < start and is_wide(row)]
    kept = [row for row in rows if row > start and grid.lengths[row] == width and is_wide(row, 1)]
    # Next to the header or the end, metadata has words where the samples have values.
    outer = [row for row in kept if not body[:2][-1] < row < plain[-1]]
    if 0 < len(outer) < len(body) / 2:
        alike, unlike = count_typical_cells(grid.take(np.r_[outer, body]))
        is_remark = ((unlike > 0) & (alike == 0))[: len(outer)] | np.strings.startswith(
            firsts[outer], "# "
        )
        kept = np.setdiff1d(kept, np.compress(is_remark, outer)).tolist()
    below = grid.take(body)
    alike, unlike = count_typical_cells(below)
    if alike[0] >= unlike[0] and alike.any() and not has_numeric_header(below):
        kept += ([row for row in above if names_sample_id(firsts[row])] or above[::-1])[:1]
    return np.setdiff1d(np.flatnonzero(marked), kept).tolist()


def footnote_rows(grid: Grid) -> int:
    """How many last rows hold a remark alone, without separators or below an empty row."""
    for row in range(len(grid.cells) - 1, 1, -1):
        cells = grid.cells[row]
        if np.count_nonzero(cells) > 1 or " " not in "".join(cells):
            break
        is_apart = grid.lengths[row] == 1 or grid.rows[row] > grid.rows[row - 1] + 1
        if is_apart and np.count_nonzero(grid.cells[row - 1]) > 1:
            return len(grid.cells) - row
    return 0


def title_rows(grid: Grid) -> int:
    alike, unlike = count_typical_cells(grid)
    cells = grid.cells[:SAMPLED_ROWS, :_SAMPLED_COLUMNS]
    filled = cells != ""
    counts = filled.sum(axis=1)
    width = filled[len(filled) // 2 :].any(axis=0).sum()
    wide = (2 * counts > width) | ((width == 2) & ~filled[:, 0])
    if grid.separator and width == 2:  # R leaves out the name of the column of IDs
        wide[0] |= grid.lengths[0] == 1 and " " not in cells[0, 0] and not unlike[1:2].any()
    is_data = (alike > unlike) & wide
    first = int(is_data.argmax()) if is_data.any() else min(int(wide.argmax()) + 1, len(wide))
    # Details of an export stand apart from the table, above an empty row.
    breaks = np.flatnonzero(np.diff(grid.rows[:first]) > 1) + 1
    start = max((row for row in breaks if wide[row:first].any()), default=0)
    headers = [row for row in range(start, first) if wide[row]]
    if headers:
        # Names of groups of columns stand above the header, and repeat or leave gaps.
        return max(
            headers, key=lambda row: (names_sample_id(cells[row, 0]), len({*cells[row, 1:], ""}))
        )
    if has_numeric_header(grid.take(slice(first, None))):
        return first
    # With no header, a row with few cells is a sample with gaps if they are like those below.
    return next((row for row in range(first) if alike[row] > unlike[row]), first % len(wide))


def known_start(grid: Grid, hints: Hints) -> int | None:
    """The row at which a model's new table starts, if the model can tell.

    That is the row with most of its columns' names. If training had no header, it is the first row
    with all its fields.
    """
    if hints.earlier is not None and not hints.earlier.has_header:
        return int((grid.lengths[:SAMPLED_ROWS] == grid.lengths[:SAMPLED_ROWS].max()).argmax())
    names = [name.casefold() for name in hints.features if not is_number(name)]
    if not names:
        return None
    corner = grid.cells[:SAMPLED_ROWS, :_SAMPLED_COLUMNS]
    cells = pd.Series(corner.ravel().tolist(), dtype=object).str.casefold()
    is_name = cells.isin(names).to_numpy().reshape(corner.shape)
    start = int(is_name.sum(axis=1).argmax())
    across = is_name[start].sum()
    down = is_name.sum(axis=0).max()
    return start if across > down or (across and start == 0) else None


def remark_rows(grid: Grid, hints: Hints) -> list[int]:
    """The comments and footnotes below the start of a model's table. Any other row is a record."""
    if len(grid.columns) == 1:
        return []
    firsts = grid.cells[:, 0]
    marked = np.any([np.strings.startswith(firsts, mark) for mark in COMMENT_MARKS], axis=0)
    is_short = grid.lengths < grid.lengths[0]
    rows = [row for row in np.flatnonzero(marked).tolist() if row and is_short[row]]
    n_footnotes = footnote_rows(grid)
    if n_footnotes and (is_short[-1] or firsts[0] not in hints.features):
        rows += range(len(firsts) - n_footnotes, len(firsts))
    return rows


def describing_rows(
    grid: Grid, positions: list[int], missing: Collection[str]
) -> tuple[list[int], int]:
    """The first rows below a header if they describe the columns, as units do, and one such column.

    In every column of numbers they have words, and in every column of categories words of their
    own. Rows that stand apart at the end are then of that kind too.
    """
    positions = positions[:_DESCRIBED_COLUMNS]
    columns = grid.cells.part(np.s_[: 10 * SAMPLED_ROWS, positions])[:].T.tolist()
    judged = {k: _strangers(cells, missing) for k, cells in zip(positions, columns, strict=True)}
    strangers = {k: found for k, found in judged.items() if found}
    rows: list[int] = []
    for row in range(_MOST_DESCRIBING if strangers else 0):
        verdicts = [found[row] for found in strangers.values() if found[row] is not None]
        if len(verdicts) < 2 or not all(verdicts):
            break
        rows.append(row)
    if not rows:
        return [], 0
    last_block = int(np.flatnonzero(np.diff(grid.rows, prepend=0) > 1)[-1])
    if len(grid.rows) - _MOST_DESCRIBING <= last_block > rows[-1] + 1:
        rows += range(last_block, len(grid.rows))
    return rows, next(k for k, found in strangers.items() if found[0])


def _strangers(cells: list[str], missing: Collection[str]) -> list[bool | None]:
    """Whether each first cell is unlike those below, with None for a gap; [] if none is usual."""
    first = cells[:_MOST_DESCRIBING]
    middle = cells[_MOST_DESCRIBING:-_MOST_DESCRIBING]
    below = [cell for cell in middle if not is_missing(cell, missing)]
    if len(below) < 2 * _MOST_DESCRIBING:
        return []
    if all(map(is_number, below[:SAMPLED_ROWS])):
        return [None if is_missing(cell, missing) else not is_number(cell) for cell in first]
    counts = Counter(cells)
    if sum(counts[cell] == 1 for cell in below) > len(below) / 50:
        return []
    return [None if is_missing(cell, missing) else counts[cell] == 1 for cell in first]


def summary_rows(grid: Grid, hints: Hints) -> list[str]:
    """The names of the rows of statistics below the table, such as Total, from the top.

    Such a name may also be a level or an ID. In training it counts if it stands among cells that
    all differ, or if the row adds up. For a model the row must add up, and the name be no level.
    """
    words: list[str] = []
    found: list[str] = []
    for row in range(len(grid.cells) - 1, 0 if hints.is_for_model else 1, -1):
        column = _statistic_in(grid, row)
        if column is None:
            break
        word = grid.cells.at(row, column)
        words.insert(0, word)
        if not _SUMMARY.fullmatch(word):
            continue
        above = grid.cells[:row, column].tolist()
        is_no_level = len(set(above)) == len(above) or all(map(is_number, filter(None, above)))
        if hints.is_for_model:
            is_summary = word not in hints.levels and _adds_up(grid, row)
        else:
            is_summary = is_no_level or _adds_up(grid, row)
        if is_summary:
            found = words.copy()
    return found


def _statistic_in(grid: Grid, row: int) -> int | None:
    """The column with a statistic's name, if that is the row's only word and no other row's."""
    cells = grid.cells[row].tolist()
    words = [k for k, cell in enumerate(cells) if not (is_number(cell) or is_missing(cell))]
    if len(words) != 1 or len(cells) == 1:
        return None
    word = cells[words[0]]
    is_statistic = _SUMMARY.fullmatch(word) or _SPREAD.fullmatch(word)
    return words[0] if is_statistic and (grid.cells[:, words[0]] == word).sum() == 1 else None


def _adds_up(grid: Grid, row: int) -> bool:
    """Whether most of a row's numbers are the sum, the mean or the median of those above."""
    columns = np.flatnonzero(list(map(is_number, grid.cells[row].tolist())))[:_DESCRIBED_COLUMNS]
    if not len(columns):
        return True
    values = pd.DataFrame(rough_numbers(grid.cells.part(np.s_[: row + 1, columns])))
    values = values.replace(np.inf, np.nan)
    statistics = values[:-1].agg(["sum", "mean", "median"])
    tolerance = 0.02 * values[:-1].std(ddof=0) + 1e-3 * values.iloc[-1].abs()
    matches = (statistics - values.iloc[-1]).abs() <= tolerance
    return bool(matches.mean(axis=1).max() > 0.5)
