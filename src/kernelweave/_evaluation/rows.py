"""Labelled rows, and what one estimator makes of some after training on others."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_regressor

from kernelweave._arrays import Array
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample
from kernelweave._evaluation.baselines import Entry


@dataclass
class Rows:
    """`present` is (n_views, n_rows). With `pairwise`, X has a column for each training row."""

    X: Any
    y: Array
    ids: Array
    groups: Array | None
    present: Array
    pairwise: bool

    @classmethod
    def of(cls, X: Any, y: Array, groups: Array | None, layout: Layout, sample: Sample) -> Self:
        ids = X.index.to_numpy() if isinstance(X, pd.DataFrame) else np.arange(len(y))
        if sparse.issparse(X):
            X = sparse.csr_array(X)
        elif isinstance(layout, KernelLayout):
            X = np.asarray(layout.in_training_order(X))
        elif not isinstance(X, pd.DataFrame):
            X = np.asarray(X)
        return cls(
            X, y, ids, groups, layout.views_present(sample).T, isinstance(layout, KernelLayout)
        )

    def take(self, rows: Array, training: Array) -> Self:
        """`training` says which columns of a precomputed kernel stay."""
        if self.pairwise:
            X = self.X[np.ix_(rows, training)]
        else:
            X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        groups = None if self.groups is None else self.groups[rows]
        return type(self)(
            X, self.y[rows], self.ids[rows], groups, self.present[:, rows], self.pairwise
        )


@dataclass
class Outcome:
    """Predicted class codes or targets, and for classes a probability or score for each one."""

    predicted: Array
    ranking: Array
    model: Any = None


def train_and_test(entry: Entry, train: Rows, test: Rows, classes: Array) -> Outcome:
    """A sample that lacks a single view's data gets the guess that needs none."""
    regression = is_regressor(entry.estimator)
    outcome = _guess(train.y, len(test.y), classes, regression)
    tested = np.arange(len(test.y))
    if entry.view is not None and not (
        train.present[entry.view].all() and test.present[entry.view].all()
    ):
        trained, tested = (np.flatnonzero(own.present[entry.view]) for own in (train, test))
        if len(pd.unique(train.y[trained])) < 2 or not len(tested):
            return outcome
        train, test = train.take(trained, trained), test.take(tested, trained)
    groups = train.groups if train.groups is not None and np.ptp(train.groups) else None
    outcome.model = model = clone(entry.estimator).fit(train.X, train.y, groups=groups)
    if regression:
        outcome.predicted[tested] = model.predict(test.X)
        return outcome
    if hasattr(model, "predict_proba"):
        ranking, unseen = model.predict_proba(test.X), 0.0
    else:
        ranking, unseen = model.decision_function(test.X), -np.inf
        ranking = np.c_[-ranking, ranking] if ranking.ndim == 1 else ranking
        outcome.ranking[:] = 0
    own = classes.searchsorted(model.classes_)
    outcome.ranking[tested] = unseen
    outcome.ranking[np.ix_(tested, own)] = ranking
    outcome.predicted[tested] = own[ranking.argmax(axis=1)]
    return outcome


def _guess(y: Array, n_rows: int, classes: Array, regression: bool) -> Outcome:
    if regression:
        return Outcome(np.full(n_rows, y.mean()), np.empty((n_rows, 0)))
    shares = np.bincount(classes.searchsorted(y), minlength=len(classes)) / len(y)
    return Outcome(np.full(n_rows, shares.argmax()), np.tile(shares, (n_rows, 1)))
