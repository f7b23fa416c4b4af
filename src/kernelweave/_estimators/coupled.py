"""What the classifiers that learn a score for each view share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._estimators.classifier import KernelClassifier
from kernelweave._estimators.inputs import Training
from kernelweave._gram.gram import Gram
from kernelweave._solvers.coupled_machine import view_terms
from kernelweave._views.layout import Layout
from kernelweave._views.sample import Sample


@dataclass(eq=False, repr=False, kw_only=True)
class CoupledClassifier(KernelClassifier):
    """A task's score is the mean of the scores of the views that the row has."""

    def _keep_weights(self, gram: Gram, weights: Array, layout: Layout) -> None:
        super()._keep_weights(gram, weights.mean(axis=0, keepdims=True), layout)

    def _finish(self, training: Training) -> Self:
        self.view_intercepts_ = self.intercept_.reshape(len(training.layout.names), -1)
        self.intercept_ = self.view_intercepts_.mean(axis=0)
        return super()._finish(training)

    def _scores(self, X: Any, view: str | None = None) -> Array:
        return self._contributions(self._read(X, view)).sum(axis=1) + self.intercept_

    def _contributions(self, sample: Sample) -> Array:
        """A view's own score less `intercept_`, over the number of views that the row has."""
        with self._resources() as resources:
            scores = self._expansion.scores(sample, resources)
        n_views = len(self._layout.names)
        present = sample.present.T @ (self._layout.table_views()[:, None] == np.arange(n_views))
        return view_terms(scores - np.tile(self.intercept_, n_views), present)
