"""EMKL's basis functions, and the fitted model that sums them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, Table, reciprocal, spans
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.measures import Dot, Operand
from kernelweave._resources import Resources
from kernelweave._views.sample import Sample

# Squared distances below this share of the rows' squared lengths are rounding error.
_ROUNDING = 1e-13
# Smaller values add nothing, and their products would be subnormal numbers, which are slow.
_LEAST_EXPONENT = -100.0
_BLOCK_ROWS, _SCRATCH_SHARE = 256, 0.1


def operand_of(channel: Channel, table: Table) -> Operand:
    return channel.operand(channel.transform(table, np.float64), Dot(), np.float64)


def squared_distances(left: Operand, right: Operand) -> Array:
    squares = Dot().pairs(left, right)
    squares *= -2
    squares += (1 - _ROUNDING) * left.own[:, None]
    squares += (1 - _ROUNDING) * right.own
    return np.maximum(squares, 0, out=squares)


def gaussian(squares: Array, widths: Array | float) -> Array:
    """exp(−squares / widths²), in place."""
    with np.errstate(over="ignore"):
        squares /= widths
        squares /= -widths
    return np.exp(np.maximum(squares, _LEAST_EXPONENT, out=squares), out=squares)


def block_rows(resources: Resources, n_columns: int) -> int:
    """How many rows of this many numbers each thread may work on at a time."""
    rows, per_row = _BLOCK_ROWS, 32 * n_columns * resources.n_threads
    while rows > 1 and not resources.memory.allows(rows * per_row / _SCRATCH_SHARE):
        rows //= 2
    return rows


@dataclass
class RowBasis:
    """k_i(x) = the mean over views v of exp(−‖x_v − centre_iv‖² / widths[v, i]²)

    A view that centre i lacks adds nothing to k_i. A view that x lacks adds `means[v, i]`, its
    term's mean over the training rows.
    """

    channels: list[Channel]
    centres: Sample
    widths: Array
    means: Array

    def __len__(self) -> int:
        return len(self.centres)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "operands"}

    @cached_property
    def operands(self) -> list[Operand]:
        return list(map(operand_of, self.channels, self.centres.tables))

    def stretched(self, views: Array, factor: float) -> Self:
        """The same centres, with the widths of the masked views multiplied."""
        wider = replace(self, widths=self.widths * np.where(views, factor, 1)[:, None])
        wider.operands = self.operands
        return wider

    def block_rows(self, resources: Resources) -> int:
        widest = max(operand.values.shape[1] for operand in self.operands)
        return block_rows(resources, len(self) + widest)

    def terms(self, sample: Sample) -> Iterator[Array]:
        """Each view's part in the basis functions' values, as (n_rows, n_centres)."""
        for view, (channel, table) in enumerate(zip(self.channels, sample.tables, strict=True)):
            if table is None:
                term = np.empty((len(sample), len(self)))
            else:
                with np.errstate(over="ignore", invalid="ignore"):
                    squares = squared_distances(operand_of(channel, table), self.operands[view])
                term = gaussian(squares, self.widths[view])
                term *= self.centres.present[view] / len(self.channels)
            term[~sample.present[view]] = self.means[view]
            yield term

    def values(self, sample: Sample, rows: Array, resources: Resources) -> Array:
        """S, with S[j, i] = k_i(x_j), on these rows of the sample."""
        out = np.zeros((len(rows), len(self)))

        def fill(block: slice) -> None:
            for term in self.terms(sample.take(rows[block])):
                out[block] += term

        resources.map(fill, spans(len(rows), self.block_rows(resources)))
        return out

    def learn_means(
        self, sample: Sample, rows: Array, weights: Array, resources: Resources
    ) -> None:
        if len(self.channels) == 1:  # a row must have some view
            return

        def sums(block: slice) -> Array:
            part = sample.take(rows[block])
            pairs = zip(part.present, self.terms(part), strict=True)
            return np.array([(weights[block] * present) @ term for present, term in pairs])

        total = np.zeros_like(self.means)
        blocks = spans(len(rows), self.block_rows(resources))
        for batch in spans(len(blocks), 4 * resources.n_threads):
            total += sum(resources.map(sums, blocks[batch]))
        masses = [weights[present[rows]].sum() for present in sample.present]
        self.means = total * reciprocal(np.array(masses))[:, None]


@dataclass
class RowExpansion:
    """score_c(x) = Σ_i coef[i, c] k_i(x) + intercept[c]"""

    basis: RowBasis
    coef: Array
    intercept: Array

    def scores(self, sample: Sample, resources: Resources) -> Array:
        """(n_rows, n_scores)."""
        return self._sums(sample, 1, resources)[:, 0] + self.intercept

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """(n_rows, n_views, n_scores), without the intercepts."""
        return self._sums(sample, n_views, resources)

    def _sums(self, sample: Sample, n_parts: int, resources: Resources) -> Array:
        out = np.zeros((len(sample), n_parts, self.coef.shape[1]))

        def add(rows: slice) -> None:
            for view, term in enumerate(self.basis.terms(sample.take(rows))):
                out[rows, view % n_parts] += term @ self.coef

        resources.map(add, spans(len(sample), self.basis.block_rows(resources)))
        if not (finite := np.isfinite(out).all(axis=(1, 2))).all():
            raise ValueError(
                f"Row {finite.argmin()} is on a far larger scale than the training rows."
            )
        return out
