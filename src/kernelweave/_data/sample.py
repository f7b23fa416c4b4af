"""Some rows of data, held as one table for each view."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from kernelweave._arrays import (
    Array,
    Index,
    Sparse,
    Table,
    all_finite,
    dense,
    entries,
    is_sparse,
    row_chunks,
    with_entries,
)
from kernelweave._data.converters.numbers import Number
from kernelweave._data.frames import as_pandas, is_lazy
from kernelweave._data.records import Records, convert

_WIDE = 1000  # columns


@dataclass
class Lookup:
    """Rows of a precomputed kernel, left where they are.

    A training row's number is also its column, so a fitted model keeps the numbers alone.
    `layer` is the (n_rows, n_train, n_kernels) array that `matrix` is cut from, and where.
    """

    rows: Array
    matrix: Array | None = None
    training: bool = False
    layer: tuple[Array, int] | None = None

    def __getitem__(self, index: Index) -> Self:
        return type(self)(self.rows[index], self.matrix, self.training, self.layer)


# What a sample holds of a view: numbers, typed columns, a precomputed kernel's rows, or nothing.
ViewTable: TypeAlias = Table | Records | Lookup | None


@dataclass
class Sample:
    """A table for each view (None if no row has it), and which rows have it: (n_views, n_rows).

    `is_plain_row` vouches for one dense row with every view and no gaps, which needs fewer checks.
    """

    tables: list[ViewTable]
    present: Array
    is_plain_row: bool = False

    @classmethod
    def of(cls, tables: list[ViewTable], present: Array) -> Self:
        """A sample that knows whether it is a plain row."""
        is_plain_row = present.shape[1] == 1 and all(map(_is_complete, tables)) and present.all()
        return cls(tables, present, bool(is_plain_row))

    def __len__(self) -> int:
        return self.present.shape[1]

    def take(self, rows: Index) -> Self:
        tables = [None if table is None else table[rows] for table in self.tables]
        return type(self)(tables, self.present[:, rows])

    def only(self, views: list[int] | Array) -> Self:
        """The same rows, as if they lacked every other view."""
        kept = np.zeros(len(self.tables), bool)
        kept[views] = True
        tables = [table if keep else None for table, keep in zip(self.tables, kept, strict=True)]
        return type(self)(tables, self.present & kept[:, None])

    def detached(self, rows: Array, twin: "Sample | None" = None) -> Self:
        """Some rows as a model keeps them, sharing no memory with the caller's data.

        Where a `twin` of the same rows has a table already, they share that.
        """
        tables: list[ViewTable] = []
        for view, table in enumerate(self.tables):
            if table is None:
                tables.append(None)
            elif twin is not None and twin.tables[view] is not None:
                tables.append(twin.tables[view])
            elif isinstance(table, Lookup):
                tables.append(Lookup(table.rows[rows]))
            else:
                tables.append(table[rows])
        return type(self)(tables, self.present[:, rows])


def _is_complete(table: ViewTable) -> bool:
    return type(table) is np.ndarray and all_finite(table)


def stacked(tables: Sequence[ViewTable]) -> ViewTable:
    """One below the other, in the format of the first."""
    first = tables[0]
    if first is None:
        return None
    if isinstance(first, Records):
        labels = first.frame.columns
        frames = [one.frame.set_axis(labels, axis=1) for one in tables if isinstance(one, Records)]
        return Records.of_values(pd.concat(frames), first.kinds)
    if sparse.issparse(first):
        return sparse.vstack(list(map(sparse.csr_array, tables)), format="csr")
    return np.concatenate(list(map(dense, tables)))


def as_table(data: Any, name: str) -> Table:
    """A dense array or canonical CSR array of real numbers; the input is never changed."""
    if type(data) is np.ndarray and data.ndim == 2 and data.size and data.dtype.kind in "fiub":
        return data
    if is_lazy(data):
        raise ValueError(
            f"{name} is a Dask collection, which would be loaded whole here. Pass its .compute() "
            "if it fits in memory."
        )
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    data = as_pandas(data)
    if isinstance(data, pd.DataFrame):
        dtypes = set(data.dtypes.to_numpy())
        if data.size and all(isinstance(one, np.dtype) and one.kind in "fiu" for one in dtypes):
            return data.to_numpy(np.result_type(*dtypes))  # check_array is slow for each column
        data = _with_numbers(data)
        if data.size and all(isinstance(dtype, pd.SparseDtype) for dtype in data.dtypes):
            data = _sparse_frame_values(data)
    try:
        table = check_array(data, accept_sparse="csr", ensure_all_finite=False)
    except ValueError as error:
        if np.isscalar(data):
            raise ValueError(
                f"Cannot use {name}: it is one value, and not a table. In training, a dict holds "
                "a table for each view."
            ) from None
        raise ValueError(f"Cannot use {name}: {error}") from None
    if not sparse.issparse(table):
        return table.astype(np.float64) if table.dtype == object else table
    table = sparse.csr_array(table, dtype=np.float32 if table.dtype == np.float32 else np.float64)
    if not table.has_canonical_format:
        table = table.copy()
        table.sum_duplicates()
    return table


def _with_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with floats in its columns of other types. A column that has none is named."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            frame.isetitem(position, convert(frame.iloc[:, position], Number()).to_numpy())
    return frame


def _sparse_frame_values(frame: pd.DataFrame) -> Table:
    # pandas can leave any value unstored, but to_coo reads every one of them as 0.
    if all(dtype.fill_value == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    return frame.sparse.to_dense()


def find_present(table: Table | Records, name: str) -> Array:
    """Which rows have this view: those that are not all NaN. Refuses infinities.

    In a wide sparse view, a row that stores nothing but NaN counts as all NaN.
    """
    if isinstance(table, Records):
        return table.present
    n_rows, width = table.shape
    present = np.ones(n_rows, bool)
    values = entries(table)
    if values.dtype.kind != "f" or all_finite(values):
        return present
    for rows in row_chunks(table):
        chunk = table[rows]
        infinite = with_entries(chunk, np.isinf(entries(chunk))).sum(axis=1)
        if infinite.any():
            raise ValueError(
                f"View {name!r} holds infinity, first in row {rows.start + infinite.argmax()}. "
                "Replace it with a number, or with NaN if the value is missing."
            )
        gaps = with_entries(chunk, np.isnan(entries(chunk))).sum(axis=1)
        if is_sparse(chunk) and width > _WIDE:
            present[rows] = gaps < np.maximum(np.diff(chunk.indptr), 1)
        else:
            present[rows] = gaps < width
    return present


def absent_rows(n_rows: int, width: int) -> Table:
    """Sparse rows that lack their view. In a wide view one NaN says so, and costs no memory."""
    rows = sparse.csr_array(np.full((n_rows, 1 if width > _WIDE else width), np.nan, np.float32))
    rows.resize((n_rows, width))
    return rows


def check_indices(matrix: Sparse) -> None:
    """Raise ValueError unless the matrix is safe to compute with.

    SciPy's compiled loops trust its indices, and those in a file may point anywhere.
    """
    if not hasattr(matrix, "indptr"):  # the other formats are checked as they are built
        return
    matrix.check_format(full_check=True)
    # SciPy's own check passes over the rest if the last pointer is 0.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("its row pointers do not ascend")
