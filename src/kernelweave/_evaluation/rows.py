"""Labelled rows, and what one estimator makes of some after training on others."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample
from kernelweave._evaluation.baselines import Entry
from kernelweave._outcomes.outcome import Prediction, Supervised, Targets

_SIGNIFICANCE, _LEAST_PER_PATTERN = 0.01, 5


@dataclass
class Rows:
    """`present` is (n_views, n_rows). With `pairwise`, X has a column for each training row."""

    X: Any
    targets: Targets
    ids: Array
    present: Array
    pairwise: bool

    @classmethod
    def of(cls, X: Any, targets: Targets, layout: Layout, sample: Sample) -> Self:
        ids = X.index.to_numpy() if isinstance(X, pd.DataFrame) else np.arange(len(sample))
        if isinstance(layout, KernelLayout):
            X = np.asarray(layout.in_training_order(X))
        elif not isinstance(X, pd.DataFrame):
            X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        return cls(
            X, targets, ids, layout.views_present(sample).T, isinstance(layout, KernelLayout)
        )

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Array, training: Array) -> Self:
        """`training` says which columns of a precomputed kernel stay."""
        X = getattr(self.X, "iloc", self.X)[np.ix_(rows, training) if self.pairwise else rows]
        by_row = self.targets.take(rows), self.ids[rows], self.present[:, rows]
        return type(self)(X, *by_row, self.pairwise)


def train_and_test(
    entry: Entry, outcome: Supervised, train: Rows, test: Rows
) -> tuple[Prediction, Any]:
    """The prediction and its model. A sample that lacks a single view gets the plain guess."""
    guess, tested = outcome.guess(train.targets.values, len(test)), np.arange(len(test))
    if entry.view is not None and not all(rows.present[entry.view].all() for rows in (train, test)):
        trained, tested = (np.flatnonzero(rows.present[entry.view]) for rows in (train, test))
        if len(np.unique(train.targets.values[trained])) < 2 or not len(tested):
            return guess, None
        train, test = train.take(trained, trained), test.take(tested, trained)
    groups = train.targets.groups
    groups = groups if groups is not None and np.ptp(groups) else None
    model = clone(entry.estimator).fit(train.X, train.targets.y, groups=groups)
    prediction = outcome.predicted_by(model, test.X)
    guess.scores *= prediction.are_probabilities
    guess.values[tested], guess.scores[tested] = prediction.values, prediction.scores
    return replace(guess, are_probabilities=prediction.are_probabilities), model


def warn_if_missingness_predicts(present: Array, outcome: Supervised, values: Array) -> None:
    """`present` is (n_views, n_rows)."""
    _, patterns, counts = np.unique(present.T, axis=0, return_inverse=True, return_counts=True)
    patterns = np.where(counts[patterns] < _LEAST_PER_PATTERN, -1, patterns).ravel()
    kinds, sizes = np.unique(patterns, return_counts=True)
    if (sizes >= _LEAST_PER_PATTERN).sum() < 2 or len(np.unique(values)) < 2:
        return
    kept = np.isin(patterns, kinds[sizes >= _LEAST_PER_PATTERN])
    if (chance := outcome.independence(values[kept], patterns[kept])) < _SIGNIFICANCE:
        warn(
            f"The pattern of missing views alone predicts the label (p = {chance:.1g}), so these "
            "scores may reflect how the data was collected. Check them on the complete samples."
        )
