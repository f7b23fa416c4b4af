"""The fitted kernels of a model: from a sample's rows to normalised tiles, on any device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.sample import Sample
from kernelweave._kernels import device_tiles, tiles
from kernelweave._kernels.base_kernels import BaseKernel, Group, KernelList
from kernelweave._kernels.device_tiles import DeviceRows
from kernelweave._kernels.measures import ColumnSum, Operand, UserFunction
from kernelweave._kernels.tiles import Rows
from kernelweave._runtime.devices import Device, DeviceArray

__all__ = ["KernelSet", "BaseKernel", "Rows"]

_LONG_ROW = 128  # columns


@dataclass
class KernelSet(KernelList):
    """`grand_means` is each base kernel's mean over pairs of training rows, and `factors` the
    square root of what it is multiplied by.

    A tile is made on the device that holds its `right` rows; the `left` ones are sent there.
    """

    normalize: str | None
    centred: bool
    grand_means: Array
    factors: Array

    def select(self, used: Array) -> tuple[Self, Array]:
        """A set without the kernels that `used` does not need, and the positions of those kept."""
        bases = np.flatnonzero(self.bases_of(used))
        products = np.flatnonzero(used[len(self.base_kernels) :])
        representations = sorted({self.base_kernels[k].representation for k in bases})
        new_representation = {old: new for new, old in enumerate(representations)}
        base_kernels = [self.base_kernels[k] for k in bases]
        selected = replace(
            self,
            representations=[self.representations[k] for k in representations],
            base_kernels=[
                replace(base, representation=new_representation[base.representation])
                for base in base_kernels
            ],
            grand_means=self.grand_means[bases],
            factors=self.factors[bases],
            products=[bases.searchsorted(self.products[k]).tolist() for k in products],
        )
        return selected, np.concatenate([bases, products + len(self.base_kernels)])

    def operands(
        self, sample: Sample, dtype: DTypeLike, bases: Array | None = None, by_column: bool = False
    ) -> list[Operand | None]:
        """An operand for each group that has one of `bases`, if the sample has its view.

        `by_column` suits rows that will be on the right of tiles with few rows on the left.
        """
        values: dict[int, Any] = {}
        operands: list[Operand | None] = []
        for group in self.groups:
            representation = self.representations[group.representation]
            table: Any = sample.tables[representation.source]
            if table is None or (bases is not None and not bases[group.positions].any()):
                operands.append(None)
                continue
            if group.representation not in values and sample.is_plain_row:
                values[group.representation] = representation.transform_plain_row(table, dtype)
            elif group.representation not in values:
                turned = by_column and self._is_read_by_column(group.representation)
                values[group.representation] = representation.transform(
                    table, dtype, "F" if turned else "C"
                )
            operands.append(
                representation.operand(values[group.representation], group.measure, dtype)
            )
        return operands

    def _is_read_by_column(self, position: int) -> bool:
        """BLAS is faster along long dense rows, and a user's function may count on their order."""
        representation = self.representations[position]
        measures = {
            type(group.measure) for group in self.groups if group.representation == position
        }
        if representation.column_means is None or UserFunction in measures:
            return False
        return (
            ColumnSum in measures
            or representation.has_zeros
            or len(representation.column_means) < _LONG_ROW
        )

    def bytes_for(self, sample: Sample, dtype: np.dtype, bases: Array) -> int:
        """What the sample's rows take once they are ready for these base kernels."""
        size = 3 * len(self.base_kernels) * len(sample) * (dtype.itemsize + 8)
        for position in {self.base_kernels[k].representation for k in np.flatnonzero(bases)}:
            representation = self.representations[position]
            size += representation.bytes_for(sample.tables[representation.source], dtype)
        return size

    def diagonals(self, operands: list[Operand | None], n_rows: int) -> Array:
        """k(x, x) before normalisation, as (n_base_kernels, n_rows)."""
        diagonals = np.zeros((len(self.base_kernels), n_rows))
        for group, operand in zip(self.groups, operands, strict=True):
            if operand is not None:
                for k in group.positions:
                    diagonals[k] = self.base_kernels[k].formula._values(*[operand.diag] * 3)
        return diagonals

    def rows(
        self, sample: Sample, operands: list[Operand | None], means: Array | None, dtype: DTypeLike
    ) -> Rows:
        """Attach the normalising terms. `means` holds each row's mean kernel value against the
        training rows, or is None where it cancels out of every score.
        """
        present = sample.present.take(self.sources, axis=0)
        factors, halves = self.factors[:, None], self.grand_means[:, None] / 2
        known_means = 2 * halves if means is None else means
        terms = np.empty((3, *present.shape), dtype)
        scale = factors * present
        if self.normalize == "sphere":
            squares = self.diagonals(operands, len(sample))
            if self.centred:
                squares -= 2 * (known_means - halves)
            # A row at the centre has no direction, only rounding error.
            scale = reciprocal(np.sqrt(squares * (squares * scale**2 > 1e-10)))
        terms[0] = scale
        if self.centred:
            terms[1], terms[2] = scale * (halves - known_means), scale
        else:  # a missing view stands at the mean in feature space, which here is not the origin
            terms[1] = factors * np.where(present, scale * known_means, factors * halves)
            terms[2] = ~present
        return Rows(operands, terms, self.centred or not present.all())

    def put(self, rows: Rows, device: Device) -> Rows:
        """The rows on a device, where they can be sliced and indexed as on the host."""
        return rows if device.is_host else device_tiles.put(self, rows, device)

    def hold(self, rows: Rows, device: Device) -> Rows:
        """As `put`, counted against the device's memory; rows too many for it stay as they are."""
        if device.is_host or isinstance(rows, DeviceRows):
            return rows
        size = rows.nbytes * device.real(rows.dtype).itemsize // rows.dtype.itemsize
        if not device.memory.allows(2 * size):
            return rows
        return device.memory.held(size, "The scaled views", lambda: self.put(rows, device))

    def raw(
        self, group: Group, left: Operand, right: Operand, device: Device
    ) -> Iterator[tuple[int, DeviceArray]]:
        """The position and the tile of each kernel of a group, before normalisation."""
        if device.is_host:
            return tiles.raw_tiles(self, group, left, right)
        left, right = device_tiles.put_operands(self, [group, group], [left, right], device)
        return device_tiles.raw_tiles(self, group, left, right, device)

    def combined(self, left: Rows, right: Rows, weights: Array) -> DeviceArray:
        """The tile of Σ weights[k] K_k between two sets of rows, valid until the next one."""
        n_bases = len(self.base_kernels)
        out = _backend(right).combined(self, left, right, weights[:n_bases])
        if self.products and weights[n_bases:].any():
            for k, tile in self.each(left, right, self._products_among(weights != 0)):
                out += float(weights[k]) * tile
        return out

    def times(self, left: Rows, right: Rows, weights: Array, coef: DeviceArray) -> DeviceArray:
        """The combined tile times coef."""
        if (
            isinstance(right, DeviceRows)
            or coef.ndim > 1
            or weights[len(self.base_kernels) :].any()
        ):
            return self.combined(left, right, weights) @ coef
        return tiles.times(self, left, right, weights[: len(self.base_kernels)], coef)

    def each(
        self, left: Rows, right: Rows, used: Array, out: DeviceArray | None = None
    ) -> Iterator[tuple[int, DeviceArray]]:
        """The position and the tile of each used kernel, made in out[position] if given."""
        products = self._products_among(used)
        is_factor, factors = self.bases_of(products), {}
        for k, tile in _backend(right).base_tiles(self, left, right, self.bases_of(used), out):
            if is_factor[k]:
                factors[k] = tile
            if used[k]:
                yield k, tile
        for k in np.flatnonzero(products).tolist():
            tile = reduce(
                mul, (factors[base] for base in self.products[k - len(self.base_kernels)])
            )
            if out is not None:
                out[k] = tile
            yield k, tile

    def _products_among(self, used: Array) -> Array:
        return used & (np.arange(len(self)) >= len(self.base_kernels))


def _backend(rows: Rows) -> ModuleType:
    """The module that makes tiles where these rows are."""
    return device_tiles if isinstance(rows, DeviceRows) else tiles
