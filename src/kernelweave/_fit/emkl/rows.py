"""Which training rows are the same, and which of them carry a basis function."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample, places_from
from kernelweave._data.sampling import by_content, distinct_rows, stratified_sample
from kernelweave._fit.goals import Goal


def evenly(ordered: Array, count: int) -> Array:
    """At most `count` entries at equal steps."""
    if len(ordered) <= count:
        return ordered
    return ordered[(2 * np.arange(count) + 1) * len(ordered) // (2 * count)]


@dataclass
class DistinctRows:
    """The training rows with repeats merged, which makes repeating a row the same as weighting it.

    `rows` holds positions in the sample. Rows that differ only in label or group share a number
    in `points`, and so a basis function. `view_keys`, (n_views, n_rows), depend on content alone;
    `keys`, by which rows are ordered, do not depend on the views' units either.
    """

    rows: Array
    goal: Goal
    points: Array
    view_keys: Array
    keys: Array

    @classmethod
    def of(cls, sample: Sample, goal: Goal, widths: list[Array], seed: int) -> Self:
        """Rows that the caller gave different `widths` are different points."""
        keys = sample.view_keys(seed)
        places, points = places_from(keys, sample.present), np.zeros(len(sample), np.int64)
        for column in (*keys, *widths):
            points = pd.factorize(points * len(sample) + pd.factorize(column)[0])[0]
        rows, weights = distinct_rows(points[None], goal)
        if len(rows) == len(sample):  # copies would set the peak of memory on many rows
            return cls(rows, goal, points, keys, places)
        goal = replace(goal.take(rows), weights=weights)
        return cls(rows, goal, points[rows], keys[:, rows], places[rows])

    @property
    def n_points(self) -> int:
        return int(self.points.max()) + 1

    def sampled(self, size: int) -> Self:
        if len(self.rows) <= size:
            return self
        which, factors = stratified_sample(self.keys, self.goal.strata(), size)
        goal = replace(self.goal.take(which), weights=self.goal.weights[which] * factors)
        points = pd.factorize(self.points[which])[0]
        return type(self)(
            self.rows[which], goal, points, self.view_keys[:, which], self.keys[which]
        )

    def centres(self, count: int) -> Array:
        """A row for each of at most `count` points, spread over the strata and the data."""
        ordered = np.lexsort((self.keys, by_content(self.goal.strata(), self.keys)))
        firsts = np.sort(np.unique(self.points[ordered], return_index=True)[1])
        return np.sort(evenly(ordered[firsts], count))
