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
from kernelweave._solvers.base import Task
from kernelweave._transforms.screening import Labels
from kernelweave._transforms.stage import Transforms


@dataclass
class Shard:
    """Rows of X, cut into views, with their targets.

    `rows` are their positions in the caller's data, and `hashes` are set by `hashed`. A method
    that takes `resources` can be given to `Shards.derive`.
    """

    sample: Sample
    targets: Targets
    rows: Array
    hashes: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __sizeof__(self) -> int:
        parts = [*self.sample.tables, *vars(self.targets).values(), self.rows]
        return sum(map(size_of, parts))

    def __add__(self, other: Self) -> Self:
        """The rows of both, in the order of the caller's data."""
        tables = [
            stacked([_or_zeros(ours, len(self), theirs), _or_zeros(theirs, len(other), ours)])
            for ours, theirs in zip(self.sample.tables, other.sample.tables, strict=True)
        ]
        sample = Sample(tables, np.hstack([self.sample.present, other.sample.present]))
        targets = Targets(
            outcome=self.targets.outcome,
            values=np.concatenate([self.targets.values, other.targets.values]),
            weights=np.concatenate([self.weights, other.weights]),
            groups=_joined(self.targets.groups, other.targets.groups),
        )
        rows = np.concatenate([self.rows, other.rows])
        both = type(self)(sample, targets, rows, _joined(self.hashes, other.hashes))
        return both.take(np.argsort(rows, kind="stable"))

    @property
    def weights(self) -> Array:
        return self.targets.weights

    @property
    def units(self) -> Array:
        """What is held out as one: a group, or else a row and its repeats."""
        units = self.hashes if self.targets.groups is None else self.targets.groups
        assert units is not None
        return units

    def take(self, rows: Index, weights: Array | None = None) -> Self:
        """Some of the rows, with other weights if those are given."""
        targets = self.targets.take(rows)
        if weights is not None:
            targets.weights = weights
        hashes = None if self.hashes is None else self.hashes[rows]
        return type(self)(self.sample.take(rows), targets, self.rows[rows], hashes)

    def tasks(self, rows: Index = slice(None)) -> list[Task]:
        """The model's tasks, on these of the rows."""
        return self.targets.take(rows).tasks()

    def hashed(self, resources: Resources | None = None) -> Self:
        return replace(self, hashes=row_hashes(self.sample))

    def transformed(self, resources: Resources, transforms: Transforms) -> Self:
        return replace(self, sample=transforms(self.sample))

    def labels(self, ranks: Array, masks: Array) -> Labels:
        """The labels to screen by, under each mask of rows. Repeats count as one heavier row."""
        rows, totals = merge_repeats(self.targets.identities(ranks), self.weights)
        weights = np.zeros(len(self))
        weights[rows] = totals
        standardised = self.targets.outcome.standardised(self.targets)
        if standardised is None:  # nothing is screened then, but transforms follow the masks
            standardised = np.empty((len(self), 0))
        return Labels(standardised, masks * weights)

    def priorities(self, seed: int) -> Array:
        """Uniform numbers from 0 to 1 that follow from a row's content, so repeats share one."""
        assert self.hashes is not None
        bits = combined_hashes(self.targets.identities(self.hashes), np.full(len(self), seed))
        return (bits >> 11) / 2.0**53

    def without_repeats(self) -> Self:
        """The rows with repeats merged into one of their total weight."""
        rows, weights = merge_repeats(self.priorities(0), self.weights)
        return self.take(rows, weights)


def _joined(first: Array | None, second: Array | None) -> Array | None:
    if first is None or second is None:
        return None
    return np.concatenate([first, second])


def _or_zeros(table: Table | None, n_rows: int, like: Table | None) -> Table | None:
    """The table, or zeros if there is none, as for a view that no row of a batch has."""
    if table is not None or like is None:
        return table
    zeros = sparse.csr_array((n_rows, like.shape[1]), dtype=like.dtype)
    return zeros if sparse.issparse(like) else zeros.toarray()
