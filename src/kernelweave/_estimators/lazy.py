"""Predicting and scoring on Dask input."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.frames import is_lazy
from kernelweave._data.precomputed import KernelLayout
from kernelweave._estimators.base import fitted_model
from kernelweave._extras import require
from kernelweave._outcomes.numbers import Numbers

Method = TypeVar("Method", bound=Callable[..., Array])


def lazy_on_dask(method: Method) -> Method:
    """Lets a method of X answer Dask input with a Dask array."""

    @wraps(method)
    def either(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_lazy(X):
            return method(self, X, *args, **kwargs)
        return _predictions(self).lazy_result(self, method.__name__, X, *args, **kwargs)

    return cast(Method, either)


def _predictions(model: Any) -> Any:
    if isinstance(fitted_model(model).layout, KernelLayout):
        raise ValueError("Precomputed kernels cannot be Dask input; pass X.compute().")
    require("distributed", "dask", "Dask input")
    from kernelweave._estimators import dask_predictions

    return dask_predictions


def lazy_accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    masses, hits = _predictions(model).summaries(model, _hits, X, y, sample_weight)
    return float(hits.sum() / masses.sum())


def lazy_r2(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    found = _predictions(model).summaries(model, _squares, X, y, sample_weight)
    masses, means, within, errors = found
    between = masses @ (means - np.average(means, axis=0, weights=masses)) ** 2
    spread, error = within.sum(axis=0) + between, errors.sum(axis=0)
    # As in scikit-learn, a constant target scores 1 if it is met exactly, and otherwise 0.
    return float(1 - np.divide(error, spread, out=np.sign(error), where=spread > 0).mean())


def _hits(y: Any, predicted: Array, weights: Array) -> tuple:
    from sklearn.metrics import accuracy_score  # slow to import, and predictions do not need it

    return weights.sum(), accuracy_score(y, predicted, normalize=False, sample_weight=weights)


def _squares(y: Any, predicted: Array, weights: Array) -> tuple:
    y = Numbers().read(y, len(weights)).reshape(len(weights), -1)
    predicted = predicted.reshape(len(weights), -1)
    if y.shape != predicted.shape:
        raise ValueError(f"y has {y.shape[1]} targets, but the model has {predicted.shape[1]}.")
    mean = np.average(y, axis=0, weights=weights)
    return weights.sum(), mean, weights @ (y - mean) ** 2, weights @ (y - predicted) ** 2
