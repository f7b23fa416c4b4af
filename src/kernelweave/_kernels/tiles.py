"""Kernels evaluated a tile at a time, on the host.

Centring, scaling and missing views all come down to three numbers for each row and kernel:

    normalised k(x, z) = scale(x) scale(z) k(x, z) + offset(x) carrier(z) + carrier(x) offset(z)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, Index, scratch, size_of
from kernelweave._kernels.base_kernels import Group, KernelList
from kernelweave._kernels.measures import Operand


@dataclass
class Rows:
    """Rows ready for tiles: an operand for each group, or None if it is not needed, and
    `terms`, shaped (3, n_base_kernels, n_rows): scale, offset and carrier.
    """

    operands: list[Operand | None]
    terms: Array
    # Whether the offsets matter: with no centring and no missing view they do not.
    carries: bool

    def __len__(self) -> int:
        return self.terms.shape[2]

    @property
    def dtype(self) -> np.dtype:
        return self.terms.dtype

    @property
    def nbytes(self) -> int:
        tables = {id(one.values): one.values for one in self.operands if one is not None}
        return self.terms.nbytes + sum(map(size_of, tables.values()))

    def __getitem__(self, rows: Index) -> Self:
        taken: dict[int, Any] = {}  # lets groups on one representation keep sharing their values
        operands = [None if one is None else one.take(rows, taken) for one in self.operands]
        terms = self.terms[:, :, rows] if isinstance(rows, slice) else self.terms.take(rows, axis=2)
        return type(self)(operands, terms, self.carries)


def raw_tiles(
    kernels: KernelList, group: Group, left: Operand, right: Operand
) -> Iterator[tuple[int, Array]]:
    """Each kernel of a group before normalisation: its position, and a tile valid till the next."""
    measure = group.measure.tile(left, right)
    ones = np.ones(max(measure.shape), measure.dtype)
    for k in group.positions:
        tile = scratch("combined", measure.shape, measure.dtype)
        tile.fill(0)
        kernels.base_kernels[k].formula._add(tile, measure, left, right, ones, ones)
        yield k, tile


def _measures(
    kernels: KernelList, left: Rows, right: Rows, bases: Array
) -> Iterator[tuple[int, Array, Operand, Operand]]:
    """For each of these base kernels: its position, its measure's tile and both operands."""
    wanted = bases.tolist()
    for group, first, second in zip(kernels.groups, left.operands, right.operands, strict=True):
        if first is None or second is None:
            continue
        measure = None
        for k in group.positions:
            if wanted[k]:
                measure = group.measure.tile(first, second) if measure is None else measure
                yield k, measure, first, second


def combined(kernels: KernelList, left: Rows, right: Rows, weights: Array) -> Array:
    """The tile of Σ weights[k] K_k over the base kernels, valid until the next one."""
    dtype, used = left.terms.dtype, weights != 0
    weighted = left.terms * weights[:, None].astype(dtype)
    out = scratch("combined", (len(left), len(right)), dtype)
    if left.carries or right.carries:
        # A mask would copy the terms of every column.
        kept = slice(None) if np.count_nonzero(used) == len(used) else used
        by_row, by_column = weighted[:0:-1, kept], right.terms[1:, kept]
        np.matmul(by_row.reshape(-1, len(left)).T, by_column.reshape(-1, len(right)), out=out)
    else:
        out.fill(0)
    base_kernels, rows, columns = kernels.base_kernels, weighted[0], right.terms[0]
    for k, measure, first, second in _measures(kernels, left, right, used):
        base_kernels[k].formula._add(out, measure, first, second, rows[k], columns[k])
    return out


def times(kernels: KernelList, left: Rows, right: Rows, weights: Array, coef: Array) -> Array:
    """The combined tile of base kernels times a vector, without forming the tile."""
    out = np.zeros(len(left))
    if left.carries or right.carries:
        out += np.tensordot(right.terms[:0:-1] @ coef * weights, left.terms[1:], 2)
    for k, measure, first, second in _measures(kernels, left, right, weights != 0):
        sums = kernels.base_kernels[k].formula._times(
            measure, first, second, right.terms[0, k] * coef
        )
        out += weights[k] * left.terms[0, k] * sums
    return out


def base_tiles(
    kernels: KernelList, left: Rows, right: Rows, bases: Array, out: Array | None
) -> Iterator[tuple[int, Array]]:
    """The position and the tile of each of these base kernels, made in out[position] if given."""
    corrected = left.terms[2].any(axis=1) | right.terms[2].any(axis=1)
    measures = _measures(kernels, left, right, bases)
    for group, first, second in zip(kernels.groups, left.operands, right.operands, strict=True):
        for k in (k for k in group.positions if bases[k]):
            tile = np.empty((len(left), len(right)), left.terms.dtype) if out is None else out[k]
            if corrected[k]:
                np.matmul(left.terms[1:, k].T, right.terms[:0:-1, k].copy(), out=tile)
            else:
                tile.fill(0)
            if first is not None and second is not None:
                formula, measure = kernels.base_kernels[k].formula, next(measures)[1]
                formula._add(tile, measure, first, second, left.terms[0, k], right.terms[0, k])
            yield k, tile
