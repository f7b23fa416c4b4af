"""The costly part of a kernel: one number for each pair of rows, which a formula then reshapes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import safe_sparse_dot

from kernelweave._arrays import (
    Array,
    Sparse,
    Table,
    dense,
    is_sparse,
    spans,
    squared_norms,
    with_entries,
)
from kernelweave._data.sample import Lookup
from kernelweave._kernels.operand import Operand, empty_tile, is_lone_row
from kernelweave._runtime import compiled
from kernelweave._runtime.devices import Device, DeviceArray

PANEL_ROWS = 32  # fewer rows than this do not repay laying out the panels


@dataclass
class Secants:
    """How a score changes between rows x and the baseline, which is the last row:

    Δscore = Σ_t in_measure[:, t] Δmeasure(x, z_t) + in_diag Δmeasure(x, x)
    """

    in_measure: Array
    in_diag: Array


class Measure:
    """A function of two rows. Kernels with equal measures share its tiles.

    A subclass gives `pairs` and `diag`. The rest has defaults that work for any function.
    """

    # Whether it is our own arithmetic on a table. Then it has `device_pairs`, takes rows in any
    # order in memory, and may be stored for the training rows.
    is_arithmetic: ClassVar[bool] = False
    # Whether a lone row is always measured sooner against rows that are stored by column.
    reads_by_column: ClassVar[bool] = False
    # A column's say in the measure grows as its spread to this power.
    power: ClassVar[int] = 2

    def pairs(self, left: Operand, right: Operand) -> Array:
        """The measure's tile, valid until this thread asks for another."""
        raise NotImplementedError

    def diag(self, values: Table) -> Array:
        """The measure of each row with itself."""
        raise NotImplementedError

    def device_pairs(self, left: Operand, right: Operand, device: Device) -> DeviceArray:
        """The measure's tile, from dense operands on a PyTorch device."""
        raise NotImplementedError

    def tile(self, left: Operand, right: Operand) -> Array:
        """As `pairs`, but read from the operands if they hold the measure already."""
        if isinstance(left.values, Lookup):
            return Stored().pairs(left, right)
        return self.pairs(left, right)

    def cost(self, product_cost: float, dense_width: int) -> float:
        """The time of one value, in columns of a dense product.

        `product_cost` is that of a dot product of the same rows, and `dense_width` is 0 if they
        are sparse.
        """
        return product_cost

    def mean_distance(self, values: Table, shares: Array) -> float:
        """The mean distance over all pairs of rows, whose `shares` sum to 1."""
        operand = Operand(values, self.diag(values))
        total = 0.0
        for rows in spans(len(shares), 256):
            total += float(shares[rows] @ self.pairs(operand[rows], operand) @ shares)
        return total

    def column_parts(
        self, rows: Operand, centres: Operand, secants: Secants, shift: Array | None
    ) -> Table:
        """Each column's part in a change of score, as (n_rows, n_columns), which may be sparse.

        `shift` is the one that sparse rows are stored without. A function of no known structure
        has its columns put back to the baseline's, one at a time.
        """
        values = dense(rows.table)
        baseline = values[-1]

        def against_centres(table: Array) -> Array:
            given = sparse.csr_array(table) if is_sparse(centres.values) else table
            return self.pairs(Operand(given, rows.diag), centres)

        whole = against_centres(values).copy()
        parts = np.zeros_like(values)
        for column in np.flatnonzero((values != baseline).any(axis=0)):
            reset = values.copy()
            reset[:, column] = baseline[column]
            parts[:, column] = np.vecdot(whole - against_centres(reset), secants.in_measure)
        return parts


