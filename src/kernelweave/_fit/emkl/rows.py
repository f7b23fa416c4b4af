"""Which training rows are the same, and which of them carry a basis function."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.identity import combined_hashes, merge_repeats, row_ranks
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import evenly_spaced, strata_by_content, stratified_sample
from kernelweave._outcomes.outcome import Targets


@dataclass
class DistinctRows:
    """The training rows with repeats merged, which makes repeating a row the same as weighting it.

    `rows` holds positions in the sample, and `ranks` orders them. Rows that differ only in label
    or group share a number in `points`, and so a basis function.
    """

    rows: Array
    targets: Targets
    points: Array
    ranks: Array

    @classmethod
    def of(cls, sample: Sample, targets: Targets, widths: list[Array], seed: int) -> Self:
        """Rows that the caller gave different `widths` are different points."""
        ranks = row_ranks(sample, seed)
        points = pd.factorize(combined_hashes(ranks, *widths))[0]
        rows, weights = merge_repeats(targets.identities(points), targets.weights)
        if len(rows) == len(sample):  # copies would set the peak of memory on many rows
            return cls(rows, targets, points, ranks)
        merged = replace(targets.take(rows), weights=weights)
        return cls(rows, merged, points[rows], ranks[rows])

    @property
    def n_points(self) -> int:
        return int(self.points.max()) + 1

    def sampled(self, size: int) -> Self:
        """At most `size` of these rows, weighted to stand for all."""
        if len(self.rows) <= size:
            return self
        which, factors = stratified_sample(self.ranks, self.targets.strata, size)
        targets = replace(self.targets.take(which), weights=self.targets.weights[which] * factors)
        points = pd.factorize(self.points[which])[0]
        return type(self)(self.rows[which], targets, points, self.ranks[which])

    def centres(self, count: int) -> Array:
        """A row for each of at most `count` points, spread over the strata and the data."""
        strata = strata_by_content(self.targets.strata, self.ranks)
        ordered = np.lexsort((self.ranks, strata))
        _, firsts = np.unique(self.points[ordered], return_index=True)
        one_for_each_point = ordered[np.sort(firsts)]
        return np.sort(evenly_spaced(one_for_each_point, count))
