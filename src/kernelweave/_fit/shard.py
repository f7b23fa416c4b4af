"""Some of the training rows, with what is to be learned from them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array, Index, Table, size_of
from kernelweave._data.identity import combined_hashes, merge_repeats, row_hashes
from kernelweave._data.sample import Sample, stacked
from kernelweave._outcomes.outcome import Targets
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.screening import Labels
from kernelweave._transforms.stage import Transforms


@dataclass
class Shard:
    """`rows` are positions in the caller's data. `hashes` are set by `hashed`.

    A method that takes `resources` can be given to `Shards.derive`.
    """

    sample: Sample
    targets: Targets
    rows: Array
    hashes: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __sizeof__(self) -> int:
        return sum(map(size_of, [*self.sample.tables, *vars(self.targets).values(), self.rows]))

    def __add__(self, other: Self) -> Self:
        """The rows of both, in the order of the caller's data."""
        pairs = zip(self.sample.tables, other.sample.tables, strict=True)
        tables = [
            stacked([_or_zeros(ours, len(self), theirs), _or_zeros(theirs, len(other), ours)])
            for ours, theirs in pairs
        ]
        sample = Sample(tables, np.hstack([self.sample.present, other.sample.present]))
        by_row = map(stacked, zip(self._by_row(), other._by_row(), strict=True))
        values, weights, groups, rows, hashes = by_row
        targets = Targets(self.targets.outcome, values, weights, groups)
        return type(self)(sample, targets, rows, hashes).take(np.argsort(rows, kind="stable"))

    def _by_row(self) -> tuple[Array | None, ...]:
        targets = self.targets
        return targets.values, targets.weights, targets.groups, self.rows, self.hashes

    def take(self, rows: Index, weights: Array | None = None) -> Self:
        targets = self.targets.take(rows)
        hashes = None if self.hashes is None else self.hashes[rows]
        targets.weights = targets.weights if weights is None else weights
        return type(self)(self.sample.take(rows), targets, self.rows[rows], hashes)

    def hashed(self, resources: Resources | None = None) -> Self:
        return replace(self, hashes=row_hashes(self.sample))

    def transformed(self, resources: Resources, transforms: Transforms) -> Self:
        return replace(self, sample=transforms(self.sample))

    def fit_transforms(self, transforms: Transforms) -> Transforms:
        return transforms.fitted(self.sample, self.targets.y, self.targets.weights)

    def labels(self, ranks: Array, masks: Array) -> Labels:
        """For screening under each mask of rows. Repeats count as one row of their total weight."""
        targets, weights = self.targets, np.zeros(len(self))
        rows, totals = merge_repeats(targets.identities(ranks), targets.weights)
        weights[rows] = totals
        return Labels(targets.outcome.standardised(targets), masks * weights)

    @property
    def units(self) -> Array:
        """What is held out as one: a group, or else a row and its repeats."""
        units = self.hashes if self.targets.groups is None else self.targets.groups
        assert units is not None
        return units

    def priorities(self, seed: int) -> Array:
        """Uniform numbers from 0 to 1 that follow from a row's content, so repeats share one."""
        assert self.hashes is not None
        bits = combined_hashes(self.targets.identities(self.hashes), np.full(len(self), seed))
        return (bits >> 11) / 2.0**53

    def without_repeats(self) -> Self:
        """Repeats merged into one row with their total weight."""
        return self.take(*merge_repeats(self.priorities(0), self.targets.weights))


def _or_zeros(table: Table, n_rows: int, like: Table) -> Table:
    """A batch in which no row has a view may have no table for it."""
    if table is not None or like is None:
        return table
    zeros = sparse.csr_array((n_rows, like.shape[1]), dtype=like.dtype)
    return zeros if sparse.issparse(like) else zeros.toarray()
