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

from kernelweave._arrays import Array
from kernelweave._data.converters.numbers import as_floats
from kernelweave._readers.formats.block import natural_order
from kernelweave._readers.formats.cells import Cells
from kernelweave._readers.formats.files import InputError, check_bytes, check_cells, reading
from kernelweave._readers.formats.grid import Grid

KIND = "a Parquet file or a folder of them"
_TEXT_TYPES = ("string", "large_string", "binary", "large_binary")


class ParquetPart:
    """A file, or some of its row groups. `types` has every column, with pandas' `index` first.

    pandas stores an evenly spaced index as a note alone, and folders named column=value give
    columns that no file stores.
    """

    def __init__(self, fragment: ds.ParquetFileFragment, noted: dict[str, range]) -> None:
        self.fragment = fragment
        self._noted = noted
        schema = fragment.physical_schema
        keys = ds.get_partition_keys(fragment.partition_expression)
        self._constants = {name: key for name, key in keys.items() if name not in schema.names}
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

    def read(self, names: list[str]) -> pa.Table:
        stored = [name for name in names if name not in self._noted | self._constants]
        table = self.fragment.to_table(columns=stored)
        values = dict(zip(stored, table.columns, strict=True))
        values |= {name: pa.array(ids) for name, ids in self._noted.items()}
        values |= {name: pa.repeat(key, len(table)) for name, key in self._constants.items()}
        return pa.table({name: values[name] for name in names})


def _index_notes(schema: pa.Schema) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def find_parts(path: Path) -> list[ParquetPart]:
    """The files that have rows, in the order of their numbers."""
    with reading(path, KIND):
        # A cluster's workers have other working directories.
        plain = ds.dataset(path.resolve())
        folders = Path(plain.files[0]).relative_to(path.resolve()).parts[:-1] if plain.files else ()
        keys = {folder.partition("=")[0] for folder in folders if "=" in folder}
        # polars keeps these columns in the files too, whose types those of the folders would defy.
        are_stored = keys <= set(plain.schema.names)
        dataset = plain if are_stored else ds.dataset(path.resolve(), partitioning="hive")
        files = list(dataset.get_fragments())
    parts: list[ParquetPart] = []
    for file in sorted(files, key=lambda file: natural_order(file.path)):
        with reading(Path(file.path), KIND):
            noted = {}
            n_rows = file.metadata.num_rows
            for note in _index_notes(file.physical_schema):
                if isinstance(note, dict):
                    ids = range(note["start"], note["stop"], note["step"])
                    only_counts = not note["name"] and (len(files) > 1 or ids == range(n_rows))
                    if len(ids) == n_rows and not only_counts:  # rows may have been removed since
                        noted[str(note["name"] or "")] = ids
            parts += [ParquetPart(file, noted)] if n_rows else []
        odd = parts[-1].types.keys() ^ parts[0].types.keys() if parts else ()
        if odd:
            raise InputError(
                f"Only one of {parts[0].fragment.path} and {file.path} has the column "
                f"{min(odd)!r}. Give every file of the folder the same columns."
            )
    if not parts or not parts[0].types:
        raise InputError(f"{path} is empty.")
    return parts


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def read_parquet(path: Path) -> Grid:
    parts = find_parts(path)
    names = list(parts[0].types)
    n_rows = sum(part.fragment.metadata.num_rows for part in parts)
    check_cells(path, n_rows * len(names))
    values = np.full((len(names), n_rows + 1), np.inf)
    typed = {}
    with reading(path, KIND):
        check_bytes(path, sum(map(_unpacked_bytes, parts)))
        table = pa.concat_tables([p.read(names) for p in parts], promote_options="permissive")

        def texts(k: int, name: str) -> list[str]:
            """A column's name, and its cells unless they go to `values` as numbers."""
            column = table[k]
            numbers = _numbers(column)
            if numbers is not None:
                values[k, 1:] = numbers
                return [unicodedata.normalize("NFC", name)]
            series = _series(column)
            if not is_numeric(column.type):
                typed[k + 1] = series.set_axis(pd.RangeIndex(1, n_rows + 1))
            return [unicodedata.normalize("NFC", cell) for cell in (name, *_texts(column, series))]

        cells = Cells.of(str(path), map(texts, range(len(names)), names))[0]
    numbers = np.zeros(values.shape, np.int32)
    numbers[:, : cells.numbers.shape[1]] = cells.numbers
    return Grid(
        str(path),
        replace(cells, numbers=numbers, values=values).turned(),
        rows=np.arange(n_rows + 1),
        columns=np.arange(1, len(names) + 1),
        lengths=np.full(n_rows + 1, len(names)),
        header=True,
        n_index=len(parts[0].index),
        typed=typed,
    )


def _numbers(column: pa.ChunkedArray) -> Array | None:
    """A column of numbers or of durations, which become days."""
    if pa.types.is_duration(column.type):
        return as_floats(column.to_pandas())
    if not is_numeric(column.type):
        return None
    numbers = column.cast("float64", safe=False).to_numpy()
    is_long = pa.types.is_integer(column.type) and (np.abs(numbers) >= 2**53).any()
    return None if is_long or np.isinf(numbers).any() else numbers  # long IDs would lose digits


def _series(column: pa.ChunkedArray) -> pd.Series:
    """UUIDs come as such, and tensors as flat lists."""
    if getattr(column.type, "extension_name", "") == "arrow.uuid":
        return pd.Series(column.to_pylist(), dtype=object)
    return column.to_pandas()


def _texts(column: pa.ChunkedArray, series: pd.Series) -> list[str]:
    """The cells as a text file would show them, for IDs, labels and messages."""
    kind = getattr(column.type, "storage_type", column.type)
    if kind.num_fields:
        return np.where(series.isna(), "", "[...]").tolist()
    if pa.types.is_timestamp(column.type):  # a zone's name may be unknown here
        column = column.cast(pa.timestamp(kind.unit))
    elif kind != column.type or "binary" in str(kind):
        return series.map(_spelled, na_action="ignore").fillna("").tolist()
    return column.cast("large_string").fill_null("").to_pylist()


def _spelled(cell: object) -> str:
    return cell.hex() if isinstance(cell, bytes) else str(cell)


def _unpacked_bytes(part: ParquetPart) -> int:
    """Repeated texts are stored once, so they are measured before they are unpacked."""
    file = part.fragment
    schema = file.physical_schema
    size = sum(group.total_byte_size for group in file.row_groups)
    check_bytes(Path(file.path), size)
    texts = [field.name for field in schema if str(field.type) in _TEXT_TYPES]
    packed = ds.ParquetFileFormat(dictionary_columns=texts)
    texts += [field.name for field in schema if str(field.type).startswith("dictionary<values=str")]
    for column in ds.dataset(file.path, format=packed).to_table(texts).columns if texts else ():
        lengths = (pc.binary_length(c.dictionary).take(c.indices) for c in column.chunks)
        size += sum(chunk.sum().as_py() or 0 for chunk in lengths)
    return size
