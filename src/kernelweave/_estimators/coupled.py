"""What the classifiers that learn a score for each view share."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._estimators.classifier import KernelClassifier
from kernelweave._estimators.inputs import Training
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._solvers.coupled_machine import view_terms


@dataclass(eq=False, repr=False, kw_only=True)
class CoupledClassifier(KernelClassifier):
    """A task's score is the mean of the scores of the views that the row has."""

    def _with_classes(self, training: Training) -> tuple[Training, Array]:
        training, classes = super()._with_classes(training)
        present = training.layout.views_present(training.sample)
        for name, rows in zip(training.layout.names, present.T, strict=True):
            if rows.any() and len(lacking := np.setdiff1d(training.y, training.y[rows])):
                warnings.warn(
                    f"No training row of class {listing(classes[lacking])} has view {name!r}, so "
                    "that view's own score cannot learn the class, and misleads the others. Drop "
                    "the view, or use MKMEDClassifier.",
                    stacklevel=3,
                )
        return training, classes

    def _most_exact_rows(self) -> int:
        return 30_000

    def _n_mixes(self, layout: Layout) -> int:
        return len(layout.names)

    def _keep_weights(self, kernels: KernelSet, weights: Array, layout: Layout) -> None:
        super()._keep_weights(kernels, weights.mean(axis=0, keepdims=True), layout)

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
        present = self._layout.views_present(sample)
        return view_terms(scores - np.tile(self.intercept_, present.shape[1]), present)
