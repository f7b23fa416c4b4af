"""Parquet files, and folders of them. Their columns keep their types."""

import unicodedata
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from kernelweave._readers.formats.block import natural_order
from kernelweave._readers.formats.cells import Cells
from kernelweave._readers.formats.files import InputError, check_bytes, check_cells, reading
from kernelweave._readers.formats.grid import Grid

KIND = "a Parquet file or a folder of them"


class ParquetPart:
    """A file, or some of its row groups. `types` has every column, with pandas' `index` first.

    pandas stores an evenly spaced index as a note alone, and folders named column=value give
    columns that no file stores.
    """

    def __init__(self, fragment: Any, noted: dict[str, range]) -> None:
        self.fragment, self._noted, schema = fragment, noted, fragment.physical_schema
        self._constants = ds.get_partition_keys(fragment.partition_expression)
        self.index = [*noted, *(name for name in _index_notes(schema) if name in schema.names)]
        self.types = dict.fromkeys(self.index, pa.int64())
        self.types |= dict(zip(schema.names, schema.types, strict=True))
        self.types |= {name: pa.scalar(value).type for name, value in self._constants.items()}

    def subset(self, groups: list[int]) -> Self:
        """Some row groups that follow one another."""
        starts = [0, *accumulate(group.num_rows for group in self.fragment.row_groups)]
        rows = slice(starts[groups[0]], starts[groups[-1] + 1])
        noted = {name: ids[rows] for name, ids in self._noted.items()}
        return type(self)(self.fragment.subset(row_group_ids=groups), noted)

    def read(self, names: list[str]) -> Any:
        stored = [name for name in names if name not in self._noted | self._constants]
        table = self.fragment.to_table(columns=stored)
        values = dict(zip(stored, table.columns, strict=True))
        values |= {name: pa.array(ids) for name, ids in self._noted.items()}
        values |= {name: pa.repeat(key, len(table)) for name, key in self._constants.items()}
        return pa.table({name: values[name] for name in names})


def _index_notes(schema: Any) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def find_parts(path: Path) -> list[ParquetPart]:
    """The files that have rows, in the order of their numbers."""
    with reading(path, KIND):
        # A cluster's workers have other working directories.
        files = list(ds.dataset(path.resolve(), partitioning="hive").get_fragments())
    parts: list[ParquetPart] = []
    for file in sorted(files, key=lambda file: natural_order(file.path)):
        with reading(Path(file.path), KIND):
            noted, n_rows = {}, file.metadata.num_rows
            for note in _index_notes(file.physical_schema):
                if isinstance(note, dict):
                    ids = range(note["start"], note["stop"], note["step"])
                    only_counts = not note["name"] and (len(files) > 1 or ids == range(n_rows))
                    if len(ids) == n_rows and not only_counts:  # rows may have been removed since
                        noted[str(note["name"] or "")] = ids
            parts += [ParquetPart(file, noted)] if n_rows else []
        if parts and (odd := parts[-1].types.keys() ^ parts[0].types.keys()):
            raise InputError(
                f"Only one of {parts[0].fragment.path} and {file.path} has the column "
                f"{min(odd)!r}. Give every file of the folder the same columns."
            )
    if not parts or not parts[0].types:
        raise InputError(f"{path} is empty.")
    return parts


def is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def read_parquet(path: Path) -> Grid:
    parts = find_parts(path)
    names, n_rows = list(parts[0].types), sum(part.fragment.metadata.num_rows for part in parts)
    check_cells(path, n_rows * len(names))
    with reading(path, KIND):
        check_bytes(path, sum(map(_unpacked_bytes, parts)))
        table = pa.concat_tables([p.read(names) for p in parts], promote_options="permissive")
        values, typed = np.full((len(names), n_rows + 1), np.inf), {}

        def texts(k: int, name: str) -> list[str]:
            """A column's name, and its cells unless they go to `values` as numbers."""
            if is_numeric((column := table[k]).type):
                numbers = column.cast("float64", safe=False).to_numpy()
                if not (np.abs(numbers) >= 2**53).any():  # long IDs would lose digits
                    values[k, 1:] = numbers
                    return [unicodedata.normalize("NFC", name)]
            else:
                typed[k + 1] = column.to_pandas().set_axis(pd.RangeIndex(1, n_rows + 1))
            if column.type.num_fields:
                column = pc.if_else(column.is_valid(), "[...]", "")
            elif pa.types.is_timestamp(column.type):  # a zone's name may be unknown here
                column = column.cast(pa.timestamp(column.type.unit))
            cells = [name, *column.cast("large_string").fill_null("").to_pylist()]
            return [unicodedata.normalize("NFC", cell) for cell in cells]

        cells = Cells.of(str(path), map(texts, range(len(names)), names))[0]
    numbers = np.zeros(values.shape, np.int32)
    numbers[:, : cells.numbers.shape[1]] = cells.numbers
    cells = replace(cells, numbers=numbers, values=values).turned()
    rows, columns = np.arange(n_rows + 1), np.arange(1, len(names) + 1)
    grid = Grid(str(path), cells, rows, columns, np.full(len(rows), len(names)))
    grid.header, grid.n_index, grid.typed = True, len(parts[0].index), typed
    return grid


def _unpacked_bytes(part: ParquetPart) -> int:
    """Repeated texts are stored once, so they are measured before they are unpacked."""
    file, schema = part.fragment, part.fragment.physical_schema
    size = sum(group.total_byte_size for group in file.row_groups)
    check_bytes(Path(file.path), size)
    texts = [field.name for field in schema if str(field.type).endswith(("string", "binary"))]
    packed = ds.ParquetFileFormat(dictionary_columns=texts)
    texts += [field.name for field in schema if str(field.type).startswith("dictionary<values=str")]
    for column in ds.dataset(file.path, format=packed).to_table(texts).columns if texts else ():
        lengths = (pc.binary_length(c.dictionary).take(c.indices) for c in column.chunks)
        size += sum(chunk.sum().as_py() or 0 for chunk in lengths)
    return size
