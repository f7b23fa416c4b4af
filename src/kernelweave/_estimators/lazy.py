"""Predicting and scoring on Dask input."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.frames import is_lazy
from kernelweave._data.precomputed import KernelLayout
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._extras import require
from kernelweave._outcomes.numbers import Numbers

Predict = TypeVar("Predict", bound=Callable[..., Array])


def lazy_on_dask(method: Predict) -> Predict:
    """A decorator that lets a method of X answer Dask input with a Dask array."""

    @wraps(method)
    def either(self: Estimator, X: Any, *args: object, **kwargs: object) -> object:
        if not is_lazy(X):
            return method(self, X, *args, **kwargs)
        _check_can_use_dask(self)
        from kernelweave._estimators.dask_predictions import Call, lazy_result

        return lazy_result(self, Call(method.__name__, args, kwargs), X)

    return cast(Predict, either)


def _check_can_use_dask(estimator: Estimator) -> None:
    if isinstance(fitted_model(estimator).layout, KernelLayout):
        raise ValueError("Precomputed kernels cannot be Dask input; pass X.compute().")
    require("distributed", "dask", "Dask input")


def lazy_accuracy(classifier: Estimator, X: Any, y: Any, sample_weight: Any) -> float:
    """The accuracy on Dask input, from sums over each partition."""
    _check_can_use_dask(classifier)
    from kernelweave._estimators.dask_predictions import summaries

    masses, hits = summaries(classifier, _hits, X, y, sample_weight)
    return float(hits.sum() / masses.sum())


def lazy_r2(regressor: Estimator, X: Any, y: Any, sample_weight: Any) -> float:
    """R² on Dask input, from sums over each partition."""
    _check_can_use_dask(regressor)
    from kernelweave._estimators.dask_predictions import summaries

    masses, means, within, errors = summaries(regressor, _squares, X, y, sample_weight)
    between = masses @ (means - np.average(means, axis=0, weights=masses)) ** 2
    spread = within.sum(axis=0) + between
    error = errors.sum(axis=0)
    # As in scikit-learn, a constant target scores 1 if it is met exactly, and otherwise 0.
    return float(1 - np.divide(error, spread, out=np.sign(error), where=spread > 0).mean())


def _hits(y: Any, predicted: Array, weights: Array) -> list[Array | float]:
    """The weight of all rows, and that of those predicted correctly."""
    from sklearn.metrics import accuracy_score  # slow to import, and predictions do not need it

    return [weights.sum(), accuracy_score(y, predicted, normalize=False, sample_weight=weights)]


def _squares(y: Any, predicted: Array, weights: Array) -> list[Array | float]:
    """The rows' weight, the targets' means, and their squares about those and the predictions."""
    truth = Numbers().read(y, len(weights)).reshape(len(weights), -1)
    predicted = predicted.reshape(len(weights), -1)
    if truth.shape != predicted.shape:
        raise ValueError(f"y has {truth.shape[1]} targets, but the model has {predicted.shape[1]}.")
    mean = np.average(truth, axis=0, weights=weights)
    return [weights.sum(), mean, weights @ (truth - mean) ** 2, weights @ (truth - predicted) ** 2]
