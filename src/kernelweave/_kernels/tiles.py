"""Kernels evaluated a tile at a time, on the host.

Centring, scaling and missing views all come down to three numbers for each row and kernel:

    normalised k(x, z) = scale(x) scale(z) k(x, z) + offset(x) carrier(z) + carrier(x) offset(z)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Self, TypeAlias

import numpy as np

from kernelweave._arrays import Array, Index, scratch, size_of
from kernelweave._kernels.base_kernels import BaseKernel, Group, KernelList
from kernelweave._kernels.kernel import identity
from kernelweave._kernels.operand import Operand, Taken
from kernelweave._runtime import compiled

# Positions on the first axis of `Rows.terms`.
SCALE = 0
OFFSET = 1
CARRIER = 2
OFFSET_AND_CARRIER = slice(OFFSET, None)
CARRIER_AND_OFFSET = slice(CARRIER, SCALE, -1)

Measured: TypeAlias = tuple[Array, Operand, Operand]  # a measure's tile, and its two sides


@dataclass
class Rows:
    """Rows ready for tiles.

    They have an operand for each group, or None if it is not needed or they lack its view.
    `terms` is (3, n_base_kernels, n_rows): scale, offset and carrier.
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
        taken: Taken = {}
        operands = [None if one is None else one.take(rows, taken) for one in self.operands]
        terms = self.terms[:, :, rows] if isinstance(rows, slice) else self.terms.take(rows, axis=2)
        return type(self)(operands, terms, self.carries)


def _parameters(base: BaseKernel, tile: Array) -> tuple[float, ...]:
    """The formula's parameters in the tile's precision, so that they do not widen a loop."""
    if tile.itemsize == 4:
        return tuple(np.array(base.parameters, np.float32))
    return base.parameters


def add_values(
    out: Array,
    base: BaseKernel,
    measure: Array,
    left: Operand,
    right: Operand,
    row_scale: Array,
    column_scale: Array,
) -> None:
    """out += the kernel's values, scaled by one factor for each row and each column."""
    kernel = base.formula
    if kernel._fused:
        add = compiled.formulas.adding(kernel._formula)
        parameters = _parameters(base, out)
        add(out, measure, left.diag, right.diag, parameters, row_scale, column_scale)
    else:
        add = compiled.formulas.adding(identity)
        values = kernel._values(measure, left.diag[:, None], right.diag)
        add(out, values, left.diag, right.diag, (), row_scale, column_scale)


def values_times(
    base: BaseKernel, measure: Array, left: Operand, right: Operand, coef: Array
) -> Array:
    """The kernel's values times a vector."""
    kernel = base.formula
    if not kernel._fused:
        return kernel._values(measure, left.diag[:, None], right.diag) @ coef
    out = np.empty(len(measure), measure.dtype)
    multiply = compiled.formulas.multiplying(kernel._formula)
    multiply(out, measure, left.diag, right.diag, _parameters(base, measure), coef)
    return out


def raw_tiles(
    kernels: KernelList, group: Group, left: Operand, right: Operand
) -> Iterator[tuple[int, Array]]:
    """Each kernel of a group before normalisation: its position, and a tile valid till the next."""
    measure = group.measure.tile(left, right)
    ones = np.ones(max(measure.shape), measure.dtype)
    for k in group.positions:
        tile = scratch("combined", measure.shape, measure.dtype)
        tile.fill(0)
        add_values(tile, kernels.base_kernels[k], measure, left, right, ones, ones)
        yield k, tile


def wanted_groups(
    kernels: KernelList, left: Rows, right: Rows, bases: Array
) -> Iterator[tuple[Group, list[int], Operand | None, Operand | None]]:
    """Each group that has any of these base kernels, with those kernels and both operands."""
    is_wanted = bases.tolist()
    for group, first, second in zip(kernels.groups, left.operands, right.operands, strict=True):
        wanted = [k for k in group.positions if is_wanted[k]]
        if wanted:
            yield group, wanted, first, second


