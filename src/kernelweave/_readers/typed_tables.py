"""Workbooks and Parquet files. Their cells become text, so one set of rules reads every table."""

import re
import unicodedata
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from kernelweave._checks import listing
from kernelweave._extras import require
from kernelweave._readers.cells import Cells, pack
from kernelweave._readers.files import (
    MOST_CELLS,
    MOST_TABLE_BYTES,
    InputError,
    check_archive,
    check_size,
    reading,
    unpacked_limit,
)
from kernelweave._readers.grid import Grid
from kernelweave._readers.numbers import is_number
from kernelweave._readers.options import TableOptions


def read_workbook(path: Path, sheet: str | None, options: TableOptions) -> dict[str, Grid]:
    """The named sheet, or else every visible one that holds a table."""
    check_size(path, path.stat().st_size, MOST_TABLE_BYTES)
    grids = {}
    with reading(path, "a workbook"):
        if zipfile.is_zipfile(path):
            check_archive(path, unpacked_limit(path.stat().st_size))
            _check_extents(path)
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(
                    f"{path} has no sheet {sheet!r}, only {listing(book.sheet_names, 20)}."
                )
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            for name in shown if sheet is None else [sheet]:
                rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                source = f"{path}:{name}" if len(book.sheet_names) > 1 else str(path)
                if any(cell != "" for row in rows for cell in row):
                    texts = ((k, pack(list(map(_as_text, row)))) for k, row in enumerate(rows, 1))
                    grids[name] = Grid.of(source, islice(texts, options.skip_rows, None))
    if not grids:
        raise InputError(f"{path} is empty.")
    return {name: grid for name, grid in grids.items() if not _is_prose(grid)} or grids


def _is_prose(grid: Grid) -> bool:
    """A sheet of notes has lines of text that never recur, where labels would."""
    filled = grid.cells.filled()
    if (filled.sum(axis=1) > 1).any():
        return False
    lines = grid.cells.part(filled).texts()
    return len(set(lines)) == len(lines) and not is_number(lines[-1])


def _check_extents(path: Path) -> None:
    """One stray cell in the far corner would make the whole sheet be allocated."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                extent = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if extent:
                width = sum((letter - 64) * 26**k for k, letter in enumerate(extent[1][::-1]))
                check_size(path, width * int(extent[2]), MOST_CELLS, "cells")


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else repr(cell)
    return unicodedata.normalize("NFC", str(cell))


def read_parquet(path: Path) -> Grid:
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")
    check_size(path, path.stat().st_size, MOST_TABLE_BYTES)
    with reading(path, "a Parquet file of numbers and text"), parquet.ParquetFile(path) as file:
        layout = file.metadata
        check_size(path, layout.num_rows * layout.num_columns, MOST_CELLS, "cells")
        size = sum(layout.row_group(k).total_byte_size for k in range(layout.num_row_groups))
        check_size(path, size, MOST_TABLE_BYTES, "bytes when unpacked")
        table = file.read()
        if not table.num_columns:
            raise InputError(f"{path} is empty.")
        # pandas stores its index after the columns.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        order = sorted(range(table.num_columns), key=lambda k: table.column_names[k] not in index)
        texts = (
            pack([table.column_names[k], *table.column(k).cast("string").fill_null("").to_pylist()])
            for k in order
        )
        cells = Cells.of(str(path), texts)[0].turned()
    rows, columns = np.arange(table.num_rows + 1), np.arange(1, len(order) + 1)
    return Grid(str(path), cells, rows, columns, np.full(len(rows), len(columns)), header=True)
