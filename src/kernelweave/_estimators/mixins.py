"""The public methods of classifiers and regressors, which the estimators mix in."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from kernelweave._arrays import Array
from kernelweave._checks import check_number
from kernelweave._data.by_row import read_weights
from kernelweave._data.frames import is_lazy
from kernelweave._data.join import match_rows
from kernelweave._estimators.base import (
    Estimator,
    Fitted,
    fitted_model,
    has_precomputed_kernels,
    read_rows,
    resources_for,
)
from kernelweave._estimators.docstrings import BATCH, PREDICTING, TRAINING, documented
from kernelweave._estimators.lazy import lazy_accuracy, lazy_on_dask, lazy_r2
from kernelweave._estimators.parameters import classes_of
from kernelweave._fit.batches.method import BatchMethod
from kernelweave._model.uncertainty import intervals
from kernelweave._outcomes.classes import Classes
from kernelweave._outcomes.label_sets import LabelSets
from kernelweave._outcomes.numbers import Numbers
from kernelweave._outcomes.outcome import has_columns

if TYPE_CHECKING:
    _Host = Estimator
else:
    _Host = object


def _calibrates(estimator: Estimator) -> bool:
    if not estimator.calibrate:
        raise AttributeError("predict_proba needs calibrate=True.")
    return True


def takes_batches(estimator: Estimator) -> bool:
    if has_precomputed_kernels(estimator):
        raise AttributeError("partial_fit cannot use precomputed kernels: their width is fixed.")
    return True


def _classes(classifier: Estimator) -> Classes | LabelSets:
    return cast(Classes | LabelSets, fitted_model(classifier).outcome)


def _numbers(regressor: Estimator) -> Numbers:
    return cast(Numbers, fitted_model(regressor).outcome)


@lazy_on_dask
@documented(PREDICTING)
def view_contributions(self: Estimator, X: Any) -> Array:
    """Compute each view's part in each task's score.

    A view that a row lacks gives its mean part, or 0 in MVMED and SVM-2K. In those two, a view's
    part is its own score less `intercept_`, divided by the number of views that the row has.

    Returns
    -------
    contributions : ndarray of shape (n_rows, n_views, n_tasks)
        Summed over the views and added to `intercept_`, they give the tasks' scores.
    """
    sample = read_rows(self, X)
    return fitted_model(self).contributions(sample, resources_for(self))


@available_if(takes_batches)
@documented(BATCH)
def partial_fit(
    self: Fitted, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
) -> Fitted:
    """Learn from one more batch of rows, which should come in random order.

    The model has `rank` landmarks. It goes on after `kernelweave.load`, and from `fit`, whose
    support rows then stay its landmarks. A model that it cannot go on from is left as it is, with
    an error. No optimum is checked, so `objective_` and `duality_gap_` are NaN, `converged_` is
    False, and `n_iter_` counts batches. Precomputed kernels, ``rank=None``,
    ``per_class_weights=True`` and ``class_weight="balanced"`` are refused.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The class of each row.
    classes : array-like of shape (n_classes,), default=None
        Every class that any batch has. It is needed with the first batch.

    Returns
    -------
    self : object
        The updated estimator.
    """
    if has_columns(y):
        raise ValueError("partial_fit takes one class for each row. For several labels, use fit.")
    outcome = classes_of(self).declared(classes, getattr(self, "classes_", None))
    return self._fit(BatchMethod(self._method()), outcome, X, y, sample_weight, in_batches=True)


class Classifier(ClassifierMixin, _Host):
    """The public methods of a classifier, whose `_method` gives what is fitted."""

    view_contributions = view_contributions

    @documented(TRAINING)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, choosing whatever is "auto" from these rows alone.

        A Dask array or frame is fitted on the active cluster, by every classifier but EMKL.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            The class of each row. If both X and y have sample IDs, they must agree.
            `MKMEDClassifier` and `MKLClassifier` also take several labels for each row, as a
            column of 0 and 1 for each label. Their other methods then give such columns too.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(self._method(), self._outcome(y), X, y, sample_weight, groups)

    def _outcome(self, y: Any) -> Classes | LabelSets:
        return classes_of(self)

    @lazy_on_dask
    @documented(PREDICTING)
    def decision_function(self, X: Any, view: str | None = None) -> Array:
        """Compute the raw scores of the classes.

        Returns
        -------
        scores : ndarray of shape (n_rows,) or (n_rows, n_classes)
            Two classes have one score, which is positive for ``classes_[1]``. One-against-one gives
            votes, with ties broken by the margins. Dask input gives a Dask array.
        """
        return _classes(self).decision(self._scores(X, view))

    @lazy_on_dask
    @documented(PREDICTING)
    def predict(self, X: Any, view: str | None = None, threshold: float | None = None) -> Array:
        """Predict the class of each row.

        Parameters
        ----------
        threshold : float, default=None
            For two classes, the probability from which a row is given ``classes_[1]``.
            `threshold_for` finds one. By default each row gets the class with the highest score.
            Of several labels, a row gets those that reach it, by default those that score above 0.

        Returns
        -------
        y : ndarray of shape (n_rows,)
            The predicted classes. Dask input gives a Dask array.
        """
        outcome = replace(_classes(self), labels=self.classes_)  # which the user may have renamed
        if threshold is not None:
            check_number("threshold", threshold, at_least=0, at_most=1)
        return outcome.predictions(self._scores(X, view), threshold)

    def threshold_for(
        self, *, sensitivity: float | None = None, specificity: float | None = None
    ) -> float:
        """Find the threshold that meets a target on the training rows' held-out scores.

        It needs two classes and ``calibrate=True``. Give exactly one of the two targets.

        Parameters
        ----------
        sensitivity : float, default=None
            The share of ``classes_[1]`` that must be found, above 0 and at most 1.
        specificity : float, default=None
            The share of ``classes_[0]`` that must be found, above 0 and at most 1.

        Returns
        -------
        threshold : float
            A probability of ``classes_[1]``, to be passed to `predict`.
        """
        given = {"sensitivity": sensitivity, "specificity": specificity}
        target = {name: share for name, share in given.items() if share is not None}
        return _classes(self).threshold_for(target)

    @available_if(_calibrates)
    @lazy_on_dask
    @documented(PREDICTING)
    def predict_proba(self, X: Any, view: str | None = None) -> Array:
        """Estimate the probability of each class.

        The probabilities are calibrated on held-out scores of the training rows, so this method
        exists only with ``calibrate=True``.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes)
            The columns are in the order of `classes_`. A row's largest entry is that of the class
            which `predict` gives it. Dask input gives a Dask array.
        """
        return _classes(self).probabilities(self._scores(X, view))

    @documented(PREDICTING)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            The true classes, which are matched to the rows as in `fit`.

        Returns
        -------
        accuracy : float
            The share of the rows that are predicted correctly.
        """
        if is_lazy(X):
            return lazy_accuracy(self, X, y, sample_weight)
        X, by_row = match_rows(X, y=_classes(self).by_name(y), sample_weight=sample_weight)
        return super().score(X, **by_row)