@dataclass(frozen=True)
class Dot(Measure):
    """The dot product, whose distance is the squared Euclidean one."""

    is_arithmetic = True

    def pairs(self, left: Operand, right: Operand) -> Array:
        if left.nonzeros is not None and (len(left) >= PANEL_ROWS or right.panels is not None):
            return _product_skipping_zeros(left, right)
        first = left.table
        second = right.table
        if not isinstance(first, np.ndarray):
            by_column = second.T if right.transposed is None else right.transposed
            products = safe_sparse_dot(first, by_column, dense_output=True)
            if left.offsets is not None and right.offsets is not None:
                products -= left.offsets[:, None] + right.offsets
            return np.ascontiguousarray(products)
        out = empty_tile(left, right)
        if left.active is not None and is_lone_row(first, second):
            out.fill(0)
            compiled.tiles.add_rows(out[0], second.T, left.active, first[0].take(left.active), 0)
            return out
        return np.matmul(first, second.T, out=out)

    def diag(self, values: Table) -> Array:
        if type(values) is np.ndarray and not values.flags.c_contiguous:
            return np.einsum("ij,ij->i", values, values)  # which follows the order in memory
        return squared_norms(values)

    def device_pairs(self, left: Operand, right: Operand, device: Device) -> DeviceArray:
        return left.table @ right.table.T

    def mean_distance(self, values: Table, shares: Array) -> float:
        centre = shares @ values
        return float(2 * (shares @ self.diag(values) - centre @ centre))

    def column_parts(
        self, rows: Operand, centres: Operand, secants: Secants, shift: Array | None
    ) -> Table:
        if ends_empty(rows.table):
            return _parts_of_entries(rows, centres, secants, shift)
        values = dense(rows.table)
        slopes = secants.in_measure @ centres.table
        if rows.offsets is not None and shift is not None:
            values = values - shift
            slopes -= np.outer(secants.in_measure.sum(axis=1), shift)
        baseline = values[-1]
        slopes += secants.in_diag[:, None] * (values + baseline)
        return (values - baseline) * slopes


def ends_empty(table: Table) -> bool:
    """Whether a table is sparse and its last row, the baseline, stores nothing."""
    return is_sparse(table) and table.indptr[-2] == table.indptr[-1]


def _parts_of_entries(
    rows: Operand, centres: Operand, secants: Secants, shift: Array | None
) -> Sparse:
    """The parts of a dot product under an empty baseline, which only the rows' entries have."""
    table = rows.table
    assert is_sparse(table)
    by_column = centres.transposed
    if by_column is None:
        by_column = sparse.csr_array(centres.table.T)
    slopes = np.empty(table.nnz)
    for row, (start, stop) in enumerate(pairwise(table.indptr.tolist())):
        slopes[start:stop] = by_column[table.indices[start:stop]] @ secants.in_measure[row]
    owners = np.repeat(np.arange(len(rows)), np.diff(table.indptr))
    slopes += secants.in_diag[owners] * table.data
    if rows.offsets is not None and shift is not None:
        in_shift = secants.in_measure.sum(axis=1) + 2 * secants.in_diag
        slopes -= in_shift[owners] * shift[table.indices]
    return with_entries(table, table.data * slopes)


def _product_skipping_zeros(left: Operand, right: Operand) -> Array:
    assert left.nonzeros is not None
    if right.panels is None:
        right.panels = compiled.panels.as_panels(right.table)
    out = empty_tile(left, right, spare_rows=compiled.panels.PANEL // len(right) + 1)
    starts, columns, values = left.nonzeros
    compiled.panels.multiply(out.ravel(), starts, columns, values, right.panels, len(right))
    return out[: len(left)]


@dataclass(frozen=True)
class UserFunction(Measure):
    """A user's function of two tables, which returns the kernel's values."""

    function: Callable[[Table, Table], Any]

    def pairs(self, left: Operand, right: Operand) -> Array:
        return self._call(left.table, right.table).astype(left.diag.dtype, copy=False)

    def diag(self, values: Table) -> Array:
        blocks = [values[rows] for rows in spans(values.shape[0], 64)]
        return np.concatenate([self._call(block, block).diagonal() for block in blocks])

    def _call(self, left: Table, right: Table) -> Array:
        tile = np.array(dense(self.function(left, right)), np.float64, order="C")
        expected = (left.shape[0], right.shape[0])
        if tile.shape != expected:
            raise ValueError(
                f"The kernel {self.function!r} returned the shape {tile.shape}. A kernel function "
                f"takes two tables of rows and returns a value for each pair, here {expected}."
            )
        return tile


@dataclass(frozen=True)
class Stored(Measure):
    """Values that are read from a matrix, by the numbers of the rows."""

    def pairs(self, left: Operand, right: Operand) -> Array:
        matrix = left.lookup.matrix
        assert matrix is not None
        rows = left.lookup.rows
        columns = right.lookup.rows
        out = empty_tile(left, right)
        if _is_range(rows) and _is_range(columns):
            out[:] = matrix[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        elif type(matrix) is np.ndarray and matrix.dtype == out.dtype and left.lookup.training:
            compiled.tiles.gather(out, matrix, rows, columns)
        else:
            out[:] = matrix[np.ix_(rows, columns)]
        return out

    def diag(self, values: Table | Lookup) -> Array:
        assert isinstance(values, Lookup)
        if values.training and values.matrix is not None:
            return values.matrix.diagonal()[values.rows]
        # Unknown for new rows, and needed only by the "sphere" normalisation, which is refused.
        return np.zeros(len(values.rows))


def _is_range(rows: Array) -> bool:
    return len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
