"""Converting tables that have column names, whichever library made them."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy import sparse

from kernelweave._arrays import Array, Table
from kernelweave._data.converters.column import listed


class NamedColumns:
    """Column names for what no data frame can hold: a sparse matrix or a stack of kernels.

    Indexing keeps the names of the columns that remain. Any other operation drops them.
    """

    column_names: Array | None = None
    settled: object = None  # what a reader settled about the columns
    spare: pd.DataFrame | None = None  # what else it found beside these very rows
    shape: tuple[int, ...]

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)  # type: ignore[misc]
        keys = key if isinstance(key, tuple) else (key,)
        rows = keys[0] if keys else slice(None)
        columns = keys[1] if len(keys) > 1 else slice(None)
        keeps_axes = not isinstance(rows, int | np.integer | None)
        if self.column_names is not None and keeps_axes and np.ndim(part) > 1:
            on_last_axis = rows is Ellipsis and len(self.shape) > 2
            names = np.ravel(self.column_names[slice(None) if on_last_axis else columns])
            part.column_names = names if len(names) == part.shape[1] else None
            part.settled = self.settled
        return part


class NamedArray(NamedColumns, np.ndarray):
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


class NamedSparse(NamedColumns, sparse.csr_array):
    pass


def as_named(table: Table) -> NamedArray | NamedSparse:
    """The same array or sparse matrix, in a form that can carry more."""
    return table.view(NamedArray) if isinstance(table, np.ndarray) else NamedSparse(table)


def with_column_names(table: Table, names: list[str] | None) -> Table:
    """The same array or sparse matrix, from which `fit` will learn these names."""
    if names is None:
        return table
    named = as_named(table)
    named.column_names = np.array(names, object)
    return named


def is_lazy(data: object) -> bool:
    """Whether this is a Dask collection, or a dict of tables with one among them."""
    if type(data) is np.ndarray:
        return False
    types = set(map(type, data.values())) if isinstance(data, Mapping) else {type(data)}
    return any(kind.__module__.startswith("dask.") for kind in types)


def as_pandas(table: Any) -> Any:
    """A frame of polars, Arrow or the like as one of pandas. Anything else stays as it is."""
    if isinstance(table, np.ndarray | pd.DataFrame | pd.Series | pd.Index):
        return table
    if type(table).__name__ == "RecordBatch":
        table = nw.from_arrow(table, backend="pyarrow")
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.DataFrame):  # polars would need Arrow to convert a whole frame
        converted = pd.DataFrame({name: _cells(frame[name]) for name in frame.columns})
        is_unnamed = frame.columns == [f"column_{k}" for k in range(len(frame.columns))]
        return converted.set_axis(range(converted.shape[1]), axis=1) if is_unnamed else converted
    if isinstance(frame, nw.LazyFrame) and not frame.implementation.is_dask():
        raise ValueError("The table is a lazy frame. Pass its .collect().")
    return table


def _cells(column: nw.Series) -> Array | ExtensionArray:
    if column.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(column.to_list())
    if column.dtype == nw.String:
        return pd.array(column.to_list(), "string")
    if column.dtype == nw.Struct:  # NumPy would take its fields for a list
        return np.fromiter(column.to_list(), object, len(column))
    if isinstance(column.dtype, nw.Datetime) and column.dtype.time_zone:
        in_utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(in_utc, tz="UTC").tz_convert(column.dtype.time_zone).array
    values = column.to_numpy()
    return np.fromiter(values, object, len(values)) if values.ndim > 1 else values


def column_names(table: object) -> list[str] | None:
    """The columns' names as text."""
    if not isinstance(table, pd.DataFrame):
        names = table.column_names if isinstance(table, NamedColumns) else None
        return None if names is None else names.tolist()
    return [str(label) for label in labels_of(table)]


def labels_of(frame: pd.DataFrame) -> list[Hashable]:
    labels = frame.columns
    return listed(labels.array) if isinstance(labels.dtype, pd.StringDtype) else labels.tolist()
