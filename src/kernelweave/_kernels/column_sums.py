"""Measures that sum, over the columns, a term that is no product."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from kernelweave._arrays import Array, Sparse, Table, dense, is_sparse, spans, with_entries
from kernelweave._kernels.measures import Measure, Secants
from kernelweave._kernels.operand import Operand, empty_tile, is_lone_row
from kernelweave._runtime import compiled
from kernelweave._runtime.devices import Device, DeviceArray
from kernelweave._runtime.elementwise import Number, minimum, quotient

if TYPE_CHECKING:
    from torch import Tensor

_COPIED_COLUMNS = 128  # at a time
_MOST_TERMS = 1 << 21  # at a time on a device, where each step of a term makes an array of them
_COST_OF_A_COLUMN = 4  # in columns of a dense product


@dataclass(frozen=True)
class ColumnSum(Measure):
    """Σ_i term(x_i, z_i). A subclass states the term, which is symmetric and is 0 for two zeros."""

    is_arithmetic = True
    reads_by_column = True
    power = 1

    @staticmethod
    def term(x: Number, z: Number) -> Number:
        raise NotImplementedError

    def _terms(self, x: DeviceArray, z: DeviceArray) -> DeviceArray:
        return cast(DeviceArray, self.term(x, z))

    def pairs(self, left: Operand, right: Operand) -> Array:
        first = left.table
        second = right.table
        out = empty_tile(left, right)
        out.fill(0)
        if is_lone_row(first, second):
            self._add_lone_row(out, left, right)
            return out
        if is_sparse(first) and is_sparse(second):
            shared = np.intersect1d(first.indices, second.indices)
            out += self._sum_outside(first, shared)[:, None] + self._sum_outside(second, shared)
            first = first[:, shared]
            second = second[:, shared]
        for columns in spans(first.shape[1], _COPIED_COLUMNS):
            by_row = np.array(dense(first[:, columns]), order="C")
            by_column = np.array(dense(second[:, columns]).T, order="C")
            self._add(out, by_row, by_column)
        return out

    def _add(self, out: Array, by_row: Array, by_column: Array) -> None:
        compiled.formulas.summing(self.term)(out, by_row, by_column)

    def _sum_outside(self, table: Sparse, columns: Array) -> Array:
        """Each row's terms with zeros, in all but these columns."""
        terms = self._terms(table.data, np.zeros_like(table.data))
        terms[np.isin(table.indices, columns)] = 0
        return with_entries(table, terms).sum(axis=1)

    def _add_lone_row(self, out: Array, left: Operand, right: Operand) -> None:
        row = left.table
        by_column = right.table.T
        active = left.active
        if active is None or len(active) > min(len(by_column) // 5, _COPIED_COLUMNS):
            self._add(out, row, by_column)
            return
        # The row differs from the origin in few columns, so only their terms need replacing.
        if right.from_origin is None:
            self._add(out, np.zeros_like(row), by_column)
            right.from_origin = out[0].copy()
        row_and_origin = np.zeros((2, len(active)), row.dtype)
        row_and_origin[0] = row[0].take(active)
        sums = np.zeros((2, out.size), out.dtype)
        self._add(sums, row_and_origin, by_column.take(active, axis=0))
        np.add(right.from_origin - sums[1], sums[0], out=out[0])

    def diag(self, values: Table) -> Array:
        """Zeros, as for any distance."""
        return np.zeros(values.shape[0], values.dtype)

    def device_pairs(self, left: Operand, right: Operand, device: Device) -> DeviceArray:
        # Blocks of pairs with all their columns, so that each entry of the tile is written once.
        first: Tensor = left.table
        second: Tensor = right.table
        out = first.new_empty((len(first), len(second)))
        n_terms = min(device.tile_size(), _MOST_TERMS)
        n_pairs = max(n_terms // max(first.shape[1], 1), 1)
        for rows in spans(len(first), n_pairs // max(len(second), 1)):
            for columns in spans(len(second), n_pairs):
                terms = self._terms(first[rows, None], second[None, columns])
                out[rows, columns] = terms.sum(axis=2)
        return out

    def cost(self, product_cost: float, dense_width: int) -> float:
        return _COST_OF_A_COLUMN * max(product_cost, dense_width)

    def column_parts(
        self, rows: Operand, centres: Operand, secants: Secants, shift: Array | None
    ) -> Array:
        values = dense(rows.table)
        others = centres.table
        if is_sparse(others):
            others = others.tocsc()
        own_terms = self._terms(values, values)
        parts = secants.in_diag[:, None] * (own_terms - own_terms[-1])
        terms = np.empty(secants.in_measure.shape)
        for column in np.flatnonzero((values != values[-1]).any(axis=0)):
            one = slice(column, column + 1)
            terms.fill(0)
            self._add(terms, values[:, one].copy(), dense(others[:, one]).T.copy())
            parts[:, column] += np.vecdot(terms - terms[-1], secants.in_measure)
        return parts


class Manhattan(ColumnSum):
    """Σ |x_i − z_i|"""

    @staticmethod
    def term(x: Number, z: Number) -> Number:
        return abs(x - z)

    def device_pairs(self, left: Operand, right: Operand, device: Device) -> DeviceArray:
        return device.xp.cdist(left.table, right.table, p=1)

    def mean_distance(self, values: Table, shares: Array) -> float:
        if is_sparse(values):
            return super().mean_distance(values, shares)
        # Each gap between neighbours in a sorted column is crossed by the pairs that it divides.
        columns = np.ascontiguousarray(values.T)
        ordered_shares = shares[np.argsort(columns, axis=1)] if np.ptp(shares) else shares
        below = np.cumsum(ordered_shares, axis=-1)[..., :-1]
        gaps = np.diff(np.sort(columns, axis=1))
        return float(2 * (gaps * (below * (1 - below))).sum())


class ChiSquaredDistance(ColumnSum):
    """Σ (x_i − z_i)² / (x_i + z_i), for non-negative rows."""

    @staticmethod
    def term(x: Number, z: Number) -> Number:
        square = x - z
        square *= square
        return quotient(square, x + z)


class Overlap(ColumnSum):
    """Σ min(x_i, z_i), for non-negative rows."""

    @staticmethod
    def term(x: Number, z: Number) -> Number:
        return minimum(x, z)

    def diag(self, values: Table) -> Array:
        return values.sum(axis=1)

    def device_pairs(self, left: Operand, right: Operand, device: Device) -> DeviceArray:
        # 2 min(x, z) = x + z − |x − z|, and PyTorch has one call for the last of those.
        distances: Tensor = Manhattan().device_pairs(left, right, device)
        return distances.sub_(left.diag[:, None]).sub_(right.diag).mul_(-0.5)
