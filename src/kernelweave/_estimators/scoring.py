"""Scoring new rows with a fitted expansion."""

from typing import Any

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._estimators.base import MultiViewEstimator
from kernelweave._estimators.lazy import lazy_on_dask
from kernelweave._model.expansion import Expansion
from kernelweave._model.row_expansion import RowExpansion


class ExpansionEstimator(MultiViewEstimator):
    """Scores that are sums of basis functions, each on a training row."""

    _expansion: Expansion | RowExpansion

    def _scores(self, X: Any, view: str | None = None) -> Array:
        sample = self._read(X, view)
        with self._resources() as resources:
            return self._expansion.scores(sample, resources)

    @lazy_on_dask
    def view_contributions(self, X: Any) -> Array:
        """Each view's part in each task's score, as (n_rows, n_views, n_tasks).

        Summed over views and added to `intercept_`, they give the tasks' scores. A view that a
        row lacks gives its mean part, or 0 in MVMED and SVM-2K.
        """
        return self._contributions(self._read(X))

    def _contributions(self, sample: Sample) -> Array:
        with self._resources() as resources:
            return self._expansion.contributions(sample, len(self._layout.names), resources)
