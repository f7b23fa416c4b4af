"""Some rows of data, held as one table for each view."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from kernelweave._arrays import (
    Array,
    Index,
    Table,
    all_finite,
    entries,
    reciprocal,
    row_chunks,
    with_entries,
)


@dataclass
class Lookup:
    """Rows of a precomputed kernel, left where they are.

    A training row's number is also its column, so a fitted model keeps the numbers alone.
    """

    matrix: Array | None
    rows: Array
    training: bool = False

    def __getitem__(self, index: Index) -> Self:
        return type(self)(self.matrix, self.rows[index], self.training)


@dataclass
class Sample:
    """A table for each view (None if no row has it), and which rows have it: (n_views, n_rows)."""

    tables: list[Table | Lookup | None]
    present: Array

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

    def detached(self, *, copy: bool = True) -> Self:
        """The rows as a model keeps them, sharing no memory with the caller's data."""
        tables = [
            Lookup(None, table.rows) if isinstance(table, Lookup) else table
            for table in (self.take(np.arange(len(self))) if copy else self).tables
        ]
        return type(self)(tables, self.present)

    def keys(self, seed: int) -> Array:
        """A number for each row to order it by, the same in any order of rows or of views."""
        return np.sort(self.view_keys(seed), axis=0).sum(axis=0)

    def places(self, seed: int) -> Array:
        """As `keys`, and the same in any units of each view, but relative to these rows."""
        return places_from(self.view_keys(seed), self.present)

    def view_keys(self, seed: int) -> Array:
        """(n_views, n_rows): numbers that are equal just where a view's rows are."""
        by_view = np.zeros(self.present.shape)
        for keys, table in zip(by_view, self.tables, strict=True):
            if isinstance(table, Lookup):
                assert table.matrix is not None
                keys[:] = _project(table.matrix[:, table.rows[:64]], seed)[table.rows]
            elif table is not None:
                keys[:] = _project(table, seed)
        return by_view

    def spread(self, size: int, seed: int) -> Array:
        """At most `size` rows that cover the data evenly, whatever order it came in."""
        if len(self) <= size:
            return np.arange(len(self))
        order = np.argsort(self.places(seed), kind="stable")
        return np.sort(order[(np.arange(size) * len(self) + len(self) // 2) // size])

    def spread_over_views(self, size: int, seed: int) -> Array:
        """As `spread`, with some more rows of any view that few rows have."""
        chosen = self.spread(size, seed)
        for present in self.present:
            if present[chosen].sum() < size // 10:
                rows = np.flatnonzero(present)
                chosen = np.union1d(chosen, rows[self.take(rows).spread(size // 10, seed)])
        return chosen


def places_from(view_keys: Array, present: Array) -> Array:
    """The sum over views of each row's place in the range of that view's keys."""
    above = view_keys - view_keys.min(axis=1, keepdims=True, where=present, initial=1e300)
    above *= present
    above *= reciprocal(above.max(axis=1, keepdims=True))
    return np.sort(np.where(present, above, -np.pi), axis=0).sum(axis=0)


def _project(table: Table, seed: int) -> Array:
    direction = np.random.default_rng(seed).standard_normal(table.shape[1])
    parts = []
    for rows in row_chunks(table):
        chunk = table[rows]
        values = entries(chunk).astype(np.float64, order="C")
        values[np.isnan(values)] = np.pi
        if sparse.issparse(chunk):
            parts.append(with_entries(chunk, values) @ direction)
        else:  # not BLAS, whose rounding depends on where a row stands
            parts.append(np.einsum("ij,j->i", values, direction))
    return np.concatenate(parts)


def as_table(data: Any, name: str) -> Table:
    """A dense array or canonical CSR array of real numbers; the input is never changed."""
    if type(data) is np.ndarray and data.ndim == 2 and data.size and data.dtype.kind in "fiub":
        return data
    if type(data).__module__.startswith("dask."):
        raise ValueError(
            f"{name} is a Dask collection, which would be loaded whole here. Pass its .compute() "
            "if it fits in memory."
        )
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    if isinstance(data, pd.DataFrame):
        data = _with_numbers(data, name)
        if data.size and all(isinstance(dtype, pd.SparseDtype) for dtype in data.dtypes):
            data = _sparse_frame_values(data)
    try:
        table = check_array(data, accept_sparse="csr", ensure_all_finite=False)
    except ValueError as error:
        raise ValueError(f"Cannot use {name}: {error}") from None
    if not sparse.issparse(table):
        return table.astype(np.float64) if table.dtype == object else table
    table = sparse.csr_array(table, dtype=np.float32 if table.dtype == np.float32 else np.float64)
    if not table.has_canonical_format:
        table = table.copy()
        table.sum_duplicates()
    return table


def _with_numbers(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """The frame with its columns of Python objects as floats. Names a column that has none."""
    for position, (column, dtype) in enumerate(frame.dtypes.items()):
        if pd.api.types.is_numeric_dtype(dtype):
            continue
        try:
            if not pd.api.types.is_object_dtype(dtype):
                raise ValueError(dtype)
            values = frame.iloc[:, position].to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError):
            raise ValueError(
                f"Column {column!r} of {name} holds {dtype} values. Encode it as numbers, "
                "for example with pandas.get_dummies, or leave it out."
            ) from None
        frame = frame.copy(deep=False)
        frame.isetitem(position, values)
    return frame


def _sparse_frame_values(frame: pd.DataFrame) -> Table:
    # pandas can leave any value unstored, but to_coo reads every one of them as 0.
    if all(dtype.fill_value == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    return frame.sparse.to_dense()


def find_present(table: Table, name: str) -> Array:
    """Which rows have this view: those that are not all NaN. Refuses infinities."""
    n_rows, width = table.shape
    present = np.ones(n_rows, bool)
    values = entries(table)
    if values.dtype.kind != "f" or not values.size:
        return present
    if all_finite(values):
        return present
    for rows in row_chunks(table):
        chunk = table[rows]
        infinite = with_entries(chunk, np.isinf(entries(chunk))).sum(axis=1)
        if infinite.any():
            raise ValueError(
                f"View {name!r} holds infinity, first in row {rows.start + infinite.argmax()}. "
                "Replace it with a number, or with NaN if the value is missing."
            )
        present[rows] = with_entries(chunk, np.isnan(entries(chunk))).sum(axis=1) < width
    return present
