"""Rows of statistics below a table, which are no samples."""

import re

from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import is_missing, is_number

_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median):?")
# These could be samples' names, and count only below one of the above.
_SPREAD = re.compile(r"(?i)(sd|sem?|cv|n|count|min|max|std|st(d|andard)?\.? ?dev(iation|\.)?):?")


def last_statistics(grid: Grid) -> list[str]:
    """The name of each such row, from the top."""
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
