"""Survival analysis on a combined kernel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from kernelweave._arrays import Array
from kernelweave._data.by_row import read_weights
from kernelweave._data.join import match_rows
from kernelweave._estimators.base import Estimator, fitted_model
from kernelweave._estimators.mixins import view_contributions
from kernelweave._estimators.parameters import kernel_options, read_strengths
from kernelweave._fit.survival import CoxMethod
from kernelweave._outcomes.censoring import concordant_pairs, weighted_share
from kernelweave._outcomes.survival import Survival
from kernelweave._solvers.cox import Cox

_STRENGTHS = [2.0**power for power in range(-6, 5)]


@dataclass(eq=False, repr=False, kw_only=True)
class MKLSurvival(Estimator):
    """Cox's proportional hazards model on a combined kernel.

    The log relative risk f minimises ½‖w‖² + C L(f), where L is the negative log partial
    likelihood, with Efron's handling of ties.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : "auto", "uniform", numbers, a name such as "alignment", or a `Weighting`
    C : "auto", a positive number, or a list to choose from; ridge Cox's penalty is 1 / C

    The parameters and fitted attributes that all estimators share are in docs/api.md.

    Attributes
    ----------
    event_times_ : the training times at which the survival curves step

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> X = np.random.default_rng(0).normal(size=(80, 3))
    >>> y = pd.DataFrame({"time": np.exp(-X[:, 0]), "event": X[:, 1] > -1})
    >>> MKLSurvival().fit(X, y).predict_survival_function(X[:5], [0.5, 1, 2]).shape
    (5, 3)
    """

    kernels: Any = "auto"
    normalize: str | None = "trace"
    weights: Any = "auto"
    C: Any = "auto"
    tol: float = 1e-3
    max_iter: int | None = None

    view_contributions = view_contributions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _method(self) -> CoxMethod:
        strengths = read_strengths("C", self.C, _STRENGTHS)
        return CoxMethod("survival", Cox, "C", strengths, **kernel_options(self))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, choosing whatever is "auto" from these rows alone.

        Parameters
        ----------
        X : array, sparse matrix, data frame, dict of one table a view, or precomputed kernels
        y : a frame with the columns `time` and `event`, or scikit-survival's structured array. An
            event is 1 or True where it was observed, and 0 or False where the row is censored.
        sample_weight : a weight for each row; optional
        groups : rows of one group, such as one patient's, are held out together; optional
        """
        return self._fit(Survival(), X, y, sample_weight, groups)

    def predict(self, X: Any, view: str | None = None) -> Array:
        """The log relative risk, higher for an earlier event; with `view`, from that view alone."""
        return self._scores(X, view)[:, 0]

    def predict_survival_function(self, X: Any, times: Any = None) -> Array:
        """The probability of no event up to each time, as (n_rows, len(times)).

        The times are `event_times_` by default. Past the last of those, the curves stay level.
        """
        outcome: Any = fitted_model(self).outcome
        times = np.atleast_1d(np.asarray(outcome.times if times is None else times, np.float64))
        if times.ndim != 1 or not (times >= 0).all():
            raise ValueError("times must be a list of numbers from 0.")
        return outcome.survival(self._scores(X), times)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's C: the share of comparable pairs in which the earlier event has the higher
        risk. It is NaN if no pair is comparable.
        """
        X, by_row = match_rows(X, y=y, sample_weight=sample_weight)
        risks = self.predict(X)
        weights = read_weights(by_row["sample_weight"], len(risks))
        values = Survival().read(by_row["y"], len(risks))
        return weighted_share(*concordant_pairs(values, risks, weights), weights)
