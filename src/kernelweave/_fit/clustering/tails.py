"""Learning how far to draw in each column's long tails.

The rows in a long tail are one another's nearest neighbours, and would pass for a cluster. Ranks
would mend that, but close the gaps between real clusters too. An inverse hyperbolic sine is too
smooth to close a gap: about the middle of a column it shortens both tails, and from one end it is
a logarithm. A small cluster looks like a tail too, so a column stays as it is if two groups
describe it as well as the curve does.
"""

from itertools import product

import numpy as np
from scipy.special import entr, ndtri

from kernelweave._arrays import Array, dense, reciprocal, spans
from kernelweave._transforms.scaling import Tamed
from kernelweave._transforms.training_view import TrainingView, as_float, column_moments

_LEVELS = (np.arange(51) + 0.5) / 51  # of the quantiles that stand in for a column
_SCORES = ndtri(_LEVELS)
_CENTRES = (25, 12, 38, 5, 45, 0, 50)  # as positions among the levels
# In median absolute deviations. A narrower curve would magnify the noise in a column's bulk.
_WIDTHS = (8, 4, 2, 1)
_LEAST_GAIN = 3.0  # in log likelihood, for the curve's two parameters
_NEARLY = 1.0  # a misfit this much over the least, times the rows, is as good
_FEWEST_ROWS = 20
_COLUMNS_AT_ONCE = 1024
_TINY = 1e-12


def learn_taming(view: TrainingView) -> Tamed | None:
    """The curves for a view's columns, which keep their variances, or None if it needs none."""
    centres = np.zeros(view.width)
    widths = np.zeros(view.width)
    rows = view.table[view.reference]
    for part in spans(view.width, _COLUMNS_AT_ONCE):
        centres[part], widths[part] = _curves(dense(rows[:, part]).astype(np.float64))
    if not widths.any():
        return None
    unscaled = Tamed(centres, widths, np.ones(view.width))
    _, variances = column_moments(view.table, view.weights, lambda one: unscaled(as_float(one)))
    return Tamed(centres, widths, view.deviations * reciprocal(np.sqrt(variances)))


def _curves(columns: Array) -> tuple[Array, Array]:
    """The centre and width of each column's curve. A column that needs none has width 0."""
    n_known = np.count_nonzero(~np.isnan(columns), axis=0)
    positions = np.outer(_LEVELS, n_known).astype(int)
    quantiles = np.nan_to_num(np.take_along_axis(np.sort(columns, axis=0), positions, axis=0))
    medians = np.median(quantiles, axis=0)
    units = np.median(np.abs(quantiles - medians), axis=0)
    values = (quantiles - medians) * reciprocal(units)

    centres, widths = _mildest_fit(values, n_known)
    rival = np.maximum(_as_normal(values), _as_two_groups(values))
    gains = n_known * (_as_tailed(values, centres, widths) - rival)
    is_tailed = (gains > _LEAST_GAIN) & (n_known >= _FEWEST_ROWS)
    return medians + centres * units, np.where(is_tailed, widths * units, 0)


def _mildest_fit(values: Array, n_known: Array) -> tuple[Array, Array]:
    """The centre and width of the widest curve that makes each column about as normal as any."""
    misfits = np.empty((len(_WIDTHS), len(_CENTRES), values.shape[1]))
    for (i, width), (j, position) in product(enumerate(_WIDTHS), enumerate(_CENTRES)):
        misfits[i, j] = _misfit(np.arcsinh((values - values[position]) / width))
    by_width = misfits.min(axis=1)
    is_good = n_known * (by_width - by_width.min(axis=0)) <= _NEARLY
    widest = is_good.argmax(axis=0)
    columns = np.arange(values.shape[1])
    best = misfits[widest, :, columns].round(9).argmin(axis=1)
    return values[np.take(_CENTRES, best), columns], np.take(_WIDTHS, widest)


def _misfit(quantiles: Array) -> Array:
    """The share of each column's variance that a line through its normal Q-Q plot leaves."""
    centred = quantiles - quantiles.mean(axis=0)
    squares = np.square(centred).sum(axis=0)
    return 1 - (_SCORES @ centred) ** 2 * reciprocal(squares) / (_SCORES @ _SCORES)


def _as_normal(values: Array) -> Array:
    """Each column's mean log likelihood as a normal variable, less the constant log √(2π)."""
    return -(1 + np.log(values.var(axis=0) + _TINY)) / 2


def _as_tailed(values: Array, centres: Array, widths: Array) -> Array:
    """The same as a variable that its curve makes normal, which is Johnson's SU."""
    log_slopes = -np.log(np.hypot(values - centres, widths))
    return _as_normal(np.arcsinh((values - centres) / widths)) + log_slopes.mean(axis=0)


def _as_two_groups(values: Array) -> Array:
    """The same for ascending values, as the best two normal groups of one variance."""
    n = len(values)
    centred = values - values.mean(axis=0)
    shares = np.arange(1, n)[:, None] / n
    sums = centred.cumsum(axis=0)[:-1] / n
    variances = np.maximum(centred.var(axis=0) - sums**2 / (shares * (1 - shares)), _TINY)
    cuts = (np.log(variances) / 2 + entr(shares) + entr(1 - shares)).argmin(axis=0)
    columns = np.arange(values.shape[1])
    share = shares[cuts, 0]
    below = sums[cuts, columns]
    variance = variances[cuts, columns]
    lower = np.log(share) - (centred - below / share) ** 2 / (2 * variance)
    upper = np.log(1 - share) - (centred + below / (1 - share)) ** 2 / (2 * variance)
    return np.logaddexp(lower, upper).mean(axis=0) - np.log(variance) / 2