class MultiLabelClassifier(Classifier):
    """A classifier that also takes several labels for each row."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _outcome(self, y: Any) -> Classes | LabelSets:
        classes = classes_of(self)
        if not has_columns(y):
            return classes
        sets = LabelSets(learns_offsets=classes.learns_offsets, class_weight=classes.class_weight)
        return sets.like(y)


class Regressor(RegressorMixin, _Host):
    """The public methods of a regressor, whose `_method` gives what is fitted."""

    view_contributions = view_contributions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @documented(TRAINING)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, choosing whatever is "auto" from these rows alone.

        `MKLRegressor` fits a Dask array or frame on the active cluster.

        Parameters
        ----------
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets. If both X and y have sample IDs, they must agree. In `MKLRegressor`, any
            of several targets may have gaps (NaN), and then learns from its other rows.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(self._method(), self._outcome(y), X, y, sample_weight, groups)

    def _outcome(self, y: Any) -> Numbers:
        return Numbers()

    @lazy_on_dask
    @documented(PREDICTING)
    def predict(self, X: Any, view: str | None = None) -> Array:
        """Predict the targets of each row.

        Returns
        -------
        y : ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions, with as many dimensions as y had. Dask input gives a Dask array.
        """
        return _numbers(self).decode(self._scores(X, view))

    @lazy_on_dask
    @documented(PREDICTING)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Predict bounds that hold the target in about a given share of new rows.

        The width comes from held-out errors on the training rows, so it needs ``calibrate=True``.
        It follows the prediction, and grows for rows that lie far from the training rows, or after
        them in a column of dates. A target that was never negative gets no negative bound. The
        coverage is approximate, as those errors also chose the settings.

        Parameters
        ----------
        coverage : float, default=0.9
            The share of targets that the bounds should hold, above 0 and at most 0.999. With n
            held-out errors, more than n / (n + 1) is refused.

        Returns
        -------
        bounds : ndarray of shape (n_rows, 2) or (n_rows, n_targets, 2)
            The lower and the upper bound. Dask input gives a Dask array.
        """
        check_number("coverage", coverage, above=0, at_most=0.999)
        return intervals(fitted_model(self), read_rows(self, X), coverage, resources_for(self))

    @documented(PREDICTING)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R², the coefficient of determination of the predictions.

        Parameters
        ----------
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The true targets, which are matched to the rows as in `fit`. Any of several may have
            gaps, unless X is Dask's.

        Returns
        -------
        r2 : float
            The mean over the targets. It is 1 for perfect predictions, and 0 for their mean.
        """
        if is_lazy(X):
            return lazy_r2(self, X, y, sample_weight)
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        if has_columns(by_row["y"]) and np.any(pd.isna(by_row["y"])):
            return _r2_with_gaps(by_row["y"], self.predict(X), by_row["sample_weight"])
        return super().score(X, **by_row)


def _r2_with_gaps(y: Any, predicted: Array, sample_weight: Any) -> float:
    """The mean R² of the targets that have two rows or more, each on its own rows."""
    from sklearn.metrics import r2_score  # slow to import, and predictions do not need it

    truth = Numbers(takes_gaps=True).read(y, len(predicted))
    if truth.shape != predicted.shape:
        raise ValueError(f"y has the shape {truth.shape}, but the predictions {predicted.shape}.")
    weights = read_weights(sample_weight, len(truth))
    scores = [
        r2_score(truth[rows, k], predicted[rows, k], sample_weight=weights[rows])
        for k, rows in enumerate(~np.isnan(truth.T) & (weights > 0))
        if rows.sum() > 1
    ]
    return float(np.mean(scores))
