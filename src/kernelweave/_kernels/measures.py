"""The costly part of a kernel: one number for each pair of rows, which kernels then reshape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.extmath import safe_sparse_dot

from kernelweave._arrays import (
    Array,
    Index,
    Table,
    dense,
    is_sparse,
    scratch,
    spans,
    squared_norms,
    with_entries,
)
from kernelweave._data.sample import Lookup
from kernelweave._runtime import compiled

PANEL_ROWS = 32  # fewer rows than this do not repay laying out the panels
_COPIED_COLUMNS = 128  # at a time


@dataclass
class Operand:
    """Rows ready for a measure, and in `diag` the measure of each row with itself.

    Sparse rows cannot be centred, so they carry `offsets`: the dot product of two centred rows
    is that of the stored ones less both offsets.
    """

    values: Table  # or a Lookup, for a precomputed kernel or a stored measure
    diag: Array
    offsets: Array | None = None
    # A dense table that is mostly zeros is also held in CSR form, and in panels once needed.
    nonzeros: tuple[Array, Array, Array] | None = None
    panels: Array | None = None
    # A lone row with many zeros lists its other columns: rows stored by column are read only there.
    active: Array | None = None
    from_origin: Array | None = None  # each row's measure with a row of zeros, once needed

    def __getitem__(self, rows: Index) -> Self:
        return self.take(rows, {})

    def take(self, rows: Index, taken: dict[int, Table]) -> Self:
        """`taken` remembers these rows of each table, for other operands of the same one."""
        if id(self.values) not in taken:
            taken[id(self.values)] = self.values[rows]
        offsets = None if self.offsets is None else self.offsets[rows]
        values, nonzeros = taken[id(self.values)], self.nonzeros
        if nonzeros is not None and isinstance(rows, slice) and rows.step is None:
            nonzeros = nonzeros[0][rows.start :][: len(values) + 1], nonzeros[1], nonzeros[2]
        elif nonzeros is not None:
            nonzeros = compiled.panels.nonzeros(values)
        return type(self)(values, self.diag[rows], offsets, nonzeros)


def _tile(left: Operand, right: Operand, spare_rows: int = 0) -> Array:
    shape, dtype = (len(left.diag) + spare_rows, len(right.diag)), left.diag.dtype
    return np.empty(shape, dtype) if shape[0] == 1 else scratch("measure", shape, dtype)


def _is_lone(left: Operand, right: Operand) -> bool:
    """Whether one dense row meets rows of its width that are stored by column."""
    first, second = left.values, right.values
    are_dense = type(first) is type(second) is np.ndarray
    return are_dense and second.flags.f_contiguous and first.shape == (1, second.shape[1])


class Measure:
    """Kernels with equal measures share their tiles."""

    def tile(self, left: Operand, right: Operand) -> Array:
        """As `pairs`, but read from the operands if they hold the measure already."""
        return (Stored() if isinstance(left.values, Lookup) else self).pairs(left, right)

    def pairs(self, left: Operand, right: Operand) -> Array:
        """The measure's tile, valid until this thread asks for another."""
        raise NotImplementedError

    def diag(self, values: Any) -> Array:
        """The measure of each row with itself."""
        raise NotImplementedError

    def mean(self, values: Table, share: Array) -> float:
        """The measure's mean over all pairs of rows, whose weights sum to 1."""
        operand = Operand(values, self.diag(values))
        rows = spans(len(share), 256)
        return sum(float(share[part] @ self.pairs(operand[part], operand) @ share) for part in rows)


