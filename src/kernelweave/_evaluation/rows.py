"""The rows of an evaluation, in whatever form the estimators take them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, dense
from kernelweave._checks import warn
from kernelweave._outcomes.outcome import Supervised, Targets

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
    def of(cls, X: Any, targets: Targets, present: Array, pairwise: bool) -> Self:
        is_pandas = isinstance(X, pd.DataFrame | pd.Series)
        ids = X.index.to_numpy() if is_pandas else np.arange(present.shape[1])
        if pairwise or not is_pandas:
            X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        return cls(X, targets, ids, present, pairwise)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Array, training: Array) -> Self:
        """`training` says which columns of a precomputed kernel stay."""
        X = getattr(self.X, "iloc", self.X)[np.ix_(rows, training) if self.pairwise else rows]
        by_row = self.targets.take(rows), self.ids[rows], self.present[:, rows]
        return type(self)(X, *by_row, self.pairwise)

    def on_columns(self, columns: Array) -> Self:
        """With these columns as the only view."""
        X = dense(getattr(self.X, "iloc", self.X)[:, columns])
        return replace(self, X=X, present=np.atleast_2d(np.asarray(pd.notna(X)).any(axis=1)))

    def relabelled(self, rows: Array) -> Self:
        return replace(self, targets=replace(self.targets, values=self.targets.values[rows]))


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
