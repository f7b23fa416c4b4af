"""The way from a view's raw rows to the operands of its kernels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from kernelweave._arrays import Array, Table, dense, entries, per_entry, row_chunks, size_of
from kernelweave._data.sample import Lookup
from kernelweave._kernels.measures import PANEL_ROWS, Dot, Measure, Operand
from kernelweave._runtime import compiled
from kernelweave._transforms.scaling import Scaling
from kernelweave._transforms.training_view import fill_gaps


@dataclass
class Representation:
    """One representation of one view: gaps filled, scaled, then moved by `shift`.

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
    columns: Array | None = None  # those of the view that screening kept, or None for all
    unseen: Array | None = None  # a mask of the columns that were NaN in every training row

    @property
    def skips_zeros(self) -> bool:
        """Whether a dense table has so many zeros that skipping them beats BLAS."""
        return not self.is_sparse and self.density <= 0.2

    @property
    def has_zeros(self) -> bool:
        """As `skips_zeros`, for a lone row, whose time goes to reading the other side."""
        return not self.is_sparse and self.density <= 0.7

    @property
    def cost(self) -> float:
        """The time of one kernel value, in columns of a dense product."""
        if self.column_means is None:
            return 0.0
        factor = (
            100 * self.density if self.is_sparse else 1.5 * self.density if self.skips_zeros else 1
        )
        return factor * len(self.column_means)

    def bytes_for(self, table: Table | Lookup | None, dtype: np.dtype) -> int:
        """What these rows take as operands."""
        if self.column_means is None or table is None or isinstance(table, Lookup):
            return 0
        dense_size = table.shape[0] * len(self.column_means) * dtype.itemsize
        return size_of(table) if self.is_sparse else (1 + self.skips_zeros) * dense_size

    def transform(
        self, table: Table | Lookup, dtype: DTypeLike, order: Literal["C", "F"] = "C"
    ) -> Table:
        """New rows take the training rows' format, sparse or dense, whatever their own."""
        if isinstance(table, Lookup):
            return table
        table = table if self.columns is None else table[:, self.columns]
        if self.is_sparse:
            parts = [self._scaled(sparse.csr_array(table[rows])) for rows in row_chunks(table)]
            return sparse.vstack(parts, format="csr", dtype=dtype)
        if table.shape[0] == 1:
            return self._shifted(table).astype(dtype, copy=False)
        out = np.empty(table.shape, dtype, order)
        for rows in row_chunks(out, self.scaling.least_rows):
            out[rows] = self._shifted(table[rows])
        return out

    def transform_plain_row(self, row: Array, dtype: DTypeLike) -> Table:
        """As `transform`, for one dense row without gaps."""
        if self.is_sparse:
            return self.transform(row, dtype)
        row = row if self.columns is None else row[:, self.columns]
        return self._shifted(row, has_gaps=False).astype(dtype, copy=False)

    def _shifted(self, rows: Table, has_gaps: bool = True) -> Array:
        """Shifting in float64, before any cast, is what keeps float32's digits."""
        values = dense(self._scaled(rows, has_gaps))
        if self.shift is not None:
            values -= self.shift
        return values

    def _scaled(self, rows: Table, has_gaps: bool = True) -> Table:
        assert self.column_means is not None
        rows = fill_gaps(rows, self.column_means) if has_gaps else rows.astype(np.float64)
        if self.unseen is not None:
            np.copyto(entries(rows), 0, where=per_entry(rows, self.unseen))
        if self.non_negative and (entries(rows) < 0).any():
            raise ValueError(
                f"View {self.view_name!r} has a negative value, but chi-squared and histogram "
                "intersection kernels need non-negative ones. Use another kernel, such as 'rbf'."
            )
        return self.scaling(rows)

    def operand(self, values: Table | Lookup, measure: Measure, dtype: DTypeLike) -> Operand:
        diag = np.asarray(measure.diag(values), dtype)
        # Rows that are stored by column go on the right of a tile, which needs no list of nonzeros.
        if self.has_zeros and isinstance(values, np.ndarray) and values.flags.c_contiguous:
            if len(diag) == 1:
                return Operand(values, diag, active=values[0].nonzero()[0])
            if len(diag) >= PANEL_ROWS and self.skips_zeros and isinstance(measure, Dot):
                return Operand(values, diag, nonzeros=compiled.panels.nonzeros(values))
        if not (self.is_sparse and self.shift is not None and isinstance(measure, Dot)):
            return Operand(values, diag)
        offsets = (values @ self.shift - self.shift @ self.shift / 2).astype(dtype)
        return Operand(values, np.maximum(diag - 2 * offsets, 0), offsets)
