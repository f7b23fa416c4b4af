"""The fitted kernels of a model, evaluated a tile at a time.

Centring, scaling and missing views all come down to three numbers for each row and kernel:

    normalised k(x, z) = scale(x) scale(z) k(x, z) + offset(x) carrier(z) + carrier(x) offset(z)
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from kernelweave._arrays import Array, Index, reciprocal, scratch, size_of
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.formulas import Kernel
from kernelweave._kernels.measures import Measure, Operand
from kernelweave._views.sample import Sample


@dataclass
class Member:
    """A base kernel. Those that one view's automatic dictionary chose are `automatic`."""

    name: str
    channel: int
    formula: Kernel
    automatic: bool = False


@dataclass
class Group:
    """The base kernels that share a channel and a measure, and so the costly part of a tile."""

    channel: int
    measure: Measure
    members: list[int]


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
    def nbytes(self) -> int:
        tables = {id(one.values): one.values for one in self.operands if one is not None}
        return self.terms.nbytes + sum(map(size_of, tables.values()))

    def __getitem__(self, rows: Index) -> Self:
        taken: dict[int, Any] = {}  # groups on one channel go on sharing their values
        operands = [
            None if operand is None else operand.take(rows, taken) for operand in self.operands
        ]
        terms = self.terms[:, :, rows] if isinstance(rows, slice) else self.terms.take(rows, axis=2)
        return type(self)(operands, terms, self.carries)


