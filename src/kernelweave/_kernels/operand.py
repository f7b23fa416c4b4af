"""Rows that are ready for a measure."""

from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from kernelweave._arrays import Array, Index, Sparse, Table, scratch
from kernelweave._data.sample import Lookup
from kernelweave._runtime import compiled

# Rows already taken from tables, by the identity of each table.
Taken: TypeAlias = dict[int, Table | Lookup]


class Nonzeros(NamedTuple):
    """Rows in CSR form: where each one starts, and the columns and values of its nonzeros."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        starts, columns, values = compiled.panels.nonzeros(rows)
        return cls(starts, columns, values)


@dataclass
class Operand:
    """Scaled rows, and in `diag` the measure of each row with itself.

    `values` is a `Lookup` where the measure is already known: for a precomputed kernel, or for a
    stored measure. On a device both are tensors. Sparse rows cannot be centred, so they carry
    `offsets`: the dot product of two centred rows is that of the stored ones less both offsets.
    """

    values: Table | Lookup
    diag: Array
    offsets: Array | None = None
    # A dense table that is mostly zeros is also held in CSR form, and in panels once needed.
    nonzeros: Nonzeros | None = None
    panels: Array | None = None
    # A lone row with many zeros lists its other columns: rows stored by column are read only there.
    active: Array | None = None
    from_origin: Array | None = None  # each row's measure with a row of zeros, once needed
    transposed: Sparse | None = None  # a model's sparse rows by column, as a product reads them

    def __len__(self) -> int:
        return len(self.diag)

    @property
    def table(self) -> Table:
        assert not isinstance(self.values, Lookup)
        return self.values

    @property
    def lookup(self) -> Lookup:
        assert isinstance(self.values, Lookup)
        return self.values

    def __getitem__(self, rows: Index) -> Self:
        return self.take(rows, {})

    def take(self, rows: Index, taken: Taken) -> Self:
        """Some of the rows. Through `taken`, operands that share a table go on sharing one."""
        key = id(self.values)
        if key not in taken:
            taken[key] = self.values[rows]
        offsets = None if self.offsets is None else self.offsets[rows]
        part = type(self)(taken[key], self.diag[rows], offsets)
        if self.nonzeros is None:
            return part
        if isinstance(rows, slice) and rows.step is None:
            starts = self.nonzeros.starts[rows.start :][: len(part) + 1]
            part.nonzeros = Nonzeros(starts, self.nonzeros.columns, self.nonzeros.values)
        else:
            part.nonzeros = Nonzeros.of(part.table)
        return part


def empty_tile(left: Operand, right: Operand, spare_rows: int = 0) -> Array:
    """Room for a measure between these rows, which is valid until this thread asks again."""
    shape = (len(left.diag) + spare_rows, len(right.diag))
    if shape[0] == 1:
        return np.empty(shape, left.diag.dtype)
    return scratch("measure", shape, left.diag.dtype)


def is_lone_row(left: Table, right: Table) -> bool:
    """Whether one dense row meets rows of its width that are stored by column."""
    if type(left) is not np.ndarray or type(right) is not np.ndarray:
        return False
    return right.flags.f_contiguous and left.shape == (1, right.shape[1])
