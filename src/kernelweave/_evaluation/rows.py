"""The rows of an evaluation, in whatever form the estimators take them."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array, Table, dense, size_of
from kernelweave._outcomes.outcome import Targets

Features: TypeAlias = pd.DataFrame | pd.Series | Table


@dataclass
class Rows:
    """Some samples: their features `X`, their labels and their IDs.

    `present` says which samples have which views, as (n_views, n_rows). With `pairwise`, X holds
    precomputed kernels, with a column for each training row.
    """

    X: Features
    targets: Targets
    ids: Array
    present: Array
    pairwise: bool
    groups_reach_fit: bool = True

    @classmethod
    def of(cls, X: Any, targets: Targets, present: Array, pairwise: bool) -> Self:
        is_pandas = isinstance(X, pd.DataFrame | pd.Series)
        ids = X.index.to_numpy() if is_pandas else np.arange(len(targets.values))
        if sparse.issparse(X):
            X = X.tocsr()
        elif pairwise or not is_pandas:
            X = np.asarray(X)
        return cls(X, targets, ids, present, pairwise)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def n_bytes(self) -> int:
        """The size of X."""
        if isinstance(self.X, pd.DataFrame):
            return int(self.X.memory_usage().sum())
        return size_of(self.X)

    def take(self, rows: Array, training: Array) -> Self:
        """These `rows`. Of precomputed kernels, only the columns of the `training` rows stay."""
        index = np.ix_(rows, training) if self.pairwise else rows
        return replace(
            self,
            X=self._by_position[index],
            targets=self.targets.take(rows),
            ids=self.ids[rows],
            present=self.present[:, rows],
        )

    def on_columns(self, columns: Array, numbers: Array) -> Self:
        """The same rows with these columns, and further `numbers`, as their only view."""
        X: Features = numbers
        if len(columns):
            whole = pd.DataFrame(dense(self._by_position[:, columns])).reset_index(drop=True)
            X = pd.concat([whole, pd.DataFrame(numbers)], axis=1, ignore_index=True)
        has_any = np.asarray(pd.notna(X)).any(axis=1)
        return replace(self, X=X, present=np.atleast_2d(has_any))

    def with_labels_of(self, rows: Array) -> Self:
        """The same rows, each with the label of the row at its place in `rows`."""
        targets = replace(self.targets, values=self.targets.values[rows])
        return replace(self, targets=targets)

    @property
    def _by_position(self) -> Features:
        return getattr(self.X, "iloc", self.X)