@dataclass
class KernelSet:
    """Base kernels, followed by entrywise products of them.

    `grand_means` is each base kernel's mean over pairs of training rows, and `factors` the square
    root of what it is multiplied by.
    """

    channels: list[Channel]
    members: list[Member]
    normalize: str | None
    centred: bool
    grand_means: Array
    factors: Array
    products: list[list[int]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.members) + len(self.products)

    @property
    def parts(self) -> list[list[int]]:
        """The base kernels that each kernel is the product of."""
        return [[k] for k in range(len(self.members))] + self.products

    @property
    def names(self) -> list[str]:
        return [" * ".join(self.members[k].name for k in part) for part in self.parts]

    @cached_property
    def sources(self) -> list[int]:
        return [self.channels[member.channel].source for member in self.members]

    @cached_property
    def groups(self) -> list[Group]:
        found: dict[int, list[Group]] = {}
        for k, member in enumerate(self.members):
            measure, siblings = member.formula._measure, found.setdefault(member.channel, [])
            group = next((group for group in siblings if group.measure == measure), None)
            if group is None:
                siblings.append(Group(member.channel, measure, [k]))
            else:
                group.members.append(k)
        return [group for siblings in found.values() for group in siblings]

    def view_shares(self, n_views: int) -> Array:
        """(n_kernels, n_views): a product belongs in equal parts to each of its views."""
        shares = np.zeros((len(self), n_views))
        for k, part in enumerate(self.parts):
            views = list({self.channels[self.members[base].channel].view for base in part})
            shares[k, views] = 1 / len(views)
        return shares

    def units(self) -> Array:
        """(n_units, n_kernels): each kernel alone, but a view's automatic ones in equal parts."""
        labels = np.arange(len(self))
        for k, member in enumerate(self.members):
            if member.automatic:
                labels[k] = self.sources.index(self.sources[k])
        units = np.unique(labels)[:, None] == labels
        return units / units.sum(axis=1, keepdims=True)

    def bases_of(self, used: Array) -> Array:
        """A mask of the base kernels that these kernels need."""
        bases = used[: len(self.members)].copy()
        for position in np.flatnonzero(used[len(self.members) :]):
            bases[self.products[position]] = True
        return bases

    def select(self, used: Array) -> tuple[Self, Array]:
        """A set without the kernels that `used` does not need, and the positions of those kept."""
        bases = np.flatnonzero(self.bases_of(used))
        products = np.flatnonzero(used[len(self.members) :])
        channels = sorted({self.members[k].channel for k in bases})
        new_channel = {old: new for new, old in enumerate(channels)}
        members = [self.members[k] for k in bases]
        selected = replace(
            self,
            channels=[self.channels[k] for k in channels],
            members=[replace(member, channel=new_channel[member.channel]) for member in members],
            grand_means=self.grand_means[bases],
            factors=self.factors[bases],
            products=[bases.searchsorted(self.products[k]).tolist() for k in products],
        )
        return selected, np.concatenate([bases, products + len(self.members)])

    def operands(
        self, sample: Sample, dtype: DTypeLike, bases: Array | None = None
    ) -> list[Operand | None]:
        """An operand for each group that has one of `bases`, if the sample has its view."""
        values: dict[int, Any] = {}
        operands: list[Operand | None] = []
        for group in self.groups:
            channel = self.channels[group.channel]
            table = sample.tables[channel.source]
            if table is None or (bases is not None and not bases[group.members].any()):
                operands.append(None)
                continue
            if group.channel not in values:
                values[group.channel] = channel.transform(table, dtype)
            operands.append(channel.operand(values[group.channel], group.measure, dtype))
        return operands

    def bytes_for(self, sample: Sample, dtype: np.dtype, bases: Array) -> int:
        """What the sample's rows take once they are ready for these base kernels."""
        size = 3 * len(self.members) * len(sample) * (dtype.itemsize + 8)
        for position in {self.members[k].channel for k in np.flatnonzero(bases)}:
            channel = self.channels[position]
            table = sample.tables[channel.source]
            if channel.fill is not None and table is not None:
                dense_size = len(sample) * len(channel.fill) * dtype.itemsize
                size += (
                    size_of(table) if channel.is_sparse else dense_size * (1 + channel.skips_zeros)
                )
        return size

    def diagonals(self, operands: list[Operand | None], n_rows: int) -> Array:
        """k(x, x) before normalisation, as (n_base_kernels, n_rows)."""
        diagonals = np.zeros((len(self.members), n_rows))
        for group, operand in zip(self.groups, operands, strict=True):
            if operand is not None:
                for k in group.members:
                    diagonals[k] = self.members[k].formula._values(*[operand.own] * 3)
        return diagonals

    def rows(
        self, sample: Sample, operands: list[Operand | None], means: Array | None, dtype: DTypeLike
    ) -> Rows:
        """Add the terms. `means` holds each row's mean kernel value against the training rows;
        None where it cancels out of every score.
        """
        present = sample.present[self.sources]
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

    def measures(
        self, left: Rows, right: Rows, bases: Array
    ) -> Iterator[tuple[int, Array, Operand, Operand]]:
        """For each of these base kernels: its position, its measure's tile and both operands."""
        for group, first, second in zip(self.groups, left.operands, right.operands, strict=True):
            wanted = [k for k in group.members if bases[k]]
            if wanted and first is not None and second is not None:
                measure = group.measure.pairs(first, second)
                for k in wanted:
                    yield k, measure, first, second

    def combined(self, left: Rows, right: Rows, weights: Array) -> Array:
        """The tile of Σ weights[k] K_k between two sets of rows, valid until the next one."""
        dtype, n_bases = left.terms.dtype, len(self.members)
        used = weights[:n_bases] != 0
        weighted = left.terms * weights[:n_bases, None].astype(dtype)
        out = scratch("combined", (len(left), len(right)), dtype)
        if left.carries or right.carries:
            by_row, by_column = weighted[1:, used], right.terms[:0:-1, used]
            np.matmul(by_row.reshape(-1, len(left)).T, by_column.reshape(-1, len(right)), out=out)
        else:
            out.fill(0)
        for k, measure, first, second in self.measures(left, right, used):
            self.members[k].formula._add(
                out, measure, first, second, weighted[0, k], right.terms[0, k]
            )
        if self.products and weights[n_bases:].any():
            products = np.where(np.arange(len(self)) < n_bases, 0, weights)
            for k, tile in self.each(left, right, products != 0):
                out += dtype.type(weights[k]) * tile
        return out

    def times(self, left: Rows, right: Rows, weights: Array, coef: Array) -> Array:
        """The combined tile times coef. For a plain vector the tile is never formed."""
        if coef.ndim > 1 or self.products:
            return self.combined(left, right, weights) @ coef
        out = np.zeros(len(left))
        if left.carries or right.carries:
            out += np.tensordot(right.terms[:0:-1] @ coef * weights, left.terms[1:], 2)
        for k, measure, first, second in self.measures(left, right, weights != 0):
            sums = self.members[k].formula._times(measure, first, second, right.terms[0, k] * coef)
            out += weights[k] * left.terms[0, k] * sums
        return out

    def each(
        self, left: Rows, right: Rows, used: Array, out: Array | None = None
    ) -> Iterator[tuple[int, Array]]:
        """The position and the tile of each used kernel, made in out[position] if given."""
        n_bases, bases = len(self.members), self.bases_of(used)
        factors = self.bases_of(used & (np.arange(len(self)) >= n_bases))
        corrected = left.terms[2].any(axis=1) | right.terms[2].any(axis=1)
        measures = self.measures(left, right, bases)
        kept = {}
        for group, first, second in zip(self.groups, left.operands, right.operands, strict=True):
            for k in (k for k in group.members if bases[k]):
                tile = (
                    np.empty((len(left), len(right)), left.terms.dtype) if out is None else out[k]
                )
                if corrected[k]:
                    np.matmul(left.terms[1:, k].T, right.terms[:0:-1, k].copy(), out=tile)
                else:
                    tile.fill(0)
                if first is not None and second is not None:
                    measured = next(measures)[1:]
                    self.members[k].formula._add(
                        tile, *measured, left.terms[0, k], right.terms[0, k]
                    )
                if factors[k]:
                    kept[k] = tile
                if used[k]:
                    yield k, tile
        for position in np.flatnonzero(used[n_bases:]).tolist():
            first_base, *others = self.products[position]
            tile = np.empty_like(kept[first_base]) if out is None else out[n_bases + position]
            tile[:] = kept[first_base]
            for base in others:
                tile *= kept[base]
            yield n_bases + position, tile
