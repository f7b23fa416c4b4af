"""What every classifier shares: classes, and the step from scores to labels and probabilities."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from kernelweave._arrays import Array
from kernelweave._checks import check_choice
from kernelweave._data.join import match_rows
from kernelweave._estimators.base import MultiViewEstimator
from kernelweave._estimators.inputs import Training, class_factors, encode_classes, read_labels
from kernelweave._estimators.kernel_machine import KernelMachine
from kernelweave._estimators.lazy import lazy_accuracy, lazy_on_dask
from kernelweave._fit.goals import Classification
from kernelweave._outcomes.schemes import Scheme
from kernelweave._runtime.dask import is_lazy

# Pairs of classes are much the faster on many rows, unless there are very many pairs.
_PAIRWISE_ROWS, _PAIRWISE_CLASSES = 4000, 30


def _calibrates(estimator: Any) -> bool:
    if not estimator.calibrate:
        raise AttributeError("predict_proba needs calibrate=True.")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, MultiViewEstimator):
    """A subclass sets `classes_`, `_scheme` and `_sharpness`, and gives its tasks' `_scores`."""

    class_weight: Any = None
    calibrate: bool = True

    def _with_classes(self, training: Training) -> tuple[Training, Array]:
        """The rows of nonzero weight, with class codes as y and class weights applied."""
        labels, weights = read_labels(training.y, len(training.sample)), training.weights
        if self.class_weight is not None and weights.any() and training.shards is None:
            weights = weights * class_factors(self.class_weight, labels, weights)
        training = replace(training, y=labels, weights=weights).without_weightless()
        classes, codes = encode_classes(training.y)
        return replace(training, y=codes), classes

    def _keep_classes(self, classes: Array, scheme: Scheme, sharpness: float | None) -> None:
        self.classes_, self._scheme, self._sharpness = classes, scheme, sharpness

    @lazy_on_dask
    def decision_function(self, X: Any, view: str | None = None) -> Array:
        """Raw scores: (n_rows,), positive for `classes_[1]`, or else (n_rows, n_classes)."""
        scores = self._scores(X, view)
        return self._scheme.decision(scores)

    @lazy_on_dask
    def predict(self, X: Any, view: str | None = None) -> Array:
        """The class of each row; with `view`, from that view alone."""
        scores = self._scores(X, view)
        return self.classes_[self._scheme.winners(scores)]

    @available_if(_calibrates)
    @lazy_on_dask
    def predict_proba(self, X: Any, view: str | None = None) -> Array:
        """Probabilities in the order of `classes_`, calibrated on held-out training scores."""
        scores = self._scores(X, view)
        if self._sharpness is None:
            raise ValueError("This model was fitted with calibrate=False; fit it again.")
        return self._scheme.probabilities(scores, self._sharpness)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Labels are matched to rows as in `fit`."""
        if is_lazy(X):
            return lazy_accuracy(self, X, y, sample_weight)
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        return super().score(X, **by_row)


@dataclass(eq=False, repr=False, kw_only=True)
class KernelClassifier(Classifier, KernelMachine):
    multiclass: str = "auto"

    def _strengths(self) -> list[float]:
        raise NotImplementedError

    def _keep_strength(self, strength: float) -> None:
        raise NotImplementedError

    def _most_exact_rows(self) -> int:
        return 75_000

    def _prefers_pairs(self, training: Training, n_classes: int) -> bool:
        many = len(training.sample) > _PAIRWISE_ROWS and n_classes <= _PAIRWISE_CLASSES
        return many and self._is_exact(training)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, choosing whatever is "auto" from these rows alone.

        Parameters
        ----------
        X : array, sparse matrix, data frame, dict of one table a view, or precomputed kernels;
            or a Dask array or frame, to fit on the active cluster
        y : a label for each row
        sample_weight : a row of weight k counts as k copies of it; optional
        groups : rows of one group, such as one patient's, are held out together; optional
        """
        self._require_y(y)
        check_choice("multiclass", self.multiclass, ("auto", "ovr", "ovo"))
        strengths = self._strengths()
        with self._fitting(X, y, sample_weight, groups) as (training, resources):
            training, classes = self._with_classes(training)
            automatic = self.multiclass == "auto" and self._prefers_pairs(training, len(classes))
            scheme = Scheme(len(classes), automatic or self.multiclass == "ovo")
            goal = Classification(training.y, training.weights, training.groups, scheme)
            outcome = self._search(training, goal, strengths, resources, self.calibrate)
        self._keep_classes(classes, scheme, outcome.sharpness)
        self._keep_strength(outcome.strength)
        return self._finish(training)
