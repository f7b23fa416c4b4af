"""Workbooks. Their numbers stay numbers and the other cells become text, as in any table."""

import unicodedata
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from kernelweave._checks import listing
from kernelweave._data.converters.numerals import is_number
from kernelweave._readers.formats.cells import as_text
from kernelweave._readers.formats.files import InputError, check_archive, check_cells, reading
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import TableOptions


def read_workbook(path: Path, sheet: str | None, options: TableOptions) -> dict[str, Grid]:
    """The named sheet, or else every visible one that holds a table."""
    grids = {}
    remedy = "If it is text under that name, rename it to .csv or .tsv; otherwise save it again"
    with reading(path, "a workbook without a password", remedy), path.open("rb") as file:
        if zipfile.is_zipfile(path):
            check_archive(path)
        # Given a path, calamine would go by the extension, and .xls is often put on .xlsx.
        with CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(
                    f"{path} has no sheet {sheet!r}, only {listing(book.sheet_names, 20)}."
                )
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            for name in shown if sheet is None else [sheet]:
                source = f"{path}:{name}" if len(book.sheet_names) > 1 else str(path)
                rows = _rows(source, book, name)[options.skip_rows :]
                if any(cell != "" for row in rows for cell in row):
                    grids[name] = _grid(source, rows, options.skip_rows + 1)
    if not grids:
        raise InputError(f"{path} is empty.")
    return {name: grid for name, grid in grids.items() if not _is_prose(grid)} or grids


def _rows(source: str, book: CalamineWorkbook, name: str) -> list[list[object]]:
    """From the first row and column, so that cells keep their numbers."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        merged = []
    last_row, last_column = sheet.end or (0, 0)
    check_cells(source, (last_row + 1) * (last_column + 1))
    rows: list[list[object]] = [list(row) for row in sheet.to_python(skip_empty_area=False)]
    # A merged cell stands for every cell that it covers, unless it is a title, alone in its row.
    for (top, left), (bottom, right) in merged:
        if top < len(rows) and (left == right or sum(cell != "" for cell in rows[top]) > 1):
            for row in rows[top : bottom + 1]:
                row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    return rows


def _grid(source: str, rows: list[list[object]], first: int) -> Grid:
    texts = ([unicodedata.normalize("NFC", as_text(cell)) for cell in row] for row in rows)
    grid = Grid.of(source, enumerate(texts, first))
    kept = (rows[number - first] for number in grid.rows)
    values = [[cell if type(cell) in (int, float) else np.inf for cell in row] for row in kept]
    return replace(grid, cells=replace(grid.cells, values=np.array(values, float)))


def _is_prose(grid: Grid) -> bool:
    """A sheet of notes has lines of text that never recur, where labels would."""
    filled = grid.cells[:1000] != ""
    if (filled.sum(axis=1) > 1).any():
        return False
    lines = grid.cells[:1000][filled].tolist()
    return len(set(lines)) == len(lines) and not is_number(lines[-1])
