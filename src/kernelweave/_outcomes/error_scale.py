"""How the size of a regression's errors follows its prediction, and what else enlarges them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array, reciprocal

_ROWS_PER_KNOT = 40
_MOST_KNOTS = 15
_PRIOR_ROWS = 10  # each knot also counts this many rows whose errors are as expected
# A left-out row pulls its own prediction away from its target. Among rows that are alike, the
# held-out predictions therefore sort the errors, which a window of this many errors cannot see.
_NARROWEST_WINDOW = 0.25
_LEAST_SIZE = 0.02  # of the mean error
_PASSES = 3  # a running mean flattens a steep rise, so it is taken again of the errors over it


@dataclass
class ErrorScale:
    """The mean absolute error, `sizes`, at some predictions, `knots`: (n_knots, n_targets) each.

    The last knot is the highest prediction, and each of the others stands for as many rows.
    `deviations` are the targets' standard deviations, the errors of a model that knows nothing.
    """

    knots: Array
    sizes: Array
    deviations: Array

    @classmethod
    def blank(cls, n_rows: int, deviations: Array) -> Self:
        """The scale with as many knots as these rows can fill, before it has learned any."""
        shape = (int(np.clip(n_rows // _ROWS_PER_KNOT, 1, _MOST_KNOTS)) + 1, len(deviations))
        return cls(np.zeros(shape), np.zeros(shape), deviations)

    def learn(self, columns: Array, predictions: Array, errors: Array, weights: Array) -> Self:
        """Fill in some targets' columns, and return the scale of those alone.

        It is a running mean of held-out absolute errors, over about one knot's share of the rows.
        """
        levels = np.linspace(0, 1, 2 * len(self.knots) - 1)
        steps = np.quantile(predictions, levels, axis=0, method="inverted_cdf", weights=weights)
        middles = steps[1::2]
        knots = np.vstack([middles, steps[-1]])
        mean_error = np.average(errors, axis=0, weights=weights)
        narrowest = _NARROWEST_WINDOW * mean_error
        # The tails are far longer outwards, so a window is as wide as its shorter side.
        windows = np.minimum(middles - steps[:-1:2], steps[2::2] - middles).clip(min=narrowest)
        near = np.exp(-(((predictions - middles[:, None]) * reciprocal(windows)[:, None]) ** 2) / 2)
        near *= weights[:, None] / weights.mean()
        counts = near.sum(axis=1) + _PRIOR_ROWS

        # Few rows are at the top, so the rise of the upper half is carried on to there.
        half = (len(middles) - 1) // 2
        onwards = (knots[-1] - knots[-2]) * reciprocal(
            np.maximum(knots[-2] - knots[half], narrowest)
        )
        own = type(self)(knots, np.tile(mean_error, (len(knots), 1)), self.deviations[columns])
        sizes = own.sizes
        for _ in range(_PASSES):
            relative = errors * reciprocal(own(predictions))
            sizes[:-1] *= (np.einsum("krt,rt->kt", near, relative) + _PRIOR_ROWS) / counts
            sizes[-1] = sizes[-2] + onwards * np.maximum(sizes[-2] - sizes[half], 0)
            np.maximum(sizes, _LEAST_SIZE * mean_error, out=sizes)
        self.knots[:, columns] = knots
        self.sizes[:, columns] = sizes
        return own

    def __call__(self, predictions: Array) -> Array:
        """The size of the error that each prediction should expect."""
        by_target = map(np.interp, predictions.T, self.knots.T, self.sizes.T)
        return np.column_stack(list(by_target))

    def mean_squares(self, relative_errors: Array) -> Array:
        """Each target's mean squared error, given even quantiles of its errors over this scale."""
        return (relative_errors**2).mean(axis=0) * (self.sizes[:-1] ** 2).mean(axis=0)


@dataclass
class Departure:
    """How some new rows differ from the held-out rows. The default is that they do not.

    `stretch` multiplies a row's error scale. `remoteness` is its squared distance beyond the
    training rows, where 1 is that between two of those. `later` is the variance that its date
    adds, in squares of the error scale, and `missing` the variance that the views which it lacks
    would have explained. Each broadcasts to (n_rows, n_targets).
    """

    stretch: Array | float = 1.0
    remoteness: Array | float = 0.0
    later: Array | float = 0.0
    missing: Array | float = 0.0

    def added_deviation(self, sizes: Array, deviations: Array) -> Array:
        """What missing views add, with the greater of distance and date: late rows are remote."""
        # A smooth function's error grows as the squared distance, up to the target's deviation.
        remote = np.minimum(self.remoteness, np.sqrt(self.remoteness)) * deviations
        return np.hypot(np.maximum(remote, sizes * np.sqrt(self.later)), np.sqrt(self.missing))
