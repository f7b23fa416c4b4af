"""The fitted kernels of a model: from a sample's rows to normalised tiles, on any device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from kernelweave._arrays import Array, Table, reciprocal
from kernelweave._data.sample import Sample
from kernelweave._kernels import device_tiles, tiles
from kernelweave._kernels.base_kernels import Group, KernelList
from kernelweave._kernels.device_tiles import DeviceRows
from kernelweave._kernels.measures import Dot
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.tiles import CARRIER, OFFSET, SCALE, Folded, Rows
from kernelweave._runtime.devices import Device, DeviceArray

_LONG_ROW = 128  # columns


@dataclass
class KernelSet(KernelList):
    """Kernels with their normalisation, as it was learned from the training rows.

    `grand_means` is each base kernel's mean over pairs of those rows, and `factors` the square
    root of what it is multiplied by. A tile is made on the device that holds its `right` rows; the
    `left` ones are sent there.
    """

    normalize: str | None
    centred: bool
    grand_means: Array
    factors: Array

    def select(self, used: Array) -> tuple[Self, Array]:
        """A set without the kernels that `used` does not need, and the positions of those kept."""
        n_bases = len(self.base_kernels)
        bases = np.flatnonzero(self.bases_of(used))
        products = np.flatnonzero(used[n_bases:])
        kept = [self.base_kernels[k] for k in bases]
        needed = sorted({base.representation for base in kept})
        moved_to = {old: new for new, old in enumerate(needed)}
        selected = replace(
            self,
            representations=[self.representations[k] for k in needed],
            base_kernels=[
                replace(one, representation=moved_to[one.representation]) for one in kept
            ],
            grand_means=self.grand_means[bases],
            factors=self.factors[bases],
            products=[bases.searchsorted(self.products[k]).tolist() for k in products],
        )
        return selected, np.concatenate([bases, products + n_bases])

    def operands(
        self, sample: Sample, dtype: DTypeLike, bases: Array | None = None, by_column: bool = False
    ) -> list[Operand | None]:
        """An operand for each group that has one of `bases`, if the sample has its view.

        `by_column` suits rows that will be on the right of tiles with few rows on the left.
        """
        scaled: dict[int, Table] = {}
        operands: list[Operand | None] = []
        for group in self.groups:
            position = group.representation
            representation = self.representations[position]
            table = sample.tables[representation.source]
            is_wanted = bases is None or bases[group.positions].any()
            if table is None or not is_wanted:
                operands.append(None)
                continue
            if position not in scaled and sample.is_plain_row:
                scaled[position] = representation.transform_plain_row(table, dtype)
            elif position not in scaled:
                turned = by_column and self._is_read_by_column(position)
                scaled[position] = representation.transform(table, dtype, "F" if turned else "C")
            operand = representation.operand(scaled[position], group.measure, dtype)
            if by_column and representation.is_sparse and isinstance(group.measure, Dot):
                operand.transposed = sparse.csr_array(operand.table.T)
            operands.append(operand)
        return operands

    def _is_read_by_column(self, position: int) -> bool:
        """Whether a lone row is measured sooner against this representation's columns."""
        measures = [group.measure for group in self.groups if group.representation == position]
        if not all(measure.is_arithmetic for measure in measures):
            return False  # a user's function may count on the order
        if any(measure.reads_by_column for measure in measures):
            return True
        representation = self.representations[position]
        # BLAS is faster along long dense rows.
        return representation.has_zeros or representation.width < _LONG_ROW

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
            if operand is None:
                continue
            diag = operand.diag
            for k in group.positions:
                diagonals[k] = self.base_kernels[k].formula._values(diag, diag, diag)
        return diagonals

    def rows(
        self, sample: Sample, operands: list[Operand | None], means: Array | None, dtype: DTypeLike
    ) -> Rows:
        """The operands with their normalising terms.

        `means` holds each row's mean kernel value against the training rows, or is None where that
        cancels out of every score.
        """
        present = sample.present.take(self.sources, axis=0)
        factors = self.factors[:, None]
        halves = self.grand_means[:, None] / 2
        if means is None:
            means = self.grand_means[:, None]
        scale = factors * present
        if self.normalize == "sphere":
            squares = self.diagonals(operands, len(sample))
            if self.centred:
                squares -= 2 * (means - halves)
            # A row at the centre has no direction, only rounding error.
            has_direction = squares * scale**2 > 1e-10
            scale = reciprocal(np.sqrt(np.where(has_direction, squares, 0)))
        terms = np.empty((3, *present.shape), dtype)
        terms[SCALE] = scale
        if self.centred:
            terms[OFFSET] = scale * (halves - means)
            terms[CARRIER] = scale
        else:  # a missing view stands at the mean in feature space, which here is not the origin
            terms[OFFSET] = factors * np.where(present, scale * means, factors * halves)
            terms[CARRIER] = ~present
        return Rows(operands, terms, carries=self.centred or not present.all())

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
        if device_tiles.runs_on(self, group, device):
            left = device_tiles.put_operand(left, device, {})
            right = device_tiles.put_operand(right, device, {})
        return device_tiles.raw_tiles(self, group, left, right, device)

    def combined(self, left: Rows, right: Rows, weights: Array) -> DeviceArray:
        """The tile of Σ weights[k] K_k between two sets of rows, valid until the next one."""
        if isinstance(right, DeviceRows):
            return device_tiles.combined(self, left, right, weights)
        return tiles.combined(self, left, right, weights)

    def times(
        self,
        left: Rows,
        right: Rows,
        weights: Array,
        coef: DeviceArray,
        folded: Folded | None = None,
    ) -> DeviceArray:
        """The combined tile times coef, which may have been `folded` with the right rows."""
        n_bases = len(self.base_kernels)
        if isinstance(right, DeviceRows) or coef.ndim > 1 or self.weighted_products(weights):
            return self.combined(left, right, weights) @ coef
        return tiles.times(self, left, right, weights[:n_bases], folded or Folded.of(right, coef))

    def each(
        self, left: Rows, right: Rows, used: Array, out: Array | None = None
    ) -> Iterator[tuple[int, DeviceArray]]:
        """The position and the tile of each used kernel.

        On the host, it is made in out[position] if that is given.
        """
        bases = self.bases_of(used)
        if isinstance(right, DeviceRows):
            base_tiles = device_tiles.base_tiles(self, left, right, bases)
        else:
            base_tiles = tiles.base_tiles(self, left, right, bases, out)
        products = used & (np.arange(len(self)) >= len(self.base_kernels))
        is_factor = self.bases_of(products)
        factors = {}
        for k, tile in base_tiles:
            if is_factor[k]:
                factors[k] = tile
            if used[k]:
                yield k, tile
        for k in np.flatnonzero(products).tolist():
            product = self.products[k - len(self.base_kernels)]
            tile = reduce(mul, (factors[base] for base in product))
            if out is not None:
                out[k] = tile
            yield k, tile