def _measures(
    kernels: KernelList, left: Rows, right: Rows, bases: Array
) -> Iterator[tuple[int, Measured | None]]:
    """Each of these base kernels with its measure, or with None if a side lacks its whole view."""
    for group, wanted, first, second in wanted_groups(kernels, left, right, bases):
        measured = None
        if first is not None and second is not None:
            measured = (group.measure.tile(first, second), first, second)
        for k in wanted:
            yield k, measured


def _fill_base_tile(
    out: Array, kernels: KernelList, k: int, left: Rows, right: Rows, measured: Measured | None
) -> Array:
    """Make the normalised tile of the base kernel at position k in `out`."""
    row_scale, row_offset, row_carrier = left.terms[:, k]
    column_scale, column_offset, column_carrier = right.terms[:, k]
    compiled.tiles.fill_outer_sum(out, row_offset, column_carrier, row_carrier, column_offset)
    if measured is not None:
        add_values(out, kernels.base_kernels[k], *measured, row_scale, column_scale)
    return out


def combined(kernels: KernelList, left: Rows, right: Rows, weights: Array) -> Array:
    """The tile of Σ weights[k] K_k, valid until the next one."""
    n_bases = len(kernels.base_kernels)
    used = weights[:n_bases] != 0
    weighted = left.terms * weights[:n_bases, None].astype(left.dtype)
    out = scratch("combined", (len(left), len(right)), left.dtype)
    if left.carries or right.carries:
        # A mask would copy the terms of every column.
        kept = slice(None) if np.count_nonzero(used) == len(used) else used
        by_row = weighted[CARRIER_AND_OFFSET, kept].reshape(-1, len(left))
        by_column = right.terms[OFFSET_AND_CARRIER, kept].reshape(-1, len(right))
        np.matmul(by_row.T, by_column, out=out)
    else:
        out.fill(0)

    products = kernels.weighted_products(weights)
    wanted_as_factors = {k for _, product in products for k in product}
    factors = {}
    row_scales = weighted[SCALE]
    column_scales = right.terms[SCALE]
    for k, measured in _measures(kernels, left, right, kernels.bases_of(weights != 0)):
        if k in wanted_as_factors:
            factors[k] = _fill_base_tile(np.empty_like(out), kernels, k, left, right, measured)
        if used[k] and measured is not None:
            add_values(out, kernels.base_kernels[k], *measured, row_scales[k], column_scales[k])
    for weight, (first, *others) in products:
        rest = reduce(mul, (factors[k] for k in others))
        compiled.tiles.add_product(out, out.dtype.type(weight), factors[first], rest)
    return out


@dataclass
class Folded:
    """A vector with some rows' terms multiplied in, which many products with those rows can share.

    `scaled` is (n_base_kernels, n_rows). `sums` has its products with the carriers and the offsets.
    """

    scaled: Array
    sums: Array

    @classmethod
    def of(cls, rows: Rows, coef: Array) -> Self:
        return cls(rows.terms[SCALE] * coef, rows.terms[CARRIER_AND_OFFSET] @ coef)


def times(kernels: KernelList, left: Rows, right: Rows, weights: Array, coef: Folded) -> Array:
    """The combined tile of base kernels times a vector, without forming the tile."""
    out = np.zeros(len(left))
    if left.carries or right.carries:
        out += (coef.sums * weights).ravel() @ left.terms[OFFSET_AND_CARRIER].reshape(-1, len(left))
    sums = np.zeros(left.terms.shape[1:])
    for k, measured in _measures(kernels, left, right, weights != 0):
        if measured is not None:
            sums[k] = values_times(kernels.base_kernels[k], *measured, coef.scaled[k])
    out += weights @ (left.terms[SCALE] * sums)
    return out


def base_tiles(
    kernels: KernelList, left: Rows, right: Rows, bases: Array, out: Array | None
) -> Iterator[tuple[int, Array]]:
    """The position and the tile of each of these base kernels, made in out[position] if given."""
    for k, measured in _measures(kernels, left, right, bases):
        tile = np.empty((len(left), len(right)), left.dtype) if out is None else out[k]
        yield k, _fill_base_tile(tile, kernels, k, left, right, measured)