@dataclass(frozen=True)
class Dot(Measure):
    def pairs(self, left: Operand, right: Operand) -> Array:
        if left.nonzeros is not None and (len(left.diag) >= PANEL_ROWS or right.panels is not None):
            if right.panels is None:
                right.panels = compiled.panels.as_panels(right.values)
            out = _tile(left, right, spare_rows=compiled.panels.PANEL // len(right.diag) + 1)
            compiled.panels.multiply(out.ravel(), *left.nonzeros, right.panels, len(right.diag))
            return out[: len(left.diag)]
        if left.active is not None and _is_lone(left, right):
            out, factors = _tile(left, right), left.values[0].take(left.active)
            out.fill(0)
            compiled.tiles.add_rows(out[0], right.values.T, left.active, factors, 0)
            return out
        if not is_sparse(left.values):
            return np.matmul(left.values, right.values.T, out=_tile(left, right))
        products = safe_sparse_dot(left.values, right.values.T, dense_output=True)
        if left.offsets is not None and right.offsets is not None:
            products -= left.offsets[:, None] + right.offsets
        return np.ascontiguousarray(products)

    def diag(self, values: Table) -> Array:
        if type(values) is np.ndarray and not values.flags.c_contiguous:
            return np.einsum("ij,ij->i", values, values)  # which follows the order in memory
        return squared_norms(values)


@dataclass(frozen=True)
class ColumnSum(Measure):
    """A sum over columns of a term that is no product: MANHATTAN, CHI_SQUARED or MINIMUM."""

    term: str

    def pairs(self, left: Operand, right: Operand) -> Array:
        first, second = left.values, right.values
        out = _tile(left, right)
        out.fill(0)
        if _is_lone(left, right):
            self._add_lone_row(out, left, right)
            return out
        if is_sparse(first):
            # A column that one side lacks adds |x| to a distance, and nothing to a minimum.
            shared = np.intersect1d(first.indices, second.indices)
            if self.term != "MINIMUM":
                out += _mass_outside(first, shared)[:, None] + _mass_outside(second, shared)
            first, second = first[:, shared], second[:, shared]
        for columns in spans(first.shape[1], _COPIED_COLUMNS):
            by_row = np.array(dense(first[:, columns]), order="C")
            by_column = np.array(dense(second[:, columns]).T, order="C")
            self._add(out, by_row, by_column)
        return out

    def _add(self, out: Array, by_row: Array, by_column: Array) -> None:
        compiled.tiles.add_column_terms(out, by_row, by_column, getattr(compiled.tiles, self.term))

    def _add_lone_row(self, out: Array, left: Operand, right: Operand) -> None:
        row, columns, active = left.values, right.values.T, left.active
        if active is None or len(active) > min(len(columns) // 5, _COPIED_COLUMNS):
            self._add(out, row, columns)
            return
        # The row differs from the origin in few columns, so only their terms need replacing.
        if right.from_origin is None:
            self._add(out, np.zeros_like(row), columns)
            right.from_origin = out[0].copy()
        ends, sums = np.zeros((2, len(active)), row.dtype), np.zeros((2, out.size), out.dtype)
        ends[0] = row[0].take(active)
        self._add(sums, ends, columns.take(active, axis=0))
        np.add(right.from_origin - sums[1], sums[0], out=out[0])

    def diag(self, values: Table) -> Array:
        if self.term == "MINIMUM":
            return values.sum(axis=1)
        return np.zeros(values.shape[0], values.dtype)

    def mean(self, values: Table, share: Array) -> float:
        if self.term != "MANHATTAN" or is_sparse(values):
            return super().mean(values, share)
        # Each gap between neighbours in a sorted column is crossed by the pairs that it divides.
        columns = np.ascontiguousarray(values.T)
        ordered = share[np.argsort(columns, axis=1)] if np.ptp(share) else share
        below = np.cumsum(ordered, axis=-1)[..., :-1]
        return float(2 * (np.diff(np.sort(columns, axis=1)) * (below * (1 - below))).sum())


def _mass_outside(table: Table, columns: Array) -> Array:
    return with_entries(table, np.abs(table.data) * ~np.isin(table.indices, columns)).sum(axis=1)


@dataclass(frozen=True)
class UserFunction(Measure):
    function: Callable[[Table, Table], Any]

    def pairs(self, left: Operand, right: Operand) -> Array:
        return self._call(left.values, right.values)

    def diag(self, values: Table) -> Array:
        blocks = [values[rows] for rows in spans(values.shape[0], 64)]
        return np.concatenate([self._call(block, block).diagonal() for block in blocks])

    def _call(self, left: Table, right: Table) -> Array:
        tile = np.array(dense(self.function(left, right)), left.dtype, order="C")
        expected = (left.shape[0], right.shape[0])
        if tile.shape != expected:
            raise ValueError(
                f"The kernel {self.function!r} returned the shape {tile.shape}. A kernel function "
                f"takes two tables of rows and returns a value for each pair, here {expected}."
            )
        return tile


@dataclass(frozen=True)
class Stored(Measure):
    def pairs(self, left: Operand, right: Operand) -> Array:
        matrix, rows, columns = left.values.matrix, left.values.rows, right.values.rows
        assert matrix is not None
        out = _tile(left, right)
        if _is_range(rows) and _is_range(columns):
            out[:] = matrix[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        elif type(matrix) is np.ndarray and matrix.dtype == out.dtype and left.values.training:
            compiled.tiles.gather(out, matrix, rows, columns)
        else:
            out[:] = matrix[np.ix_(rows, columns)]
        return out

    def diag(self, values: Lookup) -> Array:
        if values.training and values.matrix is not None:
            return values.matrix.diagonal()[values.rows]
        # Unknown for new rows, and needed only by the "sphere" normalisation, which is refused.
        return np.zeros(len(values.rows))


def _is_range(rows: Array) -> bool:
    return len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
