"""The way from a view's raw rows to the operands of its kernels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from kernelweave._arrays import Array, Index, Table, dense, entries, per_entry, row_chunks, size_of
from kernelweave._data.sample import Lookup
from kernelweave._kernels.measures import PANEL_ROWS, Dot, Measure
from kernelweave._kernels.operand import Nonzeros, Operand
from kernelweave._phrases import phrase_of
from kernelweave._transforms.scaling import Scaling
from kernelweave._transforms.training_view import fill_gaps

# The time of a nonzero in a product, in columns of a dense one.
_SPARSE_COST = 100
_SKIPPING_COST = 1.5


@dataclass
class Representation:
    """One view as some kernels see it: gaps filled, scaled, then moved by `shift`.

    `source` is the table's position in a sample. Gaps are filled with `column_means`, which
    a precomputed kernel lacks.
    """

    view: int
    view_name: str
    source: int
    scaling: Scaling
    column_means: Array | None = None
    shift: Array | None = None
    is_sparse: bool = False
    non_negative: bool = False
    density: float = 1.0  # the share of nonzeros, once shifted
    columns: Array | None = None  # those of a family or that screening kept, or None for all
    unseen: Array | None = None  # a mask of the columns that were NaN in every training row
    family: str | None = None

    @property
    def is_screened(self) -> bool:
        return self.columns is not None and self.family is None

    @property
    def width(self) -> int:
        """The number of columns that its kernels see. A precomputed kernel has none."""
        return 0 if self.column_means is None else len(self.column_means)

    @property
    def _phrase(self) -> str:
        if not self.width:
            return ""
        scaled = phrase_of(self.scaling)
        if self.family is not None:
            return f"{scaled} within each family of columns"
        return f"screened {scaled}" if self.is_screened else scaled

    @property
    def dense_width(self) -> int:
        return 0 if self.is_sparse else self.width

    @property
    def kept_columns(self) -> Index:
        """The view's columns that its kernels see."""
        return slice(None) if self.columns is None else self.columns

    @property
    def skips_zeros(self) -> bool:
        """Whether a dense table has so many zeros that skipping them beats BLAS."""
        return not self.is_sparse and self.density <= 0.2

    @property
    def has_zeros(self) -> bool:
        """As `skips_zeros`, for a lone row, whose time goes to reading the other side."""
        return not self.is_sparse and self.density <= 0.7

    def cost(self, measure: Measure) -> float:
        """The time of one value of a measure, in columns of a dense product."""
        per_column = 1.0
        if self.is_sparse:
            per_column = _SPARSE_COST * self.density
        elif self.skips_zeros:
            per_column = _SKIPPING_COST * self.density
        return measure.cost(per_column * self.width, self.dense_width)

    def bytes_for(self, table: Table | Lookup | None, dtype: np.dtype) -> int:
        """What these rows take as operands."""
        if table is None or isinstance(table, Lookup):
            return 0
        if self.is_sparse:
            return size_of(table)
        copies = 2 if self.skips_zeros else 1
        return copies * table.shape[0] * self.width * dtype.itemsize

    def transform(self, table: Table, dtype: DTypeLike, order: Literal["C", "F"] = "C") -> Table:
        """The scaled rows, in the training rows' format, sparse or dense, whatever their own.

        The rows of a precomputed kernel stay as they are.
        """
        if isinstance(table, Lookup):
            return table
        if self.columns is not None:
            table = table[:, self.columns]
        if self.is_sparse and table.shape[0] == 1:  # cutting up and stacking would cost the most
            return self._scaled(self._filled(sparse.csr_array(table))).astype(dtype, copy=False)
        if self.is_sparse:
            blocks = (sparse.csr_array(table[rows]) for rows in row_chunks(table))
            parts = [self._scaled(self._filled(block)) for block in blocks]
            return sparse.vstack(parts, format="csr", dtype=dtype)
        if table.shape[0] == 1:  # slicing a sparse row would cost more than all the rest
            return self._as_dense(table).astype(dtype, copy=False)
        out = np.empty(table.shape, dtype, order)
        for rows in row_chunks(out, self.scaling.least_rows):
            out[rows] = self._as_dense(table[rows])
        return out

    def transform_plain_row(self, row: Table, dtype: DTypeLike) -> Table:
        """As `transform`, for one dense row that is known to have no gaps."""
        if self.is_sparse:
            return self.transform(row, dtype)
        if self.columns is not None:
            row = row[:, self.columns]
        values = self._scaled(row.astype(np.float64))
        return self._shifted(values).astype(dtype, copy=False)

    def _as_dense(self, rows: Table) -> Array:
        scaled = self._scaled(self._filled(rows))
        return self._shifted(dense(scaled))

    def _filled(self, rows: Table) -> Table:
        assert self.column_means is not None
        return fill_gaps(rows, self.column_means)

    def _shifted(self, values: Array) -> Array:
        """Scaled rows, shifted in float64: doing so before any cast keeps float32's digits."""
        if self.shift is not None:
            values -= self.shift
        return values

    def _scaled(self, rows: Table) -> Table:
        """Float64 rows without gaps, scaled in place where that is possible."""
        if self.unseen is not None:
            np.copyto(entries(rows), 0, where=per_entry(rows, self.unseen))
        if self.non_negative and (entries(rows) < 0).any():
            raise ValueError(
                f"View {self.view_name!r} has a negative value, but chi-squared, Bray-Curtis and "
                "histogram intersection kernels need non-negative ones. Use another kernel, such "
                "as 'rbf'."
            )
        return self.scaling(rows)

    def operand(self, values: Table, measure: Measure, dtype: DTypeLike) -> Operand:
        """Transformed rows, with what this measure needs beside them."""
        diag = np.asarray(measure.diag(values), dtype)
        is_product = isinstance(measure, Dot)
        if self.is_sparse and self.shift is not None and is_product:
            offsets = (values @ self.shift - self.shift @ self.shift / 2).astype(dtype)
            return Operand(values, np.maximum(diag - 2 * offsets, 0), offsets)
        # Rows that are stored by column go on the right of a tile, which needs no list of nonzeros.
        if self.has_zeros and isinstance(values, np.ndarray) and values.flags.c_contiguous:
            if len(diag) == 1:
                return Operand(values, diag, active=values[0].nonzero()[0])
            if len(diag) >= PANEL_ROWS and self.skips_zeros and is_product:
                return Operand(values, diag, nonzeros=Nonzeros.of(values))
        return Operand(values, diag)
