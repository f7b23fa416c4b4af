"""The public methods of classifiers and regressors, which the estimators mix in."""

from typing import TYPE_CHECKING, Any, Self

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._data.frames import is_lazy
from kernelweave._data.join import match_rows
from kernelweave._estimators.base import (
    Estimator,
    fitted_model,
    has_precomputed_kernels,
    read_rows,
    resources_for,
)
from kernelweave._estimators.lazy import lazy_accuracy, lazy_on_dask, lazy_r2
from kernelweave._estimators.parameters import classes_of
from kernelweave._outcomes.numbers import Numbers

if TYPE_CHECKING:
    _Host = Estimator
else:
    _Host = object


def _calibrates(estimator: Any) -> bool:
    if not estimator.calibrate:
        raise AttributeError("predict_proba needs calibrate=True.")
    return True


def takes_batches(estimator: Any) -> bool:
    if has_precomputed_kernels(estimator):
        raise AttributeError("partial_fit cannot use precomputed kernels: their width is fixed.")
    return True


def _outcome(estimator: Any) -> Any:
    return fitted_model(estimator).outcome


@lazy_on_dask
def view_contributions(self: Any, X: Any) -> Array:
    """Each view's part in each task's score, as (n_rows, n_views, n_tasks).

    Summed over views and added to `intercept_`, they give the tasks' scores. A view that a row
    lacks gives its mean part, or 0 in MVMED and SVM-2K.
    """
    sample = read_rows(self, X)
    return fitted_model(self).contributions(sample, resources_for(self))


@available_if(takes_batches)
def partial_fit(self: Any, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Any:
    """Learn from one more batch of rows, which should come in random order.

    The model has `rank` landmarks. It goes on from a low-rank `fit`, and after `load`.

    Parameters
    ----------
    X, y, sample_weight : as in `fit`
    classes : every class that any batch has; needed with the first batch
    """
    outcome = classes_of(self).declared(classes, getattr(self, "classes_", None))
    return self._fit(outcome, X, y, sample_weight, None, batches=True)


class Classifier(ClassifierMixin, _Host):
    view_contributions = view_contributions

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
        return self._fit(classes_of(self), X, y, sample_weight, groups)

    @lazy_on_dask
    def decision_function(self, X: Any, view: str | None = None) -> Array:
        """Raw scores: (n_rows,), positive for `classes_[1]`, or else (n_rows, n_classes)."""
        return _outcome(self).decision(self._scores(X, view))

    @lazy_on_dask
    def predict(self, X: Any, view: str | None = None, threshold: float | None = None) -> Array:
        """The class of each row; with `view`, from that view alone.

        With `threshold`, a row is of the second of two classes if that is at least so probable.
        """
        outcome, scores = _outcome(self), self._scores(X, view)
        if threshold is None:
            return self.classes_[outcome.winners(scores)]
        check_number("threshold", threshold, at_least=0, at_most=1)
        if len(self.classes_) != 2:
            raise ValueError(f"A threshold needs two classes, and there are {len(self.classes_)}.")
        return self.classes_[(outcome.probabilities(scores)[:, 1] >= threshold).astype(int)]

    def threshold_for(
        self, *, sensitivity: float | None = None, specificity: float | None = None
    ) -> float:
        """The `threshold` for `predict` that meets a target on the training rows' held-out scores.

        Parameters
        ----------
        sensitivity : the share of `classes_[1]` that must be found
        specificity : the share of `classes_[0]` that must be found; give one of the two
        """
        given = {"sensitivity": sensitivity, "specificity": specificity}
        target = {name: share for name, share in given.items() if share is not None}
        return _outcome(self).threshold(*_outcome(self).recall_for(target))

    @available_if(_calibrates)
    @lazy_on_dask
    def predict_proba(self, X: Any, view: str | None = None) -> Array:
        """Probabilities in the order of `classes_`, calibrated on held-out training scores."""
        return _outcome(self).probabilities(self._scores(X, view))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Labels are matched to rows as in `fit`."""
        if is_lazy(X):
            return lazy_accuracy(self, X, y, sample_weight)
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        return super().score(X, **by_row)


class Regressor(RegressorMixin, _Host):
    view_contributions = view_contributions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to y, shaped (n_rows,) or (n_rows, n_targets). Tuning keeps groups whole."""
        return self._fit(Numbers(), X, y, sample_weight, groups)

    @lazy_on_dask
    def predict(self, X: Any, view: str | None = None) -> Array:
        """Predictions, shaped as y was; with `view`, from that view alone."""
        return _outcome(self).decode(self._scores(X, view))

    @lazy_on_dask
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Lower and upper bounds that hold the target in about this share of new rows.

        The shape is (n_rows, 2), or (n_rows, n_targets, 2) if y had two dimensions. The width comes
        from held-out errors on the training rows. They also chose the settings, so the coverage is
        approximate, and it holds on average over rows like those, not for each one.
        """
        check_number("coverage", coverage, above=0, at_most=0.999)
        return _outcome(self).interval(self._scores(X), coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions. Targets are matched to rows as in `fit`."""
        if is_lazy(X):
            return lazy_r2(self, X, y, sample_weight)
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        return super().score(X, **by_row)
