"""Array types and small helpers that every layer shares."""

import threading
from math import isfinite, prod
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sparse.csr_array
Table: TypeAlias = Array | Sparse  # rows by columns
Index: TypeAlias = slice | Array

_CHUNK_ELEMENTS = 1 << 16
_LARGEST_SCRATCH = 1 << 22


class _Scratch(threading.local):
    """Each thread's reusable buffers, by name."""

    def __init__(self) -> None:
        self.buffers: dict[str, Array] = {}


_SCRATCH = _Scratch()


def scratch(name: str, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An array that is valid until this thread next asks for the same name.

    The allocator hands freed tiles back to the system, and faulting them in again costs as much
    as filling them.
    """
    size = prod(shape) * dtype.itemsize
    if size > _LARGEST_SCRATCH:
        return np.empty(shape, dtype)
    buffer = _SCRATCH.buffers.get(name)
    if buffer is None or len(buffer) < size:
        buffer = np.empty(min(size * 9 // 8, _LARGEST_SCRATCH), np.uint8)
        _SCRATCH.buffers[name] = buffer
    return np.ndarray(shape, dtype, buffer)


def is_sparse(table: object) -> TypeGuard[Sparse]:
    """As scipy.sparse.issparse, in a form that type checkers follow."""
    return type(table) is not np.ndarray and sparse.issparse(table)  # which is slow to say no


def spans(size: int, step: int) -> list[slice]:
    """Cut range(size) into slices of nearly equal length, none longer than step."""
    count = -(-size // max(step, 1))
    return [slice(size * k // count, size * (k + 1) // count) for k in range(count)]


def row_chunks(table: Table, least: int = 1) -> list[slice]:
    """Slices of rows whose float64 copy stays in the processor's cache, or of `least` rows
    as long as those are not very many numbers.
    """
    n_rows, n_columns = table.shape
    per_row = table.nnz // (16 * max(n_rows, 1)) if is_sparse(table) else n_columns
    fitting = _CHUNK_ELEMENTS / max(per_row, 1)
    return spans(n_rows, int(max(fitting, min(least, 8 * fitting))))


def entries(table: Table) -> Array:
    """The stored numbers of a table."""
    return table.data if is_sparse(table) else table


def with_entries(table: Table, values: Array) -> Table:
    """A table of the same structure that stores other numbers."""
    if is_sparse(table):
        return sparse.csr_array((values, table.indices, table.indptr), shape=table.shape)
    return values


def per_entry(table: Table, by_column: Array) -> Array:
    """One number per column, laid out to broadcast against entries(table)."""
    return by_column[table.indices] if is_sparse(table) else by_column


def dense(table: Table) -> Array:
    """The table as a NumPy array, which it may be already."""
    return table.toarray() if is_sparse(table) else table


def all_finite(values: Array) -> bool:
    """Whether there is no NaN and no infinity."""
    if values.size <= _CHUNK_ELEMENTS:
        return bool(np.isfinite(values).all())
    return isfinite(values.min()) and isfinite(values.max())  # with no large array of flags


def size_of(table: Table) -> int:
    """The bytes that a table holds."""
    if is_sparse(table):
        return table.data.nbytes + table.indices.nbytes + table.indptr.nbytes
    return getattr(table, "nbytes", 0)


def squared_norms(table: Table) -> Array:
    """The squared length of each row."""
    if is_sparse(table):
        return with_entries(table, table.data**2).sum(axis=1)
    return np.vecdot(table, table)


def reciprocal(values: Array) -> Array:
    """1 / values, with 0 where a value is not positive."""
    return np.divide(1.0, values, out=np.zeros(values.shape, values.dtype), where=values > 0)


def secant(values: Array, arguments: Array) -> Array:
    """The slope of a function between each row and the last one; 0 where the two coincide."""
    steps = arguments - arguments[-1]
    slopes = np.zeros(np.broadcast_shapes(values.shape, steps.shape))
    return np.divide(values - values[-1], steps, out=slopes, where=steps != 0)


def alike_columns(table: Array) -> list[Array]:
    """The positions of a table's columns, with equal columns together."""
    found: dict[bytes, list[int]] = {}
    for position, column in enumerate(table.T):
        found.setdefault(column.tobytes(), []).append(position)
    return [np.array(positions) for positions in found.values()]
