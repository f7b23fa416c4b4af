"""Parquet files. Their cells become text, so one set of rules reads every table."""

import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from kernelweave._extras import require
from kernelweave._readers.formats.files import InputError, check_bytes, check_cells, reading
from kernelweave._readers.formats.grid import Cells, Grid, pack


def read_parquet(path: Path) -> Grid:
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")
    with reading(path, "a Parquet file of numbers and text"):
        layout = parquet.read_metadata(path)
        check_cells(path, layout.num_rows * layout.num_columns)
        size = sum(layout.row_group(k).total_byte_size for k in range(layout.num_row_groups))
        check_bytes(path, size)
        # Repeated texts stay dictionary-encoded until their unpacked size has been checked.
        with parquet.ParquetFile(path, read_dictionary=range(layout.num_columns)) as file:
            table = file.read()
        if not table.num_columns:
            raise InputError(f"{path} is empty.")
        check_bytes(path, size + sum(map(_text_bytes, table.columns)))
        packed = (_packed(path, name, column) for name, column in _index_first(table))
        cells = Cells.of(str(path), packed)[0].turned()
    rows, columns = np.arange(len(cells)), np.arange(1, cells.shape[1] + 1)
    return Grid(str(path), cells, rows, columns, np.full(len(rows), len(columns)), header=True)


def _text_bytes(column: Any) -> int:
    import pyarrow.compute as pc

    if not hasattr(column.type, "index_type"):
        return 0
    chunks = column.chunks
    lengths = (pc.binary_length(c.dictionary.cast("string")).take(c.indices) for c in chunks)
    return sum(part.sum().as_py() or 0 for part in lengths)


def _index_first(table: Any) -> list[tuple[str, Any]]:
    import pyarrow as pa

    index = index_columns(table.schema)
    columns = list(zip(table.column_names, table.columns, strict=True))
    columns.sort(key=lambda column: column[0] not in index)
    noted = noted_index(table.schema, table.num_rows)
    return [(name, pa.array(ids)) for name, ids in noted.items()] + columns


def index_columns(schema: Any) -> list[Any]:
    """pandas stores its index after the columns, or as a note alone if it is evenly spaced."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def noted_index(schema: Any, n_rows: int) -> dict[str, range]:
    """The IDs in such a note, by name, unless they only count the rows."""
    found = {}
    for note in index_columns(schema):
        if isinstance(note, dict) and (note["name"], note["start"], note["step"]) != (None, 0, 1):
            ids = range(note["start"], note["stop"], note["step"])
            if len(ids) == n_rows:  # otherwise rows were removed after the note was written
                found[str(note["name"] or "")] = ids
    return found


def _packed(path: Path, name: str, column: Any) -> str:
    if column.type.num_fields:
        raise InputError(
            f"{path}, column {name!r}, holds lists or records. Give each of their entries a column "
            "of its own, or save the table without it."
        )
    texts = column.cast("string").fill_null("").to_pylist()
    return unicodedata.normalize("NFC", pack([name, *texts]))
