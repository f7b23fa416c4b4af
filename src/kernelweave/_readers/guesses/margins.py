"""The lines around a table: comments, titles, footnotes and rows of statistics."""

import re

import numpy as np

from kernelweave._readers.formats.delimited import COMMENT_MARKS
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import is_missing, is_number
from kernelweave._readers.guesses.header import (
    SAMPLED_ROWS,
    count_typical_cells,
    has_numeric_header,
    is_id_name,
)

_SAMPLED_COLUMNS = 2000
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median):?")
# These could be samples' names, so they count as statistics only below a row of _SUMMARY.
_SPREAD = re.compile(r"(?i)(sd|sem?|cv|n|count|min|max|std|st(d|andard)?\.? ?dev(iation|\.)?):?")


def comment_rows(grid: Grid) -> list[int]:
    """The rows that start with # or !, unless they are the header, or samples with such IDs."""
    firsts = grid.cells[:, 0]
    marked = np.any([np.strings.startswith(firsts, mark) for mark in COMMENT_MARKS], axis=0)
    marked[marked] = [not is_missing(cell) for cell in firsts[marked].tolist()]
    if not marked.any() or len(plain := np.flatnonzero(~marked)) < 2:
        return []
    width = np.sort(grid.lengths[plain])[len(plain) // 2]

    def is_wide(row: int | np.integer, least: float = width / 2) -> bool:
        filled = int(np.count_nonzero(grid.cells[row]))
        return width - 1 <= grid.lengths[row] <= width and filled > min(least, width - 1)

    start = next(filter(is_wide, plain), plain[0])
    body, rows = plain[plain >= start][:SAMPLED_ROWS], np.flatnonzero(marked).tolist()
    above = [row for row in rows if row < start and is_wide(row)]
    kept = [row for row in rows if row > start and grid.lengths[row] == width and is_wide(row, 1)]
    # Next to the header or the end, metadata has words where the samples have values.
    outer = [row for row in kept if not body[:2][-1] < row < plain[-1]]
    if 0 < len(outer) < len(body) / 2:
        alike, unlike = (
            n[: len(outer)] for n in count_typical_cells(grid.take(np.r_[outer, body]))
        )
        is_remark = ((unlike > 0) & (alike == 0)) | np.strings.startswith(firsts[outer], "# ")
        kept = np.setdiff1d(kept, np.compress(is_remark, outer)).tolist()
    alike, unlike = count_typical_cells(below := grid.take(body))
    if alike[0] >= unlike[0] and alike.any() and not has_numeric_header(below):
        kept += ([row for row in above if is_id_name(firsts[row])] or above[::-1])[:1]
    return np.setdiff1d(np.flatnonzero(marked), kept).tolist()


def footnote_rows(grid: Grid) -> int:
    """How many last rows hold a remark alone, without separators or below an empty row."""
    for row in range(len(grid.cells) - 1, 1, -1):
        if np.count_nonzero(cells := grid.cells[row]) > 1 or " " not in "".join(cells):
            break
        is_apart = grid.lengths[row] == 1 or grid.rows[row] > grid.rows[row - 1] + 1
        if is_apart and np.count_nonzero(grid.cells[row - 1]) > 1:
            return len(grid.cells) - row
    return 0


def title_rows(grid: Grid) -> int:
    alike, unlike = count_typical_cells(grid)
    cells = grid.cells[:SAMPLED_ROWS, :_SAMPLED_COLUMNS]
    filled = cells != ""
    counts, width = filled.sum(axis=1), filled[len(filled) // 2 :].any(axis=0).sum()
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
        return max(headers, key=lambda row: (is_id_name(cells[row, 0]), len({*cells[row, 1:], ""})))
    if has_numeric_header(grid.take(slice(first, None))):
        return first
    # With no header, a row with few cells is a sample with gaps if they are like those below.
    return next((row for row in range(first) if alike[row] > unlike[row]), first % len(wide))


def summary_rows(grid: Grid) -> list[str]:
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
    cells = grid.cells[row].tolist()
    words = [k for k, cell in enumerate(cells) if not (is_number(cell) or is_missing(cell))]
    if len(words) != 1 or len(cells) == 1:
        return ""
    word = cells[words[0]]
    is_summary = _SUMMARY.fullmatch(word) or _SPREAD.fullmatch(word)
    return word if is_summary and (grid.cells[:, words[0]] == word).sum() == 1 else ""
