"""Cox's regression on a few columns, in strata, with Efron's handling of ties."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from kernelweave._arrays import Array

_MOST_STEPS = 50
_RIDGE = 1e-3  # keeps a coefficient finite if its column orders the events perfectly


class CoxFit(NamedTuple):
    """The `coefficients`, their standard `errors`, and each row's `influences` on them."""

    coefficients: Array
    errors: Array
    influences: Array


def cox_regression(columns: Array, values: Array, strata: Array) -> CoxFit:
    """By Newton's method. `values` has each row's time, and 1 for an event or else 0."""
    risk_sets = _RiskSets(values, strata)
    coefficients = np.zeros(columns.shape[1])
    for _ in range(_MOST_STEPS):
        scores, information = risk_sets.derivatives(columns, coefficients)
        covariance = np.linalg.inv(information + _RIDGE * np.eye(len(coefficients)))
        step = covariance @ (scores.sum(axis=0) - _RIDGE * coefficients)
        length = np.linalg.norm(step)
        coefficients += step / max(length, 1)
        if length < 1e-7:
            break
    return CoxFit(coefficients, np.sqrt(covariance.diagonal().clip(min=0)), scores @ covariance)


class _RiskSets:
    """Who is at risk at each event. A place is one time in one stratum."""

    def __init__(self, values: Array, strata: Array) -> None:
        keys = np.column_stack([strata, values[:, 0]])
        distinct, self.places = np.unique(keys, axis=0, return_inverse=True)
        self.strata = distinct[:, 0]
        self.events = np.flatnonzero(values[:, 1])
        self.at = self.places[self.events]
        rows = np.arange(len(values))
        self.rows_by_place = sparse.csc_array((np.ones(len(rows)), (self.places, rows)))
        self.events_by_place = self.rows_by_place[:, self.events]
        self.n_tied = np.bincount(self.at)[self.at, None]
        # Efron: the share of the tied events that have left before each of them.
        self.gone = pd.Series(self.at).groupby(self.at).cumcount().to_numpy()[:, None] / self.n_tied

    def derivatives(self, columns: Array, coefficients: Array) -> tuple[Array, Array]:
        """Each row's part in the gradient of the log likelihood, and the information matrix."""
        risks = np.exp((columns @ coefficients).clip(-100, 100))[:, None]
        hazards = 1 / self._at_risk(risks)
        means = self._at_risk(risks * columns) * hazards
        expected = risks * self._exposure(hazards)
        scores = risks * self._exposure(hazards * means) - expected * columns
        scores[self.events] += columns[self.events] - self._among_tied(means) / self.n_tied
        return scores, columns.T @ (expected * columns) - means.T @ means

    def _among_tied(self, by_event: Array) -> Array:
        return (self.events_by_place @ by_event)[self.at]

    def _at_risk(self, by_row: Array) -> Array:
        """For each event, the sum over the rows that are at risk."""
        backwards = _running_sums((self.rows_by_place @ by_row)[::-1], self.strata[::-1])
        return backwards[::-1][self.at] - self.gone * self._among_tied(by_row[self.events])

    def _exposure(self, by_event: Array) -> Array:
        """For each row, the sum over the events at which it is at risk."""
        sums = _running_sums(self.events_by_place @ by_event, self.strata)[self.places]
        sums[self.events] -= self._among_tied(self.gone * by_event)
        return sums


def _running_sums(values: Array, strata: Array) -> Array:
    return pd.DataFrame(values).groupby(strata).cumsum().to_numpy()
