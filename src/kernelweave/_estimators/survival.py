"""Survival analysis on a combined kernel."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from sklearn.utils import Tags

from kernelweave._arrays import Array
from kernelweave._data.by_row import read_weights
from kernelweave._data.join import match_rows
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._estimators.docstrings import PREDICTING, SETTINGS, SOLUTION, TRAINING, documented
from kernelweave._estimators.mixins import view_contributions
from kernelweave._estimators.parameters import Strengths, objective_of, read_path
from kernelweave._fit.kernel_method import KernelMethod
from kernelweave._fit.objective import RegularisationPath
from kernelweave._kernels.dictionary import Dictionary
from kernelweave._outcomes.censoring import concordant_pairs, weighted_share
from kernelweave._outcomes.survival import Survival
from kernelweave._solvers.cox import Cox
from kernelweave.weights._laplace import Laplace

_PATH = RegularisationPath([2.0**power for power in range(-6, 5)])


@documented(SETTINGS, SOLUTION)
@dataclass(eq=False, repr=False, kw_only=True)
class MKLSurvival(Estimator):
    """Cox's proportional hazards model on a combined kernel.

    There is one task, whose score f is the log relative risk. It minimises::

        ½‖w‖² + C L(f)

    L is the negative log partial likelihood, with Efron's handling of ties. The survival curves use
    Breslow's baseline hazard, with the same handling.

    Parameters
    ----------
    rank : "auto", int or None, default="auto"
        The number of landmarks, which are the training rows that a low-rank model is built on. None
        always gives the exact fit. "auto" is exact up to 5,000 rows. Past that it takes at most 600
        landmarks, and warns that it did.
    weights : str, Weighting, array-like or dict, default="auto"
        The weights of the kernels, or the way to learn them. "auto" takes the most probable under
        Laplace's approximation, and "uniform" makes them equal. Numbers, one for each kernel or for
        each view, are used as given. The objects in `kernelweave.weights` and their names also
        serve, but for `LpNorm` and `EasyMKL`.
    C : "auto", float or list of float, default="auto"
        The positive weight of the loss, or a list to choose from. The penalty of ridge Cox
        regression is 1 / C. "auto" chooses among the powers of 2 from 1/64 to 16.
    tol : float, default=1e-3
        The solver stops once the training rows' scores are within about this of their optimum.
    max_iter : int or None, default=None
        The most steps of L-BFGS in one solve. It never takes more than 3,000.

    Attributes
    ----------
    C_ : float
        The value of `C` that was used.
    event_times_ : ndarray of shape (n_times,)
        The training times at which the survival curves step.
    duality_gap_ : float
        The relative duality gap.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import numpy as np
    >>> import pandas as pd
    >>> X = np.random.default_rng(0).normal(size=(80, 3))
    >>> y = pd.DataFrame({"time": np.exp(-X[:, 0]), "event": X[:, 1] > -1})
    >>> model = kw.MKLSurvival().fit(X[:60], y[:60])
    >>> model.score(X[60:], y[60:]) > 0.9
    True
    >>> model.predict_survival_function(X[60:], times=[0.5, 1, 2]).shape
    (20, 3)
    """

    _phrase = "proportional hazards regression (Cox, 1972) on a combined kernel"
    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    C: Strengths = "auto"
    tol: float = 1e-3
    max_iter: int | None = None

    view_contributions = view_contributions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _method(self) -> KernelMethod:
        return KernelMethod(
            objective=objective_of(self, Cox(), "C", read_path(self.C, _PATH)),
            kernels=self.kernels,
            normalize=self.normalize,
            weights=self.weights,
            automatic=Laplace,
            dictionary=Dictionary.SMOOTH,
        )

    @documented(TRAINING)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, choosing whatever is "auto" from these rows alone.

        Parameters
        ----------
        y : data frame or structured array
            A frame with the columns `time` and `event`, or scikit-survival's structured array. An
            event is 1 or True where it was observed, and 0 or False where the row is censored.
        sample_weight : array-like of shape (n_rows,), default=None
            The weight of each row. Because of Efron's correction, a weight of 2 is close to two
            copies of the row but not the same.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(self._method(), Survival(), X, y, sample_weight, groups)

    @documented(PREDICTING)
    def predict(self, X: Any, view: str | None = None) -> Array:
        """Predict the log relative risk of each row.

        Returns
        -------
        risks : ndarray of shape (n_rows,)
            A higher value means an earlier event.
        """
        return self._scores(X, view)[:, 0]

    @documented(PREDICTING)
    def predict_survival_function(self, X: Any, times: Any = None) -> Array:
        """Predict the probability of no event up to each of some times.

        Parameters
        ----------
        times : array-like of shape (n_times,), default=None
            The times, as numbers from 0. By default they are `event_times_`. Past the last of
            those, the curves stay level.

        Returns
        -------
        survival : ndarray of shape (n_rows, n_times)
            Each row's survival curve at those times.
        """
        outcome = cast(Survival, fitted_model(self).outcome)
        times = np.atleast_1d(np.asarray(outcome.times if times is None else times, np.float64))
        if times.ndim != 1 or not (times >= 0).all():
            raise ValueError("times must be a list of numbers from 0.")
        return outcome.survival(self._scores(X), times)

    @documented(PREDICTING)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute Harrell's C, the concordance of the risks with the outcomes.

        Parameters
        ----------
        y : data frame or structured array
            The true times and events, as for `fit`.

        Returns
        -------
        c_index : float
            The share of comparable pairs in which the earlier event has the higher risk. Chance
            gives 0.5. It is NaN if no pair is comparable.
        """
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        risks = self.predict(X)
        weights = read_weights(by_row["sample_weight"], len(risks))
        values = Survival().read(by_row["y"], len(risks))
        return weighted_share(*concordant_pairs(values, risks, weights), weights)
