"""The size of one feature's association with the labels, given a reference, with a 95% interval.

The intervals are sandwich estimates over independent units, so they allow for unequal variances,
pairs and repeated subjects.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from kernelweave._arrays import Array, reciprocal
from kernelweave._outcomes.hazards import cox_regression
from kernelweave._transforms.reference import Reference


@dataclass(frozen=True)
class Marker:
    """One `feature` on the rows that have it.

    `label` is the column of the outcome's `standardised` that it tells most about, `values` are
    the encoded labels, and `units` number the rows' independent units from 0.
    """

    feature: Array
    label: Array
    values: Array
    reference: Reference
    units: Array

    def residuals(self) -> Array:
        """What the reference leaves of the feature and of the label, as two rows."""
        return self.reference.residuals(np.column_stack([self.feature, self.label])).T

    def with_interval(self, estimate: float, influences: Array, least_error: float = 0.0) -> Array:
        """The estimate and its bounds, from each row's influence on it."""
        by_unit = np.bincount(self.units, influences)
        # A unit's residuals fall short of its errors by its part in the fit.
        degrees = min(len(by_unit), self.reference.freedom.sum()) - 2
        if degrees < 1:
            return np.array([estimate, np.nan, np.nan])
        error = max(np.sqrt(by_unit @ by_unit * len(by_unit) / degrees), least_error)
        return estimate + stats.t.ppf(0.975, degrees) * error * np.array([0, -1, 1])


@dataclass(frozen=True)
class Effect:
    """A way to `measure` a marker, which gives its effect and the two bounds."""

    title: str
    meaning: str
    measure: Callable[[Marker], Array]
    is_ratio: bool = False

    @property
    def neutral(self) -> float:
        """The value that stands for no effect."""
        return float(self.is_ratio)


def _difference(marker: Marker) -> Array:
    feature, label = marker.residuals()
    difference = feature @ label / (label @ label)
    errors = feature - difference * label
    squares = errors @ errors
    freedom = marker.reference.freedom
    if squares <= 1e-12 * (feature @ feature):  # the class alone settles the feature
        return np.full(3, np.copysign(np.inf, difference))
    deviation = np.sqrt(squares / max(freedom.sum() - 1, 1))
    effect = difference / deviation
    on_difference = label * errors / (label @ label) / deviation
    on_deviation = (errors**2 / squares - freedom / freedom.sum()) / 2
    return marker.with_interval(effect, on_difference - effect * on_deviation)


def _slope(marker: Marker) -> Array:
    """The partial correlation, with its interval on Fisher's scale."""
    residuals = marker.residuals()
    feature, label = residuals / np.linalg.norm(residuals, axis=1, keepdims=True)
    slope = np.clip(feature @ label, 1e-12 - 1, 1 - 1e-12)
    influences = (feature * label - slope * (feature**2 + label**2) / 2) / (1 - slope**2)
    return np.tanh(marker.with_interval(np.arctanh(slope), influences))


def _hazard_ratio(marker: Marker) -> Array:
    """From Cox's model, with a baseline hazard for each block of the reference."""
    columns = np.column_stack([marker.residuals()[0], marker.reference.basis])
    deviations = np.append(marker.feature.std(), columns[:, 1:].std(axis=0))
    fit = cox_regression(columns * reciprocal(deviations), marker.values, marker.reference.blocks)
    bounds = marker.with_interval(fit.coefficients[0], fit.influences[:, 0], fit.errors[0])
    return np.exp(bounds.clip(-700, 700))


DIFFERENCE = Effect(
    "standardised difference",
    "the class's mean less that of the other samples, in standard deviations within the two",
    _difference,
)
SLOPE = Effect(
    "standardised slope",
    "the change in the target for one standard deviation of the feature, in standard deviations",
    _slope,
)
HAZARD_RATIO = Effect(
    "hazard ratio",
    "the factor on the hazard for one standard deviation of the feature",
    _hazard_ratio,
    is_ratio=True,
)
